"""Helpers shared by the Python test suites: subprocesses, addresses and polling."""

import itertools
import json
import os
import queue
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEVD = os.environ.get("DEVD", str(ROOT / "target/release/devd"))
TIMEOUT_SECONDS = 120
_port_counter = itertools.count(21000)


def allocate_address():
    """Returns HOST:PORT with a loopback IP derived from the PID and a non-ephemeral port."""
    _, a, b, c = os.getpid().to_bytes(4, "big")
    return f"127.{a + 1}.{b}.{c}:{next(_port_counter)}"


def run_command(*command, exit_code=0, **options):
    """Runs `command` and asserts that it exits with `exit_code`, unless that is None."""
    options = {"capture_output": True, "text": True, "timeout": 900, **options}
    result = subprocess.run([str(argument) for argument in command], **options)
    assert exit_code is None or result.returncode == exit_code, (
        f"{command}\n{result.stdout}\n{result.stderr}"
    )
    return result


def run_devd_json(*arguments, exit_code=0):
    return json.loads(run_command(DEVD, *arguments, "-o", "json", exit_code=exit_code).stdout)


def wait_until(condition):
    """Polls until `condition` returns a truthy value and raises no AssertionError."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            value = condition()
            assert value
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


class Process:
    """A subprocess that is killed at the end of a `with` block."""

    def __init__(self, *command, **options):
        self.child = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, text=True, **options
        )
        self.stdout_lines = queue.Queue()
        threading.Thread(
            target=lambda: [*map(self.stdout_lines.put, self.child.stdout)], daemon=True
        ).start()

    def read_line(self):
        return self.stdout_lines.get(timeout=TIMEOUT_SECONDS).strip()

    def kill(self):
        self.child.kill()
        self.child.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def start_server(*arguments):
    server = Process(DEVD, "serve", *arguments)
    server.address = server.read_line().removeprefix("listening on ")
    return server
