"""Tests real TensorFlow as devd's client, master and worker."""

import contextlib
import json
import os
import signal
import socket
import sys

import pytest
import tensorflow as tf
from harness import (
    DEVD,
    Process,
    allocate_address,
    run_command,
    run_devd_json,
    start_server,
    wait_until,
)

v1 = tf.compat.v1
SERVER_PROGRAM = """
import json, sys, tensorflow as tf
config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
server = tf.distribute.Server(json.loads(sys.argv[1]), job_name=sys.argv[2], task_index=0, config=config)
print("ready", flush=True)
server.join()
"""


def find_unused_address():
    """TensorFlow listens on all interfaces, so it needs a port that is free on all of them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def start_tensorflow_server(cluster, job):
    """Uses a subprocess, since TensorFlow bypasses the network for an in-process server."""
    with Process(sys.executable, "-c", SERVER_PROGRAM, json.dumps(cluster), job) as server:
        assert server.read_line() == "ready"
        yield server


@pytest.fixture(scope="module")
def tensorflow_address():
    address = find_unused_address()
    with start_tensorflow_server({"boot": [address]}, "boot"):
        yield address


@pytest.fixture(scope="module")
def devd_addresses():
    flags = ["--job", "local", "--port", "0", "--device-count", "GPU=0"]
    with start_server(*flags) as first_server, start_server(*flags) as second_server:
        yield [first_server.address, second_server.address]


def create_session(target, cluster=None, **config):
    cluster_def = cluster and tf.train.ClusterSpec(cluster).as_cluster_def()
    return v1.Session(
        f"grpc://{target}",
        graph=tf.Graph(),
        config=v1.ConfigProto(cluster_def=cluster_def, **config),
    )


def list_device_names(session):
    with session:
        devices = session.list_devices()
    assert all(device.incarnation != 0 for device in devices)
    return [device.name for device in devices]


def format_cpu_name(job, task, index=0):
    return f"/job:{job}/replica:0/task:{task}/device:CPU:{index}"


def test_local_server_lists_own_device_with_actual_memory(devd_addresses):
    assert list_device_names(create_session(devd_addresses[0])) == [format_cpu_name("local", 0)]
    [device] = run_devd_json("list", "--target", devd_addresses[0])["tasks"][0]["devices"]
    assert (
        create_session(devd_addresses[0]).list_devices()[0].memory_limit_bytes
        == device["memory_bytes"]
    )


@pytest.mark.parametrize("compression", ["", "gzip", "deflate"])
def test_propagated_cluster_renames_two_servers(devd_addresses, compression):
    device_names = list_device_names(
        create_session(
            devd_addresses[0],
            {"worker": devd_addresses},
            rpc_options={"compression_algorithm": compression},
        )
    )
    assert device_names == [format_cpu_name("worker", 0), format_cpu_name("worker", 1)]


def test_tensorflow_master_lists_devd_workers(tensorflow_address, devd_addresses):
    with start_server("--port", "0", "--simulate", "GPU=1") as gpu_server:
        device_names = list_device_names(
            create_session(
                tensorflow_address,
                {"chief": [tensorflow_address], "worker": [devd_addresses[0], gpu_server.address]},
            )
        )
    expected = [
        format_cpu_name("chief", 0),
        format_cpu_name("chief", 0, 1),
        format_cpu_name("worker", 0),
        format_cpu_name("worker", 1),
    ]
    assert sorted(device_names) == [*expected, "/job:worker/replica:0/task:1/device:GPU:0"]


def test_devd_master_lists_tensorflow_workers(tensorflow_address, devd_addresses):
    device_names = list_device_names(
        create_session(devd_addresses[0], {"worker": [devd_addresses[0], tensorflow_address]})
    )
    assert device_names == [
        format_cpu_name("worker", 0),
        format_cpu_name("worker", 1),
        format_cpu_name("worker", 1, 1),
    ]
    [task] = run_devd_json("list", "--cluster", f"worker={tensorflow_address}")["tasks"]
    assert (task["server"], task["devices"][0]["memory_bytes"]) == ("tensorflow", None)


def test_cli_lists_through_tensorflow_master_without_crashing_it(
    tensorflow_address, devd_addresses
):
    def list_through_master(*flags):
        return run_command(
            DEVD, "list", "-o", "name", "--target", tensorflow_address, *flags
        ).stdout.split()

    cluster = ["--cluster", f"worker={tensorflow_address},{devd_addresses[0]}"]
    assert list_through_master(*cluster, "--filter", "task:1") == [format_cpu_name("worker", 1)]
    assert (
        "my-job"
        in run_command(
            DEVD,
            "list",
            "--target",
            tensorflow_address,
            "--cluster",
            f"my-job={tensorflow_address}",
            exit_code=2,
        ).stderr
    )
    listing = run_devd_json(
        "list",
        "--target",
        tensorflow_address,
        "--cluster",
        f"a={tensorflow_address}",
        "--cluster",
        f"boot={devd_addresses[0]}",
        exit_code=1,
    )
    assert "startup name" in listing["tasks"][1]["detail"]
    with (
        start_server("--port", "0", "--job", "my-job") as invalid_job_server,
        pytest.raises(tf.errors.FailedPreconditionError, match="my-job"),
    ):
        list_device_names(
            create_session(
                tensorflow_address, {"worker": [tensorflow_address, invalid_job_server.address]}
            )
        )
    assert list_through_master() == [format_cpu_name("boot", 0), format_cpu_name("boot", 0, 1)]
    run_command(DEVD, "health", "--target", tensorflow_address)


def test_missing_worker_is_reported_before_deadline(devd_addresses):
    missing_address = allocate_address()
    with pytest.raises(
        tf.errors.DeadlineExceededError, match=f"task:1 .nothing is listening on {missing_address}"
    ):
        list_device_names(
            create_session(
                devd_addresses[0],
                {"worker": [devd_addresses[0], missing_address]},
                operation_timeout_in_ms=3000,
            )
        )


@pytest.mark.parametrize("megabytes", [0, 20])
def test_running_a_graph_fails_with_unimplemented(devd_addresses, megabytes):
    with create_session(devd_addresses[0]) as graph_session, graph_session.graph.as_default():
        with pytest.raises(tf.errors.UnimplementedError, match="this task is devd"):
            graph_session.run(tf.constant(b"x" * (megabytes << 20)))
    v1.Session.reset(f"grpc://{devd_addresses[0]}")


def test_tf2_connects_and_lists_with_no_errors_logged(devd_addresses):
    program = f"""
