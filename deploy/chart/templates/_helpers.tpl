{{- define "vacate.name" -}}
{{- $name := ternary .Release.Name (printf "%s-vacate" .Release.Name) (contains "vacate" .Release.Name) -}}
{{- $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "vacate.selector" -}}
app.kubernetes.io/name: vacate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vacate.labels" -}}
{{ include "vacate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "vacate.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "vacate.labels" . | nindent 2 }}
{{- end }}

{{/* As JSON: the services to run, those of them that talk to clusters, and this cluster's modes if it is one. */}}
{{- define "vacate.plan" -}}
{{- $modes := list }}
{{- $remote := false }}
{{- range .Values.config.clusters }}
  {{- if .inCluster }}{{ $modes = append $modes (.mode | default "crd") }}{{ end }}
  {{- if or .kubeconfig .context }}{{ $remote = true }}{{ end }}
{{- end }}
{{- $services := list }}
{{- $atClusters := list }}
{{- if eq .Values.layout "access" }}
  {{- $modes = .Values.access.modes | default (list "none") }}
{{- else }}
  {{- if gt (len $modes) 1 }}{{ fail "config.clusters: only one cluster can have inCluster" }}{{ end }}
  {{- if and (eq .Values.layout "cluster") (not $modes) }}
    {{- fail "layout cluster needs an entry of config.clusters with inCluster: true" }}
  {{- end }}
  {{- if and $remote (not .Values.secrets.kubeconfigs) }}
    {{- fail "a cluster has a kubeconfig or a context, so secrets.kubeconfigs must name the Secret that holds it" }}
  {{- end }}
  {{- if or $modes $remote }}{{ $atClusters = list "reconciler" }}{{ end }}
  {{- range list "surge" "descheduler" }}
    {{- if (get $.Values .).enabled }}
      {{- if not $atClusters }}{{ fail (printf "%s needs a cluster with credentials; enable it beside the reconciler" .) }}{{ end }}
      {{- $atClusters = append $atClusters . }}
    {{- end }}
  {{- end }}
  {{- if and .Values.descheduler.enabled (not (dig "descheduler" "policies" list .Values.config)) }}
    {{- fail "descheduler.enabled needs config.descheduler.policies" }}
  {{- end }}
  {{- $services = $atClusters }}
  {{- if eq .Values.layout "hub" }}{{ $services = append $services "projector" }}{{ end }}
  {{- if .Values.web.enabled }}{{ $services = append $services "web" }}{{ end }}
{{- end }}
{{- dict "services" $services "atClusters" $atClusters "modes" $modes | toJson }}
{{- end }}

{{/* The data of a ConfigMap. */}}
{{- define "vacate.files" -}}
{{- $config := .Values.config }}
{{- $secrets := dict
  "postgres.url" (dig "postgres" "url" "" $config)
  "web.token" (dig "web" "token" "" $config)
  "kafka.tls.keyPassword" (dig "keyPassword" "" (dig "kafka" "tls" dict $config | default dict))
  "kafka.sasl.password" (dig "kafka" "sasl" "password" "" $config)
  "kafka.sasl.token" (dig "kafka" "sasl" "token" "" $config) }}
{{- range $key, $value := $secrets }}
  {{- if $value }}{{ fail (printf "config.%s would be stored in a ConfigMap; give it through `secrets`" $key) }}{{ end }}
{{- end }}
{{- if not (dig "kafka" "bootstrapServers" "" $config) }}{{ fail "config.kafka.bootstrapServers is required" }}{{ end }}
{{- merge (dict "vacate.yaml" (toYaml $config)) .Values.files | toYaml }}
{{- end }}
