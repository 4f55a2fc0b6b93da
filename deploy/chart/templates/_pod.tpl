{{/* The spec of every pod. It takes a dict of root, service, configMap and atClusters. */}}
{{- define "vacate.pod" -}}
{{- $values := .root.Values }}
{{- $job := eq .service "migration" }}
{{- $kubeconfigs := and .atClusters $values.secrets.kubeconfigs }}
{{- $kafka := and (ne .service "web") $values.secrets.kafka -}}
automountServiceAccountToken: {{ and .atClusters (not (empty (include "vacate.plan" .root | fromJson).modes)) }}
{{- if not $job }}
serviceAccountName: {{ include "vacate.name" .root }}
{{- end }}
# A Service's variables would begin with VACATE_, and be read as configuration.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
priorityClassName: {{ $values.priorityClassName | quote }}
containers:
  - name: vacate
    image: "{{ required "image.repository is required" $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ ternary (list "migrate") (list "run" .service) $job | toJson }}
    env:
      - {name: VACATE_CONFIG, value: /etc/vacate/vacate.yaml}
      - name: VACATE_POSTGRES__URL
        valueFrom: {secretKeyRef: {{ toJson $values.secrets.postgres }}}
      {{- if not $job }}
      - {name: VACATE_MONITORING__LISTEN, value: "0.0.0.0:9464"}
      {{- end }}
      {{- if eq .service "web" }}
      - {name: VACATE_WEB__LISTEN, value: "0.0.0.0:8080"}
      - name: VACATE_WEB__TOKEN
        valueFrom: {secretKeyRef: {{ toJson $values.secrets.webToken }}}
      {{- end }}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    {{- if not $job }}
    ports:
      - {name: monitoring, containerPort: 9464}
      {{- if eq .service "web" }}
      - {name: http, containerPort: 8080}
      {{- end }}
    startupProbe:
      httpGet: {path: /healthz, port: monitoring}
      periodSeconds: 2
      timeoutSeconds: 5
      failureThreshold: 90
    livenessProbe:
      httpGet: {path: /healthz, port: monitoring}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: monitoring}
      timeoutSeconds: 5
    {{- end }}
    resources: {{ toJson (get $values .service).resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: config, mountPath: /etc/vacate, readOnly: true}
      {{- if $kafka }}
      - {name: kafka, mountPath: /etc/vacate-kafka, readOnly: true}
      {{- end }}
      {{- if $kubeconfigs }}
      - {name: kubeconfigs, mountPath: /etc/vacate-kubeconfigs, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- end }}
volumes:
  - name: config
    configMap: {name: {{ .configMap }}}
  {{- if $kafka }}
  - name: kafka
    secret: {secretName: {{ $kafka | quote }}, defaultMode: 288}
  {{- end }}
  {{- if $kubeconfigs }}
  - name: kubeconfigs
    secret: {secretName: {{ $kubeconfigs | quote }}, defaultMode: 288}
  # A kubeconfig's certificates are written out to be loaded. No other pod has an emptyDir, which holds up drains.
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 64Mi}
  {{- end }}
{{- end }}