import tensorflow as tf
for _ in range(2):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({{"worker": {devd_addresses}}}))
    print(*sorted(device.name for device in tf.config.list_logical_devices()))
print(int(tf.function(lambda x: x + 1)(tf.constant(1))))
"""
    result = run_command(sys.executable, "-c", program)
    expected = f"/device:CPU:0 {format_cpu_name('worker', 0)} {format_cpu_name('worker', 1)}"
    assert result.stdout.splitlines() == [expected, expected, "2"]
    assert [
        line for line in result.stderr.splitlines() if line.startswith(("E0", "F0", "ERROR"))
    ] == []


def test_watch_polls_a_tensorflow_worker():
    address = find_unused_address()
    with start_tensorflow_server({"worker": [address]}, "worker") as worker:
        with Process(DEVD, "watch", "-o", "json", "--cluster", f"worker={address}") as watch:
            assert json.loads(watch.read_line())["complete"]
            for signal_number, event in [
                (signal.SIGSTOP, "task_down"),
                (signal.SIGCONT, "task_up"),
            ]:
                os.kill(worker.child.pid, signal_number)
                wait_until(lambda event=event: json.loads(watch.read_line())["event"] == event)


@pytest.mark.parametrize("service", ["tensorflow.MasterService", "devd.v1.DeviceService"])
def test_grpcurl_needs_only_reflection(devd_addresses, service):
    assert service in run_command("grpcurl", "-plaintext", devd_addresses[0], "list").stdout
    assert (
        format_cpu_name("local", 0)
        in run_command("grpcurl", "-plaintext", devd_addresses[0], f"{service}/ListDevices").stdout
    )
