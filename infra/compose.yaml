# slowloop for a team. docs/servers.md says how to start it, and what was tested.
# Every secret comes from infra/.env, and none has a default. Use letters and digits only: they go into URLs.
name: slowloop

x-slowloop: &slowloop
  image: slowloop
  pull_policy: never  # Built here; a public image of that name is somebody else's.
  init: true
  restart: unless-stopped

x-client: &client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set PREFECT_PASSWORD in infra/.env}
  PREFECT_UI_URL: http://${PUBLIC_HOST:-127.0.0.1}:4200
  MLFLOW_TRACKING_URI: http://mlflow:5000
  SLOWLOOP_MLFLOW_UI_URL: http://${PUBLIC_HOST:-127.0.0.1}:5000
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY in infra/.env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY in infra/.env}

x-patience: &patience
  interval: 5s
  retries: 60

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in infra/.env}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -dir=/data, -s3, -volume.max=0, -master.volumeSizeLimitMB=1024, -s3.port.iceberg=0]
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY in infra/.env}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY in infra/.env}
    configs:
      - {source: notification, target: /etc/seaweedfs/notification.toml}
    volumes: ["s3:/data"]
    ports: ["${BIND:-127.0.0.1}:8333:8333"]

  prefect:
    <<: *slowloop
    build: {context: .., dockerfile: infra/Dockerfile}
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_HOME: /data
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://postgres:${POSTGRES_PASSWORD}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD}
      PREFECT_SERVER_UI_API_URL: http://${PUBLIC_HOST:-127.0.0.1}:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
      # In memory, a restart would forget the leases and keep their slots for ever.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    volumes: ["prefect:/data"]
    ports: ["${BIND:-127.0.0.1}:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]

  mlflow:
    <<: *slowloop
    command: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "2", --artifacts-destination, /data]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://postgres:${POSTGRES_PASSWORD}@postgres:5432/mlflow
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000,${PUBLIC_HOST:-127.0.0.1}:5000
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: http://${PUBLIC_HOST:-127.0.0.1}:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["mlflow:/data"]
    ports: ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]  # It has no login, so it is opened on its own.
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"]

  worker:
    <<: *slowloop
    command: [prefect, worker, start, --pool, slowloop, --type, process]
    environment:
      <<: *client
      PREFECT_WORKER_QUERY_SECONDS: "2"
    depends_on:
      s3: {condition: service_started}
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}

  relay:
    <<: *slowloop
    command: slowloop relay ${STORES:?set STORES in infra/.env} --host 0.0.0.0 --port 4300
    environment:
      <<: *client
      SLOWLOOP_RELAY_TOKEN: ${RELAY_TOKEN:?set RELAY_TOKEN in infra/.env}
    depends_on:
      s3: {condition: service_started}
      prefect: {condition: service_healthy}

configs:
  databases:
    content: |
      CREATE DATABASE prefect;
      CREATE DATABASE mlflow;
  notification:
    content: |
      [notification.webhook]
      enabled = true
      endpoint = "http://relay:4300/"
      bearer_token = "${RELAY_TOKEN}"
      event_types = ["create", "update", "rename"]
      path_prefixes = ["/buckets/"]

volumes:
  mlflow:
  postgres:
  prefect:
  s3:
