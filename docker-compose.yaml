# Airflow on PostgreSQL with a Spark master and worker. Run `make .env` once, then `docker compose up --wait`.
# NIGHTFUSE_PROJECT is the folder that holds nightfuse.yaml, the dumps and the store.

# The service `init` builds the image, and the others use it.
x-image: &image
  image: nightfuse:local
  pull_policy: never
  # For the variables that the config names, such as the webhook and a sink's address. Those of x-cloud overrule it.
  env_file:
    - {path: "${NIGHTFUSE_PROJECT:-./demo}/nightfuse.env", required: false}
  user: "${AIRFLOW_UID:?run make .env}:0"
  restart: unless-stopped

# Passed on from your shell or .env, where they are set.
x-cloud: &cloud
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AZURE_STORAGE_ACCOUNT_KEY:
  AZURE_STORAGE_SAS_TOKEN:
  AZURE_CLIENT_ID:
  AZURE_CLIENT_SECRET:
  AZURE_TENANT_ID:
  OPENAI_API_KEY:
  HF_TOKEN:

x-project: &project
  type: bind
  source: ${NIGHTFUSE_PROJECT:-./demo}
  target: /project

x-health: &health
  interval: 15s
  timeout: 20s
  retries: 8
  start_period: 60s

x-airflow: &airflow
  <<: *image
  environment: &environment
    <<: *cloud
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run make .env}@postgres/airflow
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run make .env}
    AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run make .env}
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run make .env}
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__PARALLELISM: "8"
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    AIRFLOW_CONN_NIGHTFUSE_SPARK: '{"conn_type": "spark", "host": "spark://spark-master:7077"}'
  volumes:
    - *project
    - airflow-home:/opt/airflow
  depends_on:
    init: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, postgres, --username, airflow]

  init:
    <<: *airflow
    build: .
    pull_policy: build
    restart: "no"
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run make .env}
    command:
      - bash
      - -ec
      - |
        (umask 077; printf '{"admin": "%s"}\n' "$$ADMIN_PASSWORD" > /opt/airflow/passwords.json)
        airflow db migrate
        nightfuse airflow install --replace --config /project/nightfuse.yaml
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://api-server:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    depends_on:
      api-server: {condition: service_healthy}
      spark-worker: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  spark-master:
    <<: *image
    env_file: []
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    command: [bash, -c, exec spark-class org.apache.spark.deploy.master.Master --host spark-master --webui-port 8081]
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://spark-master:8081/json/"]

  spark-worker:
    <<: *image
    command:
      - bash
      - -c
      - exec spark-class org.apache.spark.deploy.worker.Worker --webui-port 8082 --work-dir /tmp/spark-work spark://spark-master:7077
    environment: *cloud
    volumes: [*project]
    depends_on:
      spark-master: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://spark-worker:8082/json/"]

  serve:
    <<: *image
    command:
      - bash
      - -c
      - exec nightfuse serve --config /project/nightfuse.yaml --host 0.0.0.0 --token-variable SERVE_TOKEN --cache /tmp/serve
    environment:
      <<: *cloud
      SERVE_TOKEN: ${SERVE_TOKEN:?run make .env}
    volumes: [{<<: *project, read_only: true}]
    ports: ["127.0.0.1:8750:8750"]
    healthcheck:
      <<: *health
      # /health is 503 until the first night is published.
      test: [CMD, curl, --fail, --silent, "http://serve:8750/openapi.json"]

volumes:
  airflow-home:
  postgres:
