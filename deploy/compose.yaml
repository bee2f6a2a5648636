# Put the three required variables and any other setting into deploy/.env, then: docker compose -f deploy/compose.yaml up
name: sayso
services:
  sayso:
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    stop_grace_period: 15s
    read_only: true
    cap_drop: [ALL]
    ports: ["127.0.0.1:3001:3001"]
    env_file: [{path: .env, required: false}]
    environment:
      SAYSO_PUBLIC_URL: ${SAYSO_PUBLIC_URL:?such as https://sayso.example.com}
      SAYSO_SECRET_KEY: ${SAYSO_SECRET_KEY:?from openssl rand -hex 32}
      SAYSO_DATABASE_URL: ${SAYSO_DATABASE_URL:-postgresql://sayso:${POSTGRES_PASSWORD}@postgres/sayso}
      # Connections from a reverse proxy on the host have a source address in Docker's bridge network.
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-172.16.0.0/12}
    depends_on:
      postgres: {condition: service_healthy}
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: sayso
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?from openssl rand -hex 32}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sayso]
      interval: 2s
      retries: 30
volumes:
  postgres:
