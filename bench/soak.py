"""A master under ten minutes of churn."""

import random
import time
from contextlib import ExitStack

import harness
from grpc_client import (
    CREATE_SESSION,
    DEVICE_SERVICE,
    GET_STATUS,
    Client,
    encode_field,
    encode_session_request,
    generate_load,
)
from harness import Build, Process
from report import print_table

SOAK_MINUTES = 10


def print_results(build: Build) -> None:
    """Each iteration restarts a worker, starts and kills a watcher, and makes calls of each kind."""
    generator, rows = random.Random(1), []
    churn_addresses = [harness.allocate_address() for _ in range(10)]
    with build.start_workers(189) as stable_workers, ExitStack() as stack:
        servers = {address: build.start_server(address) for address in churn_addresses}
        stack.callback(lambda: list(map(Process.stop, servers.values())))
        master, address = build.start_master(stable_workers + churn_addresses)
        stack.enter_context(master)
        client, start, restart_count = Client(address), time.monotonic(), 0
        for minute in range(1, SOAK_MINUTES + 1):
            while time.monotonic() < start + 60 * minute:
                with Process(build.binary, "watch", "--target", address) as watch:
                    watch.read_line()
                    with servers[restarted := generator.choice(churn_addresses)]:
                        response_size = len(client.call(GET_STATUS))
                        generate_load(address, GET_STATUS, b"", response_size, 2_000, "-c", "8")
                    selector = f"device.index == {generator.randrange(1_000)}"
                    client.call(DEVICE_SERVICE + "ListDevices", encode_field(3, selector))
                    servers[restarted] = build.start_server(restarted)
                    client.call(DEVICE_SERVICE + "CheckCluster")
                    workers = generator.sample(stable_workers, 20)
                    handle = client.call(
                        CREATE_SESSION, encode_session_request(address, "a", workers)
                    )
                    client.call("/tensorflow.MasterService/CloseSession", handle)
                time.sleep(0.2)
                restart_count += 1
            memory = f"{master.get_megabytes():.1f} MB"
            rows.append([str(minute), f"{restart_count:,}", memory, str(master.count_fds())])
    print_table(["Minute", "Restarts so far", "Master's memory", "File descriptors"], *rows)
