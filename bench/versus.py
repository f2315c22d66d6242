"""devd against TensorFlow's server and against bare HTTP/2, with the same client and workers."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
from grpc_client import (
    GET_STATUS,
    LIST_DEVICES,
    Client,
    encode_frame,
    encode_session_request,
    generate_load,
)
from harness import CACHE_EXPIRY_SECONDS, Build, Process
from report import Sample, Samples, compute_medians, format_number, print_table

TENSORFLOW_SERVER = """
import json, sys, tensorflow as tf
config = tf.compat.v1.ConfigProto(device_count={"CPU": 9})
tf.distribute.Server(json.load(open(sys.argv[1])), job_name="chief", task_index=0, config=config).join()
"""
# Each measure, and the ratio to TensorFlow that devd aims for.
TARGET_RATIOS = {
    (START_TIME := "Start to first response"): 200,
    (IDLE_MEMORY := "Idle resident memory"): 65,
    (STATUS_CPU := "Server CPU for a GetStatus, under load"): 3,
    (FIRST_LISTING := "CreateSession and ListDevices, 1,000 tasks, first time"): 5,
    (LATER_LISTING := "The same later, with the workers queried again"): 15,
    (REPEAT_CPU := "Server CPU for a repeated ListDevices, 1,000 tasks"): 2.5,
    (LARGE_LISTING := "First listing of 10,000 tasks"): 25,
    (LARGE_MEMORY := "Master's memory after it"): 20,
}
OWN_CLUSTER = ", own cluster"
FLOOR = ", floor"

StartMaster = Callable[[list[str]], tuple[Process, str]]


def start_tensorflow_master(workers: list[str]) -> tuple[Process, str]:
    address = harness.allocate_address()
    file = harness.write_cluster_file({"chief": [address], "worker": workers})
    server = Process(sys.executable, "-c", TENSORFLOW_SERVER, file)
    return server.wait_until_listening(address), address


def measure_cpu_per_call(
    server: Process, address: str, method: str, request: bytes, call_count: int, stream_count: int
) -> float:
    response_size, initial_cpu = (
        len(Client(address).call(method, request)),
        server.get_cpu_seconds(),
    )
    flags = ["-c", "4", "-m", str(stream_count)]
    generate_load(address, method, request, response_size, call_count, *flags)
    return (server.get_cpu_seconds() - initial_cpu) / call_count


def measure_floor(program: Path, response: bytes, call_count: int, stream_count: int) -> float:
    address = harness.allocate_address()
    response_file = harness.write_temporary_file(encode_frame(response))
    with Process(str(program), address, response_file).wait_until_listening(address) as server:
        return measure_cpu_per_call(server, address, GET_STATUS, b"", call_count, stream_count)


def measure_single_server(start_master: StartMaster, floor: Path | None) -> list[Sample]:
    server, address = start_master([])
    with server:
        response = Client(address).call(GET_STATUS)
        samples = [Sample(START_TIME, time.perf_counter() - server.started_at)]
        time.sleep(1)
        samples.append(Sample(IDLE_MEMORY, server.get_megabytes(), "MB"))
        cpu_seconds = measure_cpu_per_call(server, address, GET_STATUS, b"", 100_000, 16)
        samples.append(Sample(STATUS_CPU, cpu_seconds))
    if floor:
        samples.append(Sample(STATUS_CPU + FLOOR, measure_floor(floor, response, 100_000, 16)))
    return samples


def measure_listings(
    start_master: StartMaster, floor: Path | None, workers: list[str], sends_cluster: bool
) -> Samples:
    """The cluster is sent with each session, or else is the one that the master started with."""
    server, address = start_master([] if sends_cluster else workers)
    request = encode_session_request(address, "worker", workers) if sends_cluster else b""
    suffix = "" if sends_cluster else OWN_CLUSTER
    with server:
        client = Client(address)
        list_devices = partial(client.list_in_new_session, 9 * (len(workers) + 1), request)
        client.call(GET_STATUS)
        first_seconds = harness.measure_median(list_devices, 1, CACHE_EXPIRY_SECONDS)
        if len(workers) > 1_000:
            yield Sample(LARGE_LISTING + suffix, first_seconds)
            yield Sample(LARGE_MEMORY + suffix, server.get_megabytes(), "MB")
            return
        yield Sample(FIRST_LISTING + suffix, first_seconds)
        later_seconds = harness.measure_median(list_devices, 3, CACHE_EXPIRY_SECONDS)
        yield Sample(LATER_LISTING + suffix, later_seconds)
        if sends_cluster:
            handle = client.create_session(request)
            cpu_seconds = measure_cpu_per_call(server, address, LIST_DEVICES, handle, 1_000, 1)
            yield Sample(REPEAT_CPU, cpu_seconds)
            if floor:
                response = client.call(LIST_DEVICES, handle)
                yield Sample(REPEAT_CPU + FLOOR, measure_floor(floor, response, 1_000, 1))


def measure_masters(
    build: Build, masters: list[tuple[StartMaster, Path | None]]
) -> list[list[Sample]]:
    """The samples of each master, with its floor program if any. The masters take turns."""
    samples: list[list[Sample]] = [[] for _ in masters]
    harness.evict_from_page_cache(build.binary)
    for (start_master, floor), output in list(zip(masters, samples, strict=True)) * 5:
        output += measure_single_server(start_master, floor)
    for task_count in [1_000, 10_000]:
        with build.start_workers(task_count - 1) as workers:
            for (start_master, floor), output in list(zip(masters, samples, strict=True)) * 3:
                output += measure_listings(start_master, floor, workers, sends_cluster=True)
                output += measure_listings(start_master, floor, workers, sends_cluster=False)
    return samples


def draw_chart(ratios: list[float]) -> None:
    import matplotlib.pyplot as pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "devd"})
    figure, axes = pyplot.subplots(figsize=(9, 3.6), layout="constrained")
    names, targets = list(TARGET_RATIOS), list(TARGET_RATIOS.values())
    bars = axes.barh(names, ratios, color="#2f7d4f", height=0.6, label="measured")
    axes.bar_label(bars, [f"{format_number(ratio)}×" for ratio in ratios], padding=8)
    axes.scatter(targets, names, marker="|", s=300, color="black", label="target", zorder=3)
    axes.set(xscale="log", xlim=(1, 3 * max(ratios)), xlabel="TensorFlow's cost ÷ devd's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig("docs/speed.svg", metadata={"Date": None})


def print_results(build: Build) -> None:
    floor = Path(build.binary).with_name("devd-floor")
    samples = measure_masters(build, [(start_tensorflow_master, None), (build.start_master, floor)])
    tensorflow, devd = map(compute_medians, samples)
    ratios = {name: tensorflow[name].value / devd[name].value for name in tensorflow}

    def format_cells(name: str) -> list[str]:
        return [str(tensorflow[name]), str(devd[name]), f"{format_number(ratios[name])}×"]

    print_table(
        ["Measure", "TensorFlow", "devd", "Ratio", "Target", "Floor"],
        *(
            [name, *format_cells(name), f"{target}×", str(devd.get(name + FLOOR, ""))]
            for name, target in TARGET_RATIOS.items()
        ),
    )
    print()
    names = [FIRST_LISTING, LATER_LISTING, LARGE_LISTING, LARGE_MEMORY]
    print_table(
        ["With the master's own cluster", "TensorFlow", "devd", "Ratio"],
        *([name, *format_cells(name + OWN_CLUSTER)] for name in names),
    )
    draw_chart([ratios[name] for name in TARGET_RATIOS])
