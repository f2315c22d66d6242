"""The time until every rank of `check --join` has exited, against as many runs of `devd list`."""

import os
import subprocess
from functools import partial

from harness import Build, allocate_address, measure_seconds
from report import Sample, compute_medians, format_duration, print_table

RANK_COUNT = 1_000
ROUND_COUNT = 5
TARGET_RATIO = 1.5
ARGUMENTS = {"list": ["list"], "join": ["check", "--join", "--expect", "GPU=8"]}


def run_ranks(command: list[str], rank_count: int) -> None:
    """Starts a process for each rank without waiting for any, then waits for all to succeed."""
    host, port = allocate_address().split(":")
    env = {**os.environ, "MASTER_ADDR": host, "MASTER_PORT": port, "WORLD_SIZE": str(rank_count)}
    ranks = [
        subprocess.Popen(command, env={**env, "RANK": str(rank)}, stdout=subprocess.DEVNULL)
        for rank in range(rank_count)
    ]
    exit_codes = {rank.wait() for rank in ranks}
    assert exit_codes == {0}, f"{command} exited with {exit_codes}"


def print_results(build: Build, rank_count: int = RANK_COUNT) -> None:
    """The two commands alternate, so that a change in the machine's load affects both."""
    samples = []
    for name, arguments in list(ARGUMENTS.items()) * ROUND_COUNT:
        command = [build.binary, *arguments, "--simulate", "GPU=8"]
        samples.append(Sample(name, measure_seconds(partial(run_ranks, command, rank_count))))
    medians = compute_medians(samples)
    list_seconds, join_seconds = medians["list"].value, medians["join"].value
    print_table(
        ["Ranks", "`devd list`", "`devd check --join`", "Ratio", "Target"],
        [
            f"{rank_count:,}",
            format_duration(list_seconds),
            format_duration(join_seconds),
            f"{join_seconds / list_seconds:.2f}",
            f"at most {TARGET_RATIO}",
        ],
    )
