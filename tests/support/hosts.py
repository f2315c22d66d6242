"""Three hosts on one machine: network namespaces on a bridge, with no route out. It needs root."""

import contextlib
import os
import shlex
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import DEVD, run_command

HOST_NAMES = ["n1", "n2", "n3"]
ON_HOST = Path(__file__).with_name("on-host")
COMMAND_TIMEOUT = 300


class Hosts:
    """Runs shell commands on the hosts, in a directory that they share."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "bin").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "TEST_HOSTS": str(directory),
        }
        self.prepend_path("/usr/sbin", directory / "bin")
        self.simulate_gpus()

    def prepend_path(self, *directories):
        self.env["PATH"] = ":".join([*map(str, directories), self.env["PATH"]])

    def run_on(self, host, command, exit_code=0, **variables):
        env = self.env | {name: str(value) for name, value in variables.items()}
        options = {"cwd": self.directory, "timeout": COMMAND_TIMEOUT, "input": ""}
        return run_command(ON_HOST, host, command, exit_code=exit_code, env=env, **options)

    def run_on_each(self, command, exit_code=0, **variables):
        """Runs `command` on all hosts at once, with the host's index in NODE_RANK."""

        def run_on_host(index):
            return self.run_on(HOST_NAMES[index], command, exit_code, NODE_RANK=index, **variables)

        with ThreadPoolExecutor(len(HOST_NAMES)) as executor:
            return list(executor.map(run_on_host, range(len(HOST_NAMES))))

    def simulate_gpus(self, **counts):
        """Makes `devd` on each host see 8 GPUs, or the number in `counts`."""
        for host in HOST_NAMES:
            (self.directory / f"{host}.gpus").write_text(str(counts.get(host, 8)))
        wrapper = self.directory / "bin/devd"
        count = f'"$(<{self.directory}/"$(hostname)".gpus)"'
        binary = shlex.quote(str(Path(DEVD).resolve()))
        wrapper.write_text(f'#!/bin/bash\nexec {binary} "$@" --simulate GPU={count}\n')
        wrapper.chmod(0o755)


@contextlib.contextmanager
def create_hosts():
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="devd-")))
        directory.chmod(0o755)

        def add_namespace(name):
            namespace = f"{directory.name}-{name}"
            run_command("ip", "netns", "add", namespace)
            stack.callback(delete_namespace, namespace)
            return namespace

        def configure(namespace, *commands):
            run_command("ip", "-netns", namespace, "-batch", "-", input="\n".join(commands) + "\n")

        switch = add_namespace("switch")
        configure(switch, "link add br0 up type bridge")
        entries = ["127.0.0.1 localhost"]
        for number, host in enumerate(HOST_NAMES, 1):
            namespace, ip = add_namespace(host), f"192.0.2.{number}"
            configure(
                switch,
                f"link add {host} type veth peer name eth0 netns {namespace}",
                f"link set {host} master br0 up",
            )
            configure(
                namespace, f"address add {ip}/24 dev eth0", "link set eth0 up", "link set lo up"
            )
            entries.append(f"{ip} {host}")
        (directory / "hosts").write_text("\n".join(entries) + "\n")
        yield Hosts(directory)


def delete_namespace(namespace):
    """Also kills the processes that the tests left in it."""
    for pid in run_command("ip", "netns", "pids", namespace).stdout.split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    run_command("ip", "netns", "delete", namespace)
