# The coordinator. Put the study and the members' cards in ./inbox, beside this file. Then, with
# COMPOSE_FILE=deploy/coordinator.compose.yaml:
#   docker compose run --rm hub consortium init hub --host hub.example.org --study /inbox/study.toml
#   docker compose run --rm --no-TTY --entrypoint cat hub hub/charter.json > charter.json
#   docker compose up --detach
# Control is on the container's own loopback, so every later command goes through exec:
#   docker compose exec hub fedfraud consortium add hub /inbox/north.json
#   docker compose exec hub fedfraud consortium run hub
name: fedfraud-coordinator

services:
  hub:
    image: fedfraud
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [consortium, serve, hub]
    restart: unless-stopped
    init: true
    ports:
      - "8443:8443"
    volumes:
      - state:/var/lib/fedfraud
      - ./inbox:/inbox:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
