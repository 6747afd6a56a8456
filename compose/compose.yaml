# docker compose -f compose/compose.yaml up --build
name: allot

x-scheduler: &scheduler
  build: {context: .., dockerfile: compose/Dockerfile}
  command: [serve, --http, "0.0.0.0:8080"]
  environment:
    ALLOT_KAFKA: kafka:19092
    ALLOT_REDIS: redis://redis:6379
    ALLOT_HTTP_TOKEN: ${ALLOT_HTTP_TOKEN:-}
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 5s
    timeout: 5s
    retries: 6
    start_period: 30s
  read_only: true
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1  # One broker has no replica to fall back on.
      KAFKA_LOG_MESSAGE_TIMESTAMP_TYPE: LogAppendTime
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 30s
    restart: unless-stopped

  redis:
    image: redis:8
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      timeout: 3s
      retries: 6
    restart: unless-stopped

  scheduler-1:
    <<: *scheduler
    ports: ["127.0.0.1:8080:8080"]

  scheduler-2:
    <<: *scheduler
    ports: ["127.0.0.1:8081:8080"]

volumes:
  kafka:
  redis:
