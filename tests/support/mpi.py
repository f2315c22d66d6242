"""Command lines of the MPI launchers that `need_launchers` installs."""

import os

from hosts import ON_HOST

OPEN_MPI = f"{os.environ['DEVD_TOOLS']}/openmpi/bin/mpirun --allow-run-as-root --bind-to none"
OPEN_MPI_OVER_SSH = f"{OPEN_MPI} --prtemca plm_ssh_agent {ON_HOST}"
MPICH = f"{os.environ['DEVD_TOOLS']}/mpich/bin/mpiexec"
MPICH_OVER_SSH = f"{MPICH} -launcher rsh -launcher-exec {ON_HOST}"
