# Kafka, Postgres and vacate on one machine, for trying it against a cluster. See docs/sandbox.md.
#
#   VACATE_KUBECONFIG=./kubeconfig VACATE_UID=$(id -u) docker compose up --build
#   docker compose run --rm demo      # the demo, which brings its own servers and clusters
name: vacate

x-vacate: &vacate
  build:
    context: .
    target: service
  # Your own uid, so that a kubeconfig that only you may read can be mounted as it is.
  user: "${VACATE_UID:-10001}"
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  environment:
    VACATE_CONFIG: /etc/vacate/vacate.yaml
    VACATE_POSTGRES__URL: postgresql://vacate:${POSTGRES_PASSWORD:-vacate}@postgres:5432/vacate
  volumes:
    - ./deploy/compose/vacate.yaml:/etc/vacate/vacate.yaml:ro
    # Never ~/.kube/config by default: which cluster may lose pods is a choice to make on purpose.
    - type: bind
      source: ${VACATE_KUBECONFIG:-./deploy/compose/kubeconfig}
      target: /etc/vacate/kubeconfig
      read_only: true
      bind:
        create_host_path: false

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  postgres:
    image: postgres:18
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: vacate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-vacate}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the server that sets up a new database answers on the socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=vacate]
      interval: 3s
      start_period: 60s

  migrate:
    <<: *vacate
    command: [migrate]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  vacate:
    <<: *vacate
    command: [run]
    restart: unless-stopped
    depends_on:
      migrate: {condition: service_completed_successfully}

  demo:
    profiles: [demo]
    platform: linux/amd64
    build:
      context: .
      target: demo
    init: true
    volumes: ["demo-cache:/home/vacate/.cache"]

volumes:
  kafka:
  postgres:
  demo-cache:
