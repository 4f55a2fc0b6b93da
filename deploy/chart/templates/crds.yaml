{{- /* As templates, since Helm never upgrades what is in a chart's crds folder. */}}
{{- if and .Values.crds.install (has "crd" (include "vacate.plan" . | fromJson).modes) }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
