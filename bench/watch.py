"""What watching costs, how soon it reports a change, and whether a fan-out delays other calls."""

import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import harness
from grpc_client import CREATE_SESSION, GET_STATUS, Client, encode_field, generate_load
from harness import Build, Process, measure_seconds
from report import Sample, Samples, print_samples

MAX_WATCHERS = 256
# `WatchDevicesResponse.more`, which is encoded last.
MORE_FOLLOWS = b"\x18\x01"


def measure_cpu_share(name: str, process: Process, seconds: float = 12) -> Sample:
    initial_cpu = process.get_cpu_seconds()
    time.sleep(seconds)
    return Sample(name, (process.get_cpu_seconds() - initial_cpu) / seconds, "cores")


def wait_for_snapshot(messages: Iterator[bytes]) -> None:
    next(message for message in messages if not message.endswith(MORE_FOLLOWS))


def measure_idle_cost(build: Build) -> Samples:
    with build.start_server(harness.allocate_address()) as worker:
        time.sleep(1)
        yield measure_cpu_share("A worker that gets no request", worker, 3)
    with build.start_workers(999) as workers:
        server, address = build.start_master(workers)
        with server:
            client = Client(address)
            for watcher_count, label in [(1, "1 watcher"), (100, "100 watchers")]:
                streams = [client.open_watch() for _ in range(watcher_count)]
                for stream in streams:
                    wait_for_snapshot(stream)
                time.sleep(3)
                yield measure_cpu_share(f"A master watching 1,000 idle tasks for {label}", server)


def wait_for_event(watch: Process, event: str) -> float:
    lines = iter(watch.read_line, "")
    return measure_seconds(lambda: next(line for line in lines if f'"event":"{event}"' in line))


def measure_delays(build: Build) -> Samples:
    worker_address = harness.allocate_address()
    kill_delays, freeze_delays, arrival_delays = [], [], []
    with build.start_workers(998) as workers, ExitStack() as stack:
        worker = stack.enter_context(build.start_server(worker_address))
        server, address = build.start_master([*workers, worker_address])
        stack.enter_context(server)
        watch = Process(build.binary, "watch", "-o", "json", "--target", address)
        wait_for_event(stack.enter_context(watch), "snapshot")
        for turn in range(8):
            time.sleep(0.2 + turn * 0.4)
            worker.child.send_signal(signal.SIGSTOP)
            freeze_delays.append(wait_for_event(watch, "task_down"))
            worker.child.send_signal(signal.SIGCONT)
            wait_for_event(watch, "task_up")
            worker.child.kill()
            kill_delays.append(wait_for_event(watch, "task_down"))
            with Process(build.binary, "check", "--target", address, "--wait", "60s") as check:
                time.sleep(0.5 + turn * 0.03)
                worker = stack.enter_context(build.start_server(worker_address))
                arrival_delays.append(measure_seconds(check.read_line))
            wait_for_event(watch, "task_restarted")
    yield Sample("A killed worker shows, worst of 8", max(kill_delays))
    yield Sample("A frozen worker shows, worst of 8", max(freeze_delays))
    yield Sample("`check --wait` ends after the last arrival, worst of 8", max(arrival_delays))


def measure_latency_during_fanout(build: Build) -> Samples:
    with build.start_workers(9_999) as workers, ThreadPoolExecutor() as pool:
        server, address = build.start_master(workers)
        with server:
            response_size = len(Client(address).call(GET_STATUS))
            log_file = harness.write_temporary_file(b"")
            flags = ["--rps", "500", "-m", "100", "--log-file", log_file]
            load = pool.submit(
                generate_load, address, GET_STATUS, b"", response_size, 2_500, *flags
            )
            time.sleep(0.2)
            start = time.time()
            Client(address).call(CREATE_SESSION)
            end = time.time()
            load.result()
    lines = Path(log_file).read_text().splitlines()
    calls = [[int(column) / 1e6 for column in line.split()] for line in lines]
    latencies = sorted(latency for sent_at, _, latency in calls if start <= sent_at <= end)
    name = "GetStatus during a 10,000-task fan-out, 99th percentile"
    yield Sample(name, latencies[len(latencies) * 99 // 100])


def wait_for_message(messages: Iterator[bytes], event: bytes) -> float:
    """The time at which a message with `event` arrives."""
    next(message for message in messages if event in message)
    return time.perf_counter()


def measure_many_watchers(build: Build) -> Samples:
    """Every watcher has its own selector, and all of them start at once."""
    worker_address, kill_delays = harness.allocate_address(), []
    with build.start_workers(4_998) as workers, ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(MAX_WATCHERS))
        worker = stack.enter_context(build.start_server(worker_address))
        server, address = build.start_master([*workers, worker_address])
        stack.enter_context(server)
        clients = [Client(address) for _ in range(MAX_WATCHERS)]
        streams = [
            client.open_watch(
                encode_field(3, f"device.index != {index % 9} && task.index != {index}")
            )
            for index, client in enumerate(clients)
        ]
        list(pool.map(wait_for_snapshot, streams))
        for _ in range(5):
            arrivals = [pool.submit(wait_for_message, stream, b"task_down") for stream in streams]
            time.sleep(1)
            killed_at = time.perf_counter()
            worker.stop()
            kill_delays.append(max(arrival.result() for arrival in arrivals) - killed_at)
            worker = stack.enter_context(build.start_server(worker_address))
            list(pool.map(wait_for_message, streams, [b"task_restarted"] * len(streams)))
        label = f"{MAX_WATCHERS} watchers with different selectors on 5,000 tasks"
        yield Sample(f"{label}: the master's peak memory", server.get_megabytes("VmHWM"), "MB")
        yield Sample(f"{label}: the last sees a kill, worst of 5", max(kill_delays))


def measure(build: Build) -> Samples:
    for measure_part in [measure_idle_cost, measure_delays, measure_latency_during_fanout]:
        # A part ends before its samples are yielded, so no watch runs while another build is timed.
        yield from list(measure_part(build))


def print_results(build: Build) -> None:
    print_samples([*measure(build), *measure_many_watchers(build)])
