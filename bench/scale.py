"""Every command, RPC and Python call, from 1 to 10,000 tasks in uneven jobs."""

import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import harness
from grpc_client import (
    DEVICE_SERVICE,
    GET_STATUS,
    LIST_DEVICES,
    Client,
    encode_field,
    generate_load,
)
from harness import CACHE_EXPIRY_SECONDS, Build, measure_median, measure_seconds, run_command
from report import Sample, Samples, compute_medians, print_table

TASK_COUNTS = [1, 10, 100, 1_000, 10_000]
SELECTOR = 'device.type == "GPU" && device.memory_free_bytes > 70 * GiB'
COMMANDS = {
    "list": ["list"],
    "list -o json": ["list", "-o", "json"],
    "list -o wide": ["list", "-o", "wide"],
    # Each process of workers has a cluster spec of its own.
    "check": ["check", "--ignore", "cluster_mismatch"],
    "topo": ["topo"],
    "place": ["place"],
    "cluster": ["cluster"],
    "list --where": ["list", "--where", SELECTOR],
}


def write_uneven_cluster(master: str, workers: list[str]) -> str:
    ps_count = len(workers) // 7
    jobs = {"chief": [master], "ps": workers[:ps_count], "worker": workers[ps_count:]}
    return harness.write_cluster_file(jobs)


def measure_commands(build: Build, cluster_file: str, master: str, task_count: int) -> Samples:
    run_count = 3 if task_count > 1_000 else 21
    for name, arguments in COMMANDS.items():
        command = [build.binary, *arguments, "--cluster", cluster_file]
        for _ in range(run_count):
            yield Sample(f"`devd {name}`", measure_seconds(partial(run_command, *command)))
        if name in ["list", "list -o json", "check"]:
            for _ in range(min(run_count, 5)):
                megabytes = harness.measure_peak_megabytes(*command)
                yield Sample(f"`devd {name}`, peak memory", megabytes, "MB")
    for _ in range(3):
        list_target = partial(run_command, build.binary, "list", "--target", master)
        yield Sample("`devd list --target`", measure_median(list_target, 1, CACHE_EXPIRY_SECONDS))
    for _ in range(run_count):
        with harness.Process(build.binary, "watch", "--cluster", cluster_file) as watch:
            seconds = measure_seconds(watch.read_line)
        yield Sample("`devd watch`, to its snapshot", seconds)
    listing = subprocess.check_output(
        [build.binary, "list", "-o", "json", "--cluster", cluster_file]
    )
    command = [build.binary, "list", "--inventory", harness.write_temporary_file(listing)]
    for _ in range(run_count):
        yield Sample("`devd list --inventory`", measure_seconds(partial(run_command, *command)))


def measure_rpcs(client: Client, master: str) -> Samples:
    """Each RPC when it has to query the workers again."""
    requests = {
        "ListDevices": b"",
        "CheckCluster": b"",
        "PlaceDevice": encode_field(2, "/job:chief"),
    }
    for method, request in requests.items():
        call = partial(client.call, DEVICE_SERVICE + method, request)
        yield Sample(f"devd.v1 {method}", measure_median(call, 3, CACHE_EXPIRY_SECONDS))
    seconds = measure_median(lambda: next(client.open_watch()), 3, CACHE_EXPIRY_SECONDS)
    yield Sample("devd.v1 WatchDevices, first message", seconds)
    time.sleep(CACHE_EXPIRY_SECONDS)
    response_size = len(client.call(LIST_DEVICES))
    seconds = measure_seconds(partial(generate_load, master, LIST_DEVICES, b"", response_size, 50))
    yield Sample("TensorFlow's ListDevices, 50 in a row", seconds)


def measure_master(
    build: Build, workers: list[str], suffix: str, tls_directory: Path | None = None
) -> Samples:
    """A first listing needs a new master, so there are three. The last one serves the rest."""
    flags = ["--job", "chief", "--task", "0"]
    flags += ["--tls", str(tls_directory)] if tls_directory else []
    with ExitStack() as stack:
        for _ in range(3):
            stack.close()
            address = harness.allocate_address()
            cluster_file = write_uneven_cluster(address, workers)
            server = build.start_server(address, "--cluster", cluster_file, *flags)
            stack.enter_context(server)
            client = Client(address, tls_directory)
            stack.callback(client.channel.close)
            client.call(GET_STATUS)
            list_devices = partial(client.list_in_new_session, 9 * (len(workers) + 1))
            seconds = measure_median(list_devices, 1, CACHE_EXPIRY_SECONDS)
            yield Sample(f"Session and listing, first{suffix}", seconds)
        seconds = measure_median(list_devices, 3, CACHE_EXPIRY_SECONDS)
        yield Sample(f"Session and listing, later{suffix}", seconds)
        yield Sample(f"Master's memory{suffix}", server.get_megabytes(), "MB")
        if not suffix:
            yield from measure_rpcs(client, address)
            yield from measure_commands(build, cluster_file, address, len(workers) + 1)
            for name, seconds in harness.measure_python_api(build, "session", cluster_file).items():
                yield Sample(name, seconds)


def measure_cluster(task_count: int, build: Build) -> Samples:
    with build.start_workers(task_count - 1) as workers:
        yield from measure_master(build, workers, "")
        named_workers = [worker.replace("127.0.0.1", "localhost") for worker in workers]
        yield from measure_master(build, named_workers, ", by name")
    tls_directory = harness.TEMPORARY_DIRECTORY / "tls"
    if not tls_directory.exists():
        run_command(build.binary, "certs", str(tls_directory))
    with build.start_workers(task_count - 1, "--tls", str(tls_directory)) as workers:
        yield from measure_master(build, workers, ", TLS", tls_directory)


def print_results(build: Build) -> None:
    columns = [compute_medians(measure_cluster(count, build)) for count in TASK_COUNTS]
    print_table(
        ["Tasks", *(f"{count:,}" for count in TASK_COUNTS)],
        *([name, *(str(column[name]) for column in columns)] for name in columns[0]),
    )
