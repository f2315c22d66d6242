# Mutual TLS for the compose cluster. The containers run as DEVD_USER, so that they can read tls.key.
#   devd certs certs
#   DEVD_USER=$(id -u) docker compose -f docker-compose.yml -f deploy/compose/tls.yml up --wait
x-tls: &tls
  user: ${DEVD_USER:?set it to the user id that owns the certificates}
  environment:
    DEVD_TLS: /tls
  volumes: # Mounted individually to exclude ca.key.
    - ${DEVD_CERTS:-./certs}/ca.crt:/tls/ca.crt:ro
    - ${DEVD_CERTS:-./certs}/tls.crt:/tls/tls.crt:ro
    - ${DEVD_CERTS:-./certs}/tls.key:/tls/tls.key:ro

services:
  worker0: *tls
  worker1: *tls
  worker2: *tls
  ps0: *tls
