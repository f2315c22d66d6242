"""devd before and inside a real torchrun, with two processes on each of three hosts."""

import os
from pathlib import Path

import pytest
from harness import ROOT
from reports import assert_excluded, assert_passed

EXAMPLE = f"{ROOT}/deploy/torchrun/launch.sh {Path(__file__).with_name('all_reduce.py')}"
EXAMPLE_VARIABLES = {"MASTER_ADDR": "n1", "NODE_COUNT": 3, "PROCESSES_PER_NODE": 2}
STATIC = "--master-addr=n1 --node-rank=$NODE_RANK"
C10D = "--rdzv-backend=c10d --rdzv-endpoint=n1 --rdzv-id=7"


@pytest.fixture(autouse=True)
def add_torchrun(hosts):
    hosts.prepend_path(Path(os.environ["DEVD_TOOLS"], "torch/bin"))


def run_inside_torchrun(hosts, rendezvous):
    """Each worker prints its exit code, since torchrun kills the others when one fails."""
    worker = "bash -c 'devd check --join --expect GPU=8; echo exit=$?'"
    torchrun = f"torchrun --nnodes=3 --nproc-per-node=2 {rendezvous} --no-python"
    return hosts.run_on_each(f"{torchrun} {worker}")


def test_the_example_trains_on_the_port_that_the_check_released(hosts):
    results = hosts.run_on_each(EXAMPLE, **EXAMPLE_VARIABLES)
    assert_passed(results, 3)
    assert [result.stdout.count("sum=15") for result in results] == [2, 2, 2]


def test_the_example_stops_on_every_host_if_one_lacks_a_gpu(hosts):
    hosts.simulate_gpus(n3=7)
    results = hosts.run_on_each(EXAMPLE, exit_code=1, **EXAMPLE_VARIABLES)
    assert_excluded(results, "n3")
    assert not any("sum=" in result.stdout for result in results)


@pytest.mark.parametrize("rendezvous", [STATIC, C10D], ids=["static", "c10d"])
def test_workers_pass_while_the_agent_holds_the_port(hosts, rendezvous):
    results = run_inside_torchrun(hosts, rendezvous)
    assert_passed(results, 6)
    assert [result.stdout.count("exit=0") for result in results] == [2, 2, 2]


def test_every_worker_fails_if_one_host_lacks_a_gpu(hosts):
    hosts.simulate_gpus(n2=7)
    results = run_inside_torchrun(hosts, STATIC)
    assert_excluded(results, "n2")
    assert [result.stdout.count("exit=1") for result in results] == [2, 2, 2]
