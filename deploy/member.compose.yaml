# A member. Put the export and the charter in ./inbox, beside this file, where user 10001 can read them. Then, with
# COMPOSE_FILE=deploy/member.compose.yaml:
#   docker compose run --rm node client init member /inbox/charter.json --name north --data /inbox/export.csv
#   docker compose run --rm --no-TTY --entrypoint cat node member/card.json > north.json
#   docker compose run --rm node client pin member /inbox/charter.json
#   docker compose run --rm node client check member
#   docker compose up --detach
# The volume holds the key and the privacy ledger. `docker compose down --volumes` would destroy both.
name: fedfraud-member

services:
  node:
    image: fedfraud
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [client, start, member]
    restart: unless-stopped
    init: true
    volumes:
      - state:/var/lib/fedfraud
      - ./inbox:/inbox:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
