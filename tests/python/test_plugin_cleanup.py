"""A hung plug-in does not outlive the interpreter that started it."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 60
# Forks a worker that inherits devd's descriptors and lives until stdin is closed.
INTERPRETER_SCRIPT = """
import os, signal, sys, threading, time, devd
plugin, pid_file = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)

def fork_worker():
    while not os.path.exists(pid_file):
        time.sleep(0.01)
    if os.fork() == 0:
        os.read(0, 1)
        os._exit(0)
    print("forked", flush=True)

threading.Thread(target=fork_worker, daemon=True).start()
devd.list_local_devices(plugins=[plugin])
time.sleep(120)
"""


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_plugin_and_its_child_die_with_the_interpreter(tmp_path, signal_number):
    plugin, pid_file = tmp_path / "plugin", tmp_path / "pids"
    plugin.write_text(
        f"#!/bin/sh\nsleep 120 &\necho $$ $! >{pid_file}.tmp\nmv {pid_file}.tmp {pid_file}\nwait\n"
    )
    plugin.chmod(0o755)
    command = [sys.executable, "-c", INTERPRETER_SCRIPT, plugin, pid_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as interpreter:
        assert interpreter.stdout.readline() == b"forked\n"
        pids = pid_file.read_text().split()
        interpreter.send_signal(signal_number)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while any(map(is_running, pids)):
            assert time.monotonic() < deadline, f"still running: {pids}"
            time.sleep(0.02)
