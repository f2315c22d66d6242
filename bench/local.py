"""One machine: listing it, starting Python, and selectors."""

import json
import os
import random
import sys
import tarfile
from functools import partial
from pathlib import Path

import harness
from harness import TEMPORARY_DIRECTORY, Build, measure_median, measure_seconds, run_command
from report import Sample, Samples, print_samples

SELECTORS = [
    'device.type == "GPU" && device.memory_free_bytes > 70 * GiB',
    'device.name.endsWith(":3") && device.model.contains("H1")',
    'device.name.matches("task:1.*:[0-3]$")',
]
TENSORFLOW_LISTING = "from tensorflow.python.client import device_lib as d; d.list_local_devices()"


def measure_recordings(build: Build) -> Samples:
    durations = []
    for archive in Path(os.environ.get("DEVD_RECORDINGS", TEMPORARY_DIRECTORY)).glob("*.tar.gz"):
        root = TEMPORARY_DIRECTORY / "recordings" / archive.name
        if not root.exists():
            with tarfile.open(archive) as files:
                files.extractall(root, filter="tar")
        list_devices = partial(run_command, build.binary, "list", "--root", str(root))
        durations.append(measure_median(list_devices, 21))
    if durations:
        yield Sample("`devd list` on the slowest recorded machine", max(durations))


def measure_selectors(build: Build) -> Samples:
    """No two devices have the same free memory, so that no result can be reused."""
    generator = random.Random(1)

    def create_device(index: int) -> dict[str, object]:
        free_bytes = generator.randrange(80 << 30)
        return {"name": f"/gpu:{index}", "model": "H100", "memory_free_bytes": free_bytes}

    tasks = [
        {"name": f"worker/{index}", "devices": list(map(create_device, range(9)))}
        for index in range(10_000)
    ]
    listing_file = harness.write_temporary_file(json.dumps({"tasks": tasks}).encode())
    results = harness.measure_python_api(build, "selectors", listing_file, *SELECTORS)
    for selector, seconds in results.items():
        yield Sample(f"`{selector}` over 90,000 devices", seconds)


def measure(build: Build) -> Samples:
    commands = {
        "`devd list` on this machine": [build.binary, "list"],
        "Starting Python and listing local devices": [
            *(build.python, "-c", "import devd; devd.list_local_devices()")
        ],
    }
    for name, command in list(commands.items()) * 51:
        yield Sample(name, measure_seconds(partial(run_command, *command)))
    yield from measure_recordings(build)
    yield from measure_selectors(build)


def print_results(build: Build) -> None:
    seconds = measure_median(partial(run_command, sys.executable, "-c", TENSORFLOW_LISTING), 3)
    print_samples([*measure(build), Sample("Starting Python and listing with TensorFlow", seconds)])
