# Any number of identical tasks, which discover each other through DNS. Build the image first.
#   docker compose build
#   docker compose -f deploy/compose/dns.yml up --wait --scale node=5
services:
  node:
    image: ${DEVD_IMAGE:-devd:local}
    pull_policy: never
    command: [serve, --cluster, "worker=dns:node:2222", --allow, &subnet "${DEVD_SUBNET:-172.28.223.0/24}"]
    read_only: true
    cap_drop: [ALL]
    healthcheck:
      test: [CMD, devd, health]
      interval: 2s

networks:
  default:
    ipam:
      config:
        - subnet: *subnet
