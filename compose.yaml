# Flowkeel on one machine, with PostgreSQL and NATS. docs/docker.md has the commands.
name: flowkeel

x-service: &service
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-token: &token
  FLOWKEEL_SERVICE_TOKEN: ${SERVICE_TOKEN:?write .env as docs/docker.md shows}

x-database: &database
  FLOWKEEL_DATABASE: postgresql://flowkeel@postgresql:5432/flowkeel
  PGPASSWORD: ${POSTGRESQL_PASSWORD:?write .env as docs/docker.md shows}

services:
  scheduler:
    <<: *service
    command: [serve, scheduler]
    environment:
      <<: [*token, *database]
      FLOWKEEL_LISTEN: 0.0.0.0:7470
      FLOWKEEL_ADVERTISE: scheduler:7470
      FLOWKEEL_PLANNER: planner:7471
      FLOWKEEL_COMPENSATION: compensation:7472
      FLOWKEEL_NATS: nats://nats:4222
      FLOWKEEL_NATS_USER: flowkeel
      FLOWKEEL_NATS_PASSWORD: ${NATS_PASSWORD:?write .env as docs/docker.md shows}
    ports: ["127.0.0.1:7470:7470"] # replicas would need an address each, so this also stops --scale
    healthcheck:
      test: [CMD, flowkeel, capabilities]
      interval: 1m
      start_period: 1m
      start_interval: 1s
    depends_on:
      postgresql: {condition: service_healthy}

  planner:
    <<: *service
    command: [serve, planner]
    environment:
      <<: [*token, *database]
      FLOWKEEL_LISTEN: 0.0.0.0:7471
    depends_on:
      postgresql: {condition: service_healthy}

  compensation:
    <<: *service
    command: [serve, compensation]
    environment:
      <<: *token
      FLOWKEEL_LISTEN: 0.0.0.0:7472

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      FLOWKEEL_LISTEN: 0.0.0.0:7480
      FLOWKEEL_SCHEDULER: scheduler:7470
    ports: ["127.0.0.1:7480:7480"]

  postgresql:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: flowkeel
      POSTGRES_DB: flowkeel
      POSTGRES_PASSWORD: ${POSTGRESQL_PASSWORD:?write .env as docs/docker.md shows}
    volumes: ["postgresql:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=flowkeel]
      interval: 2s
      retries: 30

  nats:
    image: nats:2.11-alpine
    restart: unless-stopped
    command: [nats-server, --config, /etc/nats/nats.conf]
    configs: [{source: nats, target: /etc/nats/nats.conf}]
    volumes: ["nats:/data"]
    ports: ["127.0.0.1:4222:4222"]

configs:
  nats:
    content: |
      port: 4222
      authorization {
        user: flowkeel
        password: "${NATS_PASSWORD:?write .env as docs/docker.md shows}"
      }
      jetstream {
        store_dir: "/data"
        max_file_store: 4Gi
        sync_interval: "always"
      }

volumes:
  postgresql:
  nats:
