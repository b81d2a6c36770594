# A coordinator's stack, with an example site. docs/deploying.md explains it. From the repository:
#
#   python -m infra.keys example
#   docker compose --file infra/compose.yaml --env-file infra/secrets/servers.env up
#
# Ports are published on loopback only. Put TLS in front of them before anyone else connects.
name: fedfill

x-fedfill: &fedfill
  image: fedfill
  pull_policy: never  # `prefect` builds it, as several builds of one tag would clash
  restart: unless-stopped

x-prefect-password: &prefect-password fedfill:${PREFECT_PASSWORD:?run python -m infra.keys first}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python -m infra.keys first}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck: {test: [CMD, pg_isready, --username=prefect], interval: 5s, retries: 30}

  prefect:
    <<: *fedfill
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *prefect-password
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /home/fedfill/ui
    ports: ["127.0.0.1:4200:4200"]
    networks: [database, orchestration]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:4200/api/health', trust_env=False).raise_for_status()"]
      interval: 5s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # The filer serves every object without a key, so only the S3 gateway leaves the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -s3.config=/run/secrets/s3-identities
    environment: {http_proxy: ""}  # for wget, below
    secrets: [s3-identities]
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]
    networks: [storage]
    healthcheck:  # it also makes the bucket
      test: echo "s3.bucket.create -name fedfill" | weed shell && wget -q -O /dev/null http://127.0.0.1:8888/buckets/fedfill/
      interval: 10s
      retries: 30

  coordinator:
    <<: *fedfill
    command: fedfill serve --params /params.yaml --out s3://fedfill/runs/served --cron "${CRON:-0 2 * * *}"
    env_file: [secrets/coordinator.env]
    environment:
      AWS_ENDPOINT_URL: http://s3:8333
      FEDFILL_TRUSTED_HOSTS: s3,prefect  # plain HTTP, on the stack's own networks
      no_proxy: s3,prefect  # Docker may hand containers a proxy
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *prefect-password
      OPENAI_API_KEY:
    volumes: ["./params.yaml:/params.yaml:ro", "coordinator:/home/fedfill"]
    networks: [orchestration, storage]
    depends_on: {prefect: {condition: service_healthy}, s3: {condition: service_healthy}}

  worker:
    <<: *fedfill
    command: fedfill worker --params /params.yaml
    env_file: [secrets/worker.env]
    environment: {AWS_ENDPOINT_URL: "http://s3:8333", FEDFILL_TRUSTED_HOSTS: s3, no_proxy: s3}
    volumes: ["./params.yaml:/params.yaml:ro", "worker:/home/fedfill"]
    networks: [storage]
    depends_on: {s3: {condition: service_healthy}}
    deploy:
      resources: {reservations: {devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]}}

  # Like a real one, it is outside the stack's networks and knows only its key file.
  # It has the closed policy, unless you mount one at /home/fedfill/site.yaml.
  site:
    <<: *fedfill
    command: fedfill site --name example --data /data
    env_file: [secrets/site-example.env]
    volumes: ["${SITE_DATA:-../data/site}:/data:ro", "site:/home/fedfill"]
    network_mode: host
    depends_on: {s3: {condition: service_healthy}}

secrets:
  s3-identities: {file: secrets/s3.json}

networks:
  database: {internal: true}
  orchestration:
  storage:

volumes:
  postgres:
  s3:
  coordinator:
  worker:
  site:
