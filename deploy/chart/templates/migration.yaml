{{- if and (eq .Values.layout "hub") .Values.migration.enabled }}
{{- $name := printf "%s-migrate" (include "vacate.name" .) }}
# A hook runs before the release's own ConfigMap is made or changed, so it brings a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  {{- include "vacate.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- include "vacate.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "vacate.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "vacate.selector" . | nindent 8 }}
        app.kubernetes.io/component: migration
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "vacate.pod" (dict "root" . "service" "migration" "configMap" $name "atClusters" false) | nindent 6 }}
{{- end }}
