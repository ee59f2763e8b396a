# docker compose -f docker/compose.yaml up --build
# Put job files and logs in the volume `data`. A job uses the cluster with:
#   [engine]
#   scheduler = "tcp://scheduler:8786"
# Dask has no authentication, so every published port is bound to loopback.

x-sojourn: &sojourn
  image: sojourn
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      EXTRAS: postgres,airflow
  volumes:
    - data:/data
    - ../examples/dags:/opt/dags:ro

services:
  scheduler:
    <<: *sojourn
    entrypoint: [dask, scheduler, --port, "8786", --no-dashboard]
    command: []
    ports: ["127.0.0.1:8786:8786"]

  worker:
    <<: *sojourn
    entrypoint: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    command: []
    depends_on: [scheduler]
    deploy:
      replicas: 2

  airflow:
    <<: *sojourn
    entrypoint: [sh, -c, "cp -n /opt/dags/*.toml /data/; exec airflow standalone"]
    command: []
    environment:
      AIRFLOW_HOME: /data/airflow
      AIRFLOW__CORE__DAGS_FOLDER: /opt/dags
      AIRFLOW__CORE__LOAD_EXAMPLES: "false"
      SOJOURN_JOBS: /data
    ports: ["127.0.0.1:8080:8080"]
    depends_on: [worker]

volumes:
  data:
