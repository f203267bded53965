# `docker compose up` trains the demo model, serves it, learns from feedback and monitors it. See docs/deployment.md.
name: clickrate

x-confined: &confined
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-settings: &settings
  CLICKRATE_TOKEN:
  CLICKRATE_WORKERS:
  CLICKRATE_PRECISION:
  CLICKRATE_DEADLINE_MS:
  CLICKRATE_ALLOW_UNKNOWN_FIELDS:
  CLICKRATE_ITEM_CACHE_MIB:
  CLICKRATE_LOG_DIR: /served
  CLICKRATE_LOG_MAX_AGE:
  CLICKRATE_LOG_MAX_MIB:
  CLICKRATE_EXPLORE:

x-server: &server
  <<: *confined
  pull_policy: never
  read_only: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *settings
  volumes: ["demo:/data:ro", "demo-served:/served"]
  networks:
    default:
      aliases: [clickrate] # Prometheus scrapes every address that this name has
  depends_on:
    trainer: { condition: service_completed_successfully }

services:
  trainer:
    <<: *confined
    image: ${TRAINER_IMAGE:-localhost/clickrate-trainer}
    pull_policy: never
    build: { context: ., target: trainer, args: [BASE, TORCH_INDEX_URL] }
    command: demo --folder /data --no-serve
    init: true # as process 1, Python would ignore SIGTERM
    network_mode: none
    volumes: ["demo:/data"]

  learner:
    <<: *confined
    image: ${TRAINER_IMAGE:-localhost/clickrate-trainer}
    pull_policy: never
    # Quick turns, to be watched: the demo's visitors click at once.
    command: learn /served --out /data/models ${LEARN_FLAGS:---every 15s --window 5s --threads 1}
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    network_mode: none
    volumes: ["demo:/data", "demo-served:/served:ro"]
    depends_on:
      trainer: { condition: service_completed_successfully }

  server:
    <<: *server
    image: ${SERVER_IMAGE:-localhost/clickrate}
    build: { context: ., target: server, args: [BASE] }
    ports: ["127.0.0.1:${SERVER_PORT:-8000}:8000"]

  gpu-server:
    <<: *server
    profiles: [gpu]
    image: ${GPU_SERVER_IMAGE:-localhost/clickrate-gpu}
    build: { context: ., target: gpu-server, args: [BASE] }
    ports: ["127.0.0.1:${GPU_SERVER_PORT:-8001}:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  traffic:
    <<: *confined
    profiles: [traffic]
    image: ${TRAINER_IMAGE:-localhost/clickrate-trainer}
    pull_policy: never
    command: demo --visit http://server:8000
    init: true
    read_only: true
    tmpfs: [/tmp]
    environment:
      CLICKRATE_TOKEN:
    depends_on: [server]

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    read_only: true
    restart: unless-stopped
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["prometheus:/prometheus", "./service/deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    <<: *confined
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.2.1}
    restart: unless-stopped
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./service/deploy/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ./service/deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./service/deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./service/deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  demo:
  demo-served:
  prometheus:
