"""A Slurm cluster of three hosts, each of which claims eight GPUs."""

import os

import pytest
from harness import wait_until
from hosts import HOST_NAMES, create_hosts

SLURM_CONF = """
ClusterName=test
SlurmctldHost=n1(192.0.2.1)
SlurmUser=root
AuthInfo=socket={directory}/munge
StateSaveLocation={directory}
SlurmctldPidFile={directory}/controller.pid
SlurmdSpoolDir={directory}/%n.spool
SlurmdPidFile={directory}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
ReturnToService=2
MailProg=/bin/true
GresTypes=gpu
NodeName=n[1-3] NodeAddr=192.0.2.[1-3] CPUs=8 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="session")
def cluster():
    with create_hosts() as hosts:
        directory = hosts.directory
        (directory / "key").write_bytes(os.urandom(128))
        (directory / "key").chmod(0o600)
        (directory / "slurm.conf").write_text(SLURM_CONF.format(directory=directory))
        # Slurm ignores a GPU without a device file.
        for index in range(8):
            (directory / f"gpu{index}").symlink_to("/dev/null")
        (directory / "gres.conf").write_text(f"Name=gpu File={directory}/gpu[0-7]\n")
        hosts.env["SLURM_CONF"] = str(directory / "slurm.conf")
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        flags = " ".join(f"--{flag}={directory}/{name}" for flag, name in files.items())
        hosts.run_on("n1", f"munged --force --log-file={directory}/munge.log {flags}")
        hosts.run_on("n1", f"slurmctld -L {directory}/controller.log")
        hosts.run_on_each("mkdir $(hostname).spool && slurmd -L $PWD/$(hostname).log")
        idle_command = "sinfo --noheader --Node --states=idle --responding --format=%N"
        wait_until(lambda: hosts.run_on("n1", idle_command).stdout.split() == HOST_NAMES)
        yield hosts


@pytest.fixture
def hosts(cluster):
    cluster.simulate_gpus()
    return cluster
