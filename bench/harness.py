"""The build under test, its processes and their costs, and pools of workers."""

import itertools
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

NINE_DEVICES = ["--device-count", "GPU=8", "--simulate", "GPU=8"]
# Longer than the second for which a listing accepts a cached result.
CACHE_EXPIRY_SECONDS = 1.2
WORKERS_PER_PROCESS = 2_500

_temporary_directory = tempfile.TemporaryDirectory()
TEMPORARY_DIRECTORY = Path(_temporary_directory.name)
_ports = itertools.count(24_000)


def allocate_address() -> str:
    return f"127.0.0.1:{next(_ports)}"


def write_temporary_file(content: bytes, suffix: str = "") -> str:
    with tempfile.NamedTemporaryFile(dir=TEMPORARY_DIRECTORY, suffix=suffix, delete=False) as file:
        file.write(content)
    return file.name


def write_cluster_file(jobs: dict[str, list[str]]) -> str:
    return write_temporary_file(json.dumps(jobs).encode(), ".json")


class Process:
    """A process that is killed at the end of a `with` block."""

    def __init__(self, *command: str) -> None:
        self.started_at = time.perf_counter()
        self.child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    def read_line(self) -> str:
        assert self.child.stdout
        line: str = self.child.stdout.readline()
        assert line, f"{self.child.args!r} exited"
        return line

    def wait_until_listening(self, address: str) -> "Process":
        host, port = address.split(":")
        while self.child.poll() is None and time.perf_counter() < self.started_at + 120:
            with socket.socket() as connection:
                if connection.connect_ex((host, int(port))) == 0:
                    return self
            time.sleep(0.0002 + (time.perf_counter() - self.started_at) / 100)
        raise TimeoutError(f"{self.child.args!r} does not listen on {address}")

    def get_cpu_seconds(self) -> float:
        """The CPU time so far, from the kernel's clock for this process."""
        return time.clock_gettime((~self.child.pid << 3) | 2)

    def get_megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def count_fds(self) -> int:
        return len(os.listdir(f"/proc/{self.child.pid}/fd"))

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.child.kill()
        self.child.wait()


@dataclass(frozen=True)
class Build:
    """A devd binary, and a Python interpreter that has the package of the same commit."""

    binary: str
    python: str

    def start_server(self, address: str, *flags: str) -> Process:
        server = Process(self.binary, "--listen", address, *NINE_DEVICES, *flags)
        return server.wait_until_listening(address)

    def start_master(self, workers: list[str]) -> tuple[Process, str]:
        """A chief whose cluster file also has `workers`, and its address."""
        address = allocate_address()
        file = write_cluster_file({"chief": [address], "worker": workers})
        flags = ["--cluster", file, "--job", "chief", "--task", "0"]
        return self.start_server(address, *flags), address

    @contextmanager
    def start_workers(self, count: int, *flags: str) -> Iterator[list[str]]:
        """The addresses of `count` tasks, which run in other processes."""
        addresses: list[str] = []
        with ExitStack() as stack:
            while pool_size := min(count - len(addresses), WORKERS_PER_PROCESS):
                arguments = ["local", f"pool={pool_size}", "-o", "json", *NINE_DEVICES, *flags]
                pool = stack.enter_context(Process(self.binary, *arguments))
                lines = iter(pool.read_line, "}\n")
                addresses += [line.split('"')[3] for line in lines if '"address"' in line]
            yield addresses


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_median(action: Callable[[], object], run_count: int = 5, pause: float = 0.0) -> float:
    """The median duration of `action`, with `pause` seconds before each run."""
    durations = []
    for _ in range(run_count):
        time.sleep(pause)
        durations.append(measure_seconds(action))
    return median(durations)


def run_command(*command: str) -> None:
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def measure_peak_megabytes(*command: str) -> float:
    """Through GNU time, since a child of this process would inherit its peak."""
    output_file = write_temporary_file(b"")
    run_command("time", "--format", "%M", "--output", output_file, *command)
    return int(Path(output_file).read_text()) * 1024 / 1e6


def evict_from_page_cache(path: str) -> None:
    """A file that was just written is cached in large folios, which count as resident whole."""
    with open(path, "rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_python_api(build: Build, *arguments: str) -> dict[str, float]:
    """Runs python_api.py with the package of `build`."""
    script = str(Path(__file__).with_name("python_api.py"))
    seconds: dict[str, float] = json.loads(
        subprocess.check_output([build.python, script, *arguments])
    )
    return seconds
