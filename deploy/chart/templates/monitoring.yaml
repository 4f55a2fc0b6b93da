{{- $name := include "vacate.name" . }}
{{- $labels := include "vacate.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  # The alerts and the dashboard look for job="vacate".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "vacate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # Our label `cluster` names the cluster that a figure is about, not the one that we run in.
    - {port: monitoring, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- $groups := list }}
{{- range (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
  {{- /* Only a hub has the projector, whose absence the group vacate-fleet reports. */}}
  {{- if or (eq $.Values.layout "hub") (ne .name "vacate-fleet") }}{{ $groups = append $groups . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  vacate.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
