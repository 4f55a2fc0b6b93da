{{- $plan := include "vacate.plan" . | fromJson }}
{{- $name := include "vacate.name" . }}
{{- if $plan.services }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "vacate.metadata" . | nindent 2 }}
data:
  {{- include "vacate.files" . | nindent 2 }}
{{- end }}
{{- range $service := $plan.services }}
{{- $labels := include "vacate.selector" $ | fromYaml | merge (dict "app.kubernetes.io/component" $service) | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $service }}
  {{- include "vacate.metadata" $ | nindent 2 }}
spec:
  replicas: {{ (get $.Values $service).replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        # A change to these starts new pods. The rest of the configuration is reloaded.
        vacate.dev/configuration: {{ list (omit ($.Values.config.kafka | default dict) "grants" "reservedRequesters") $.Values.files | toJson | sha256sum | quote }}
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      {{- include "vacate.pod" (dict "root" $ "service" $service "configMap" $name "atClusters" (has $service $plan.atClusters)) | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $service }}
  {{- include "vacate.metadata" $ | nindent 2 }}
spec:
  maxUnavailable: 1
  # An outage of Postgres makes every replica unready, and must not also block the cluster's drains.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- if eq $service "web" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-web
  {{- include "vacate.metadata" $ | nindent 2 }}
spec:
  selector: {{ $labels }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
{{- end }}
