{{- $modes := (include "vacate.plan" . | fromJson).modes }}
{{- $name := include "vacate.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "vacate.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- if and (eq .Values.layout "access") .Values.access.tokenSecret }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $name }}-token
  {{- include "vacate.metadata" . | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $name }}
{{- end }}
{{- if $modes }}
---
# A test holds these rules equal to vacate/kube/permissions.py.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}:{{ .Release.Namespace }}
  labels:
    {{- include "vacate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  {{- range without $modes "none" }}
  {{- $group := ternary "lifecycle.k8s.io" "vacate.dev" (eq . "native") }}
  - {apiGroups: [{{ $group }}], resources: [evictions], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [{{ $group }}], resources: [evictions/status], verbs: [update]}
  - {apiGroups: [{{ $group }}], resources: [evictionrequests], verbs: [list, watch]}
  - {apiGroups: [{{ $group }}], resources: [evictionrequests/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.surge.enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, patch]}
  {{- end }}
  {{- if .Values.descheduler.enabled }}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}:{{ .Release.Namespace }}
  labels:
    {{- include "vacate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}:{{ .Release.Namespace }}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- range .Values.descheduler.tokenSecrets }}
{{- $role := printf "%s:%s:%s" $name $.Release.Namespace .name }}
{{- $metadata := dict "name" $role "namespace" .namespace "labels" (include "vacate.labels" $ | fromYaml) | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ .name | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
