# Train on your own log and serve that. Its versions and served log are in volumes apart from the demo's.
#   LOGS=./logs docker compose -f docker-compose.yml -f service/deploy/own-log.yml up

x-server: &server
  volumes: ["own:/data:ro", "own-served:/served"]
  depends_on:
    # A run that is long, fails or is not promoted must not keep the live version from serving.
    trainer: { condition: service_started }

services:
  trainer:
    command: train /logs --out /data/models ${TRAIN_FLAGS:-}
    volumes:
      - own:/data
      - type: bind
        source: ${LOGS:?set LOGS to the folder that holds your click log}
        target: /logs
        read_only: true
  learner:
    command: learn /served --out /data/models ${LEARN_FLAGS:-}
    volumes: ["own:/data", "own-served:/served:ro"]
    depends_on:
      trainer: { condition: service_started }
  server: *server
  gpu-server: *server

volumes:
  own:
  own-served:
