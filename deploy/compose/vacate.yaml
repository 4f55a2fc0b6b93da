# The settings of docker-compose.yml. The Postgres URL comes from there, as VACATE_POSTGRES__URL.
kafka:
  bootstrapServers: ["kafka:19092"]
clusters:
  # With no `context`, this is the kubeconfig's current one.
  - name: cluster-1
    kubeconfig: /etc/vacate/kubeconfig
