# See docs/deploying.md.

# hub:     the projector, the migration and the page, and reconcilers for the clusters that have credentials.
# cluster: a reconciler for the cluster that it is installed in.
# access:  only an account and the CRDs, in a cluster that a hub reaches by kubeconfig.
layout: hub

image:
  # Required. Build it from the Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# vacate.yaml, as in docs/configuration.md. It becomes a ConfigMap, so the chart refuses secrets in it.
config: {}

# Secrets that you have made. The chart only names them.
secrets:
  postgres: {name: vacate-postgres, key: url}
  webToken: {name: vacate-web, key: token}
  # Mounted at /etc/vacate-kubeconfigs, in the pods that talk to clusters and no others.
  kubeconfigs: ""
  # Mounted at /etc/vacate-kafka, for the files of kafka.tls and kafka.sasl.
  kafka: ""

# Each of these is a Deployment. One replica of the projector, and one reconciler for each cluster, is active.
projector:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
reconciler:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
surge:
  # It may patch every Deployment and pod, so it is off until you ask for it.
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}
descheduler:
  enabled: false
  # The Secrets that policies name for Prometheus, each as {namespace, name}. The account may read only these.
  tokenSecrets: []
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
web:
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}

# Runs `vacate migrate` before a hub is installed or upgraded.
migration:
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}

# Files to put beside vacate.yaml, by name, such as a descheduler policy.
files: {}

# For layout access. In the others the mode comes from the cluster that has inCluster.
access:
  modes: [crd]
  # Have Kubernetes keep a token that does not expire in the Secret NAME-token.
  tokenSecret: false

crds:
  # Where the mode is crd. They stay when the release is removed.
  install: true

serviceAccount:
  annotations: {}

# For every pod.
env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# These need the Prometheus operator's CRDs, or Grafana's sidecar.
monitoring:
  podMonitor: false
  alerts: false
  dashboard: false
  labels: {}
