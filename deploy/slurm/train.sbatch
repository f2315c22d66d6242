#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8

# Each rank reports what it sees from inside the job. If one is missing or differs, every rank
# exits 1, and the report ends with the hosts to give to `sbatch --exclude`.
srun devd check --join --expect GPU=8 && srun python train.py
