"""`devd check --join` under real srun, sbatch and salloc."""

import json
import shlex
from functools import partial
from subprocess import CompletedProcess

import pytest
from harness import DEVD, ROOT, wait_until
from hosts import HOST_NAMES
from mpi import MPICH, OPEN_MPI
from reports import assert_excluded, assert_passed

SRUN = "srun --nodes=3 --ntasks-per-node=2"


def run_example(hosts, exit_code):
    """Submits the example for three nodes, and returns its output. `train.py` prints a line."""
    python = hosts.directory / "bin/python"
    python.write_text('#!/bin/sh\necho "started $1"\n')
    python.chmod(0o755)
    return run_batch_job(hosts, ROOT / "deploy/slurm/train.sbatch", exit_code)


def run_batch_job(hosts, arguments, exit_code):
    """Polls for the job's state, since `sbatch --wait` sleeps for up to 32 seconds."""
    submit = f"sbatch --parsable --nodes=3 --output=%j.out --error=%j.err {arguments}"
    job_id = hosts.run_on("n1", submit).stdout.strip()
    wait_until(lambda: not hosts.run_on("n1", f"squeue --noheader --jobs={job_id}").stdout)
    stdout, stderr = ((hosts.directory / f"{job_id}.{name}").read_text() for name in ["out", "err"])
    assert f"ExitCode={exit_code}:0" in hosts.run_on("n1", f"scontrol show job {job_id}").stdout, (
        stderr
    )
    return CompletedProcess(submit, exit_code, stdout, stderr)


def test_the_example_starts_the_job_after_a_passing_check(hosts):
    result = run_example(hosts, exit_code=0)
    assert_passed([result], 3)
    assert result.stdout.count("started train.py") == 3


def test_the_example_stops_if_one_host_lacks_a_gpu(hosts):
    hosts.simulate_gpus(n2=7)
    result = run_example(hosts, exit_code=1)
    assert_excluded([result], "n2")
    assert "started" not in result.stdout


@pytest.mark.parametrize("flags", ["", "--cluster env"])
@pytest.mark.parametrize("distribution", ["block", "cyclic"])
def test_any_distribution_passes(hosts, distribution, flags):
    command = f"{SRUN} --distribution={distribution} devd check --join {flags}"
    assert_passed([hosts.run_on("n1", command)], 6)


def test_rank_0_may_be_on_the_last_host(hosts):
    (hosts.directory / "order").write_text("n3\nn1\nn2\nn3\n")
    command = "srun --ntasks=4 --distribution=arbitrary --mpi=pmi2 devd check --join"
    assert_passed([hosts.run_on("n1", command, SLURM_HOSTFILE="order")], 4)


def test_node_names_need_not_resolve(hosts, request):
    hosts_file = hosts.directory / "hosts"
    request.addfinalizer(partial(hosts_file.write_text, hosts_file.read_text()))
    hosts_file.write_text("127.0.0.1 localhost\n")
    assert_passed([hosts.run_on("n1", f"{SRUN} devd check --join")], 6)


def test_an_absent_rank_is_named_by_its_host(hosts):
    """Rank 1 is on n2 under cyclic distribution, and would be on n1 under block."""
    rank = "[ $SLURM_PROCID = 1 ] || devd check --join --wait 10s; echo exit=$?"
    result = hosts.run_on("n1", f"{SRUN} --distribution=cyclic bash -c {shlex.quote(rank)}")
    assert_excluded([result], "n2")
    assert result.stdout.count("exit=1") == 5


def test_each_rank_of_a_cyclic_step_has_an_entry_on_its_own_host(hosts):
    rank = f"echo $SLURMD_NODENAME $({DEVD} cluster --cluster env -o json)"
    result = hosts.run_on("n1", f"{SRUN} --distribution=cyclic bash -c {shlex.quote(rank)}")
    lines = [line.split(" ", 1) for line in result.stdout.splitlines()]
    entries = sorted((host, json.loads(spec)["own"]["address"]) for host, spec in lines)
    assert entries == [(host, f"{host}:{port}") for host in HOST_NAMES for port in [2222, 2223]]


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["open_mpi", "mpich"])
def test_mpirun_in_a_batch_script_needs_no_flags(hosts, mpirun):
    """Every rank inherits a SLURM_PROCID that is not its own."""
    arguments = f"--ntasks-per-node=2 --wrap '{mpirun} devd check --join --expect GPU=8'"
    assert_passed([run_batch_job(hosts, arguments, exit_code=0)], 6)


def test_mpirun_in_a_batch_script_fails_if_one_host_lacks_a_gpu(hosts):
    hosts.simulate_gpus(n3=7)
    rank = 'bash -c "devd check --join --cluster env; echo exit=\\$?"'
    result = run_batch_job(hosts, f"--ntasks-per-node=2 --wrap '{OPEN_MPI} {rank}'", exit_code=0)
    assert_excluded([result], "n3")
    assert result.stdout.count("exit=1") == 6


def test_a_check_without_srun_is_an_error(hosts):
    remedy = "srun devd check --join"
    assert remedy in run_batch_job(hosts, "--wrap 'devd check --join'", exit_code=2).stderr
    assert remedy in hosts.run_on("n1", "salloc --nodes=3 devd check --join", exit_code=2).stderr
