# Runs Duto on one machine, with Kafka and the store in their own containers. See docs/kubernetes.md#docker-compose.
name: duto

services:
  duto:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: duto
    init: true
    restart: unless-stopped
    # Nodes drain before it exits.
    stop_grace_period: 45s
    environment:
      DUTO_KAFKA: kafka:9092
      DUTO_KAFKA_USERNAME: duto
      DUTO_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?set it in deploy/.env}
      DUTO_DATABASE: postgresql://duto:${STORE_PASSWORD:?set it in deploy/.env}@store/duto
      DUTO_MASTER_KEY: ${DUTO_MASTER_KEY:?set it in deploy/.env}
      DUTO_TOKEN: ${DUTO_TOKEN:?set it in deploy/.env}
    ports:
      - 127.0.0.1:8420:8420
      # These ports are for HTTP Inputs with `host: 0.0.0.0` and one of these as `port`.
      - 127.0.0.1:8080-8089:8080-8089
    volumes: [duto:/var/lib/duto]
    depends_on:
      kafka: {condition: service_healthy}
      store: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/healthz')"]
      interval: 10s
      start_period: 60s

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CLIENT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://kafka:9092
      # Functions can use the network, so the broker must ask for a password.
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CLIENT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_CLIENT_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="duto" password="${KAFKA_PASSWORD}" user_duto="${KAFKA_PASSWORD}";
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-controller, "localhost:9093"]
      interval: 30s
      timeout: 20s
      start_period: 60s

  store:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: duto
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?set it in deploy/.env}
    volumes: [store:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, duto]
      interval: 5s

volumes:
  duto:
  kafka:
  store:
