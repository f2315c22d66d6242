# The host's NVIDIA GPUs instead of simulated ones. Requires the NVIDIA Container Toolkit.
#   docker compose -f docker-compose.yml -f deploy/compose/gpu.yml up --wait
# All three workers see every GPU, so with fewer than three GPUs `devd check` reports shared_device.
x-gpu: &gpu
  environment:
    DEVD_SIMULATE: ""
  deploy:
    resources:
      reservations:
        devices:
          - { driver: nvidia, count: all, capabilities: [gpu, utility] }

services:
  worker0: *gpu
  worker1: *gpu
  worker2: *gpu
