"""A master at each of its limits, under a memory cap."""

import resource
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import grpc
import harness
from grpc_client import (
    CREATE_SESSION,
    DEVICE_SERVICE,
    GET_STATUS,
    Client,
    encode_cluster_def,
    encode_field,
    encode_session_request,
)
from harness import Build
from report import print_table

LIST_METHOD = DEVICE_SERVICE + "ListDevices"
MEMORY_CAP_BYTES = 1 << 30

# Takes the master's address, and returns the status codes that it got.
Trial = Callable[[str], str]


def collect_statuses(method: str, requests: list[bytes], address: str) -> str:
    client = Client(address)

    def get_status(request: bytes) -> str:
        try:
            client.call(method, request)
        except grpc.RpcError as error:
            return str(error.code().name)
        return "OK"

    with ThreadPoolExecutor(min(len(requests), 64)) as pool:
        return ", ".join(sorted(set(pool.map(get_status, requests))))


def abandon_sessions(address: str) -> str:
    requests = [encode_session_request(address, f"job{index}", []) for index in range(30_000)]
    return collect_statuses(CREATE_SESSION, requests, address)


def exhaust_connections(build: Build, address: str) -> str:
    host, port = address.split(":")
    with ExitStack() as stack:
        for _ in range(8_200):
            stack.enter_context(socket.create_connection((host, int(port))))
        harness.run_command(build.binary, "health", "--target", address)
        return collect_statuses(GET_STATUS, [b""], address)


def exhaust_watchers(address: str) -> str:
    clients = [Client(address) for _ in range(2)]
    streams = [client.open_watch() for client in clients for _ in range(128)]
    for stream in streams:
        next(stream)
    return collect_statuses(DEVICE_SERVICE + "WatchDevices", [b""], address)


def exhaust_listings(build: Build, address: str) -> str:
    with socket.create_server(("127.0.0.1", 0)) as silent_listener:
        worker = f"127.0.0.1:{silent_listener.getsockname()[1]}"
        request = encode_field(1, encode_cluster_def("a", [worker]))
        clients = [Client(address) for _ in range(10)]
        calls = [
            client.channel.unary_unary(LIST_METHOD).future(request)
            for client in clients
            for _ in range(200)
        ]
        harness.run_command(build.binary, "health", "--target", address)
        return ", ".join(sorted({call.code().name for call in calls}))


def encode_refusing_cluster(task_count: int) -> bytes:
    addresses = [f"127.1.{index >> 8 & 255}.{index & 255}:1" for index in range(task_count)]
    return encode_field(1, encode_cluster_def("a", addresses))


def generate_trials(build: Build) -> Iterator[tuple[str, Trial]]:
    yield "30,000 abandoned sessions, all different", abandon_sessions
    listings = {
        "65,536 tasks that refuse": [encode_refusing_cluster(65_536)],
        "65,537 tasks": [encode_refusing_cluster(65_537)],
        "12 clusters of 60,000 tasks at once": list(
            map(encode_refusing_cluster, range(60_000, 60_012))
        ),
        "64 requests of 8 MiB of empty filters at once": [encode_field(2, "") * 4_190_000] * 64,
        "A request of 100 MiB": [encode_field(3, b"x" * (100 << 20))],
        "A selector of 1,025 bytes": [encode_field(3, "1" * 1_025)],
    }
    for name, requests in listings.items():
        yield name, partial(collect_statuses, LIST_METHOD, requests)
    yield "2,000 listings at once", partial(exhaust_listings, build)
    yield "257 watchers", exhaust_watchers
    yield "8,200 connections", partial(exhaust_connections, build)


def print_results(build: Build) -> None:
    rows = []
    for name, run_trial in generate_trials(build):
        with build.start_server(address := harness.allocate_address()) as server:
            resource.prlimit(server.child.pid, resource.RLIMIT_DATA, (MEMORY_CAP_BYTES,) * 2)
            statuses = run_trial(address)
            harness.run_command(build.binary, "health", "--target", address)
            rows.append([name, statuses, f"{server.get_megabytes('VmHWM'):.0f} MB"])
    print_table(["Trial", "Statuses", "Peak memory"], *rows)
