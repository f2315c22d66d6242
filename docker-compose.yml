# A test cluster of three workers and a ps, with simulated GPUs.
#   docker compose up --wait
#   docker compose exec worker0 devd list --target localhost:2222
# The master is also at 127.0.0.1:2222 on the host, and its page at http://localhost:8080.
x-environment: &environment
  DEVD_CLUSTER: '{"worker": ["worker0:2222", "worker1:2222", "worker2:2222"], "ps": ["ps0:2222"]}'
  DEVD_ALLOW: &subnet ${DEVD_SUBNET:-172.28.222.0/24}

x-task: &task
  image: ${DEVD_IMAGE:-devd:local}
  pull_policy: never
  command: [serve] # Each task finds its own entry by its host name.
  environment: &worker
    <<: *environment
    DEVD_SIMULATE: GPU=2
  read_only: true
  cap_drop: [ALL]
  healthcheck:
    test: [CMD, devd, health]
    interval: 2s
    timeout: 5s

services:
  worker0:
    <<: *task
    hostname: worker0
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: [BUILDER, RUNTIME] # Set these variables to use other base images.
    environment:
      <<: *worker
      DEVD_HTTP: ":8080"
      DEVD_HTTP_ALLOW: *subnet
      DEVD_HTTP_HOST: localhost
    ports:
      - 127.0.0.1:${DEVD_MASTER_PORT:-2222}:2222
      - 127.0.0.1:${DEVD_PAGE_PORT:-8080}:8080
  worker1:
    <<: *task
    hostname: worker1
  worker2:
    <<: *task
    hostname: worker2
  ps0:
    <<: *task
    hostname: ps0
    environment: *environment

networks:
  default:
    ipam:
      config:
        - subnet: *subnet
