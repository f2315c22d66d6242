#!/bin/bash
# Run on each node: MASTER_ADDR=gpu01 NODE_COUNT=4 NODE_RANK=0 ./launch.sh train.py
# torchrun reads its options from PET_* variables, and devd reads the same ones.
export PET_MASTER_ADDR=${MASTER_ADDR:?} PET_MASTER_PORT=${MASTER_PORT:-29500}
export PET_NNODES=${NODE_COUNT:?} PET_NODE_RANK=${NODE_RANK:?}

# If a node is missing or differs, or the port is taken, devd exits 1 on every node.
devd check --join --expect GPU=8 && torchrun --nproc-per-node="${PROCESSES_PER_NODE:-8}" "$@"
