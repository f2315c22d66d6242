"""devd under real Open MPI and MPICH, with rank 0 on a host that is not the node file's first."""

import pytest
from mpi import MPICH_OVER_SSH, OPEN_MPI_OVER_SSH
from reports import assert_excluded, assert_passed

LAUNCHERS = {
    "open_mpi": f"{OPEN_MPI_OVER_SSH} --hostfile rank_order --map-by ppr:{{}}:node:oversubscribe",
    "mpich": f"{MPICH_OVER_SSH} -f rank_order -ppn {{0}} -n $((3 * {{0}}))",
}


@pytest.fixture(params=LAUNCHERS)
def run_check(request, hosts):
    (hosts.directory / "nodes").write_text("n1\nn2\nn3\n")
    (hosts.directory / "rank_order").write_text("n2\nn3\nn1\n")

    def run_ranks(ranks_per_host, flags):
        """Each rank prints its exit code, since mpirun kills the others when one fails."""
        rank = f"bash -c 'devd check --join {flags} --expect GPU=8; echo exit=$?'"
        return hosts.run_on("n2", f"{LAUNCHERS[request.param].format(ranks_per_host)} {rank}")

    return run_ranks


@pytest.mark.parametrize("ranks_per_host", [1, 2])
def test_a_node_file_is_sufficient(run_check, ranks_per_host):
    result = run_check(ranks_per_host, "--cluster nodes")
    assert_passed([result], 3 * ranks_per_host)
    assert result.stdout.count("exit=0") == 3 * ranks_per_host


def test_every_rank_fails_if_one_host_lacks_a_gpu(hosts, run_check):
    hosts.simulate_gpus(n3=7)
    result = run_check(2, "--cluster nodes")
    assert_excluded([result], "n3")
    assert result.stdout.count("exit=1") == 6
