"""Tests the compose cluster under kills, pauses, partitions, IP changes and a rolling restart."""

import contextlib
import json
import os
import subprocess
import urllib.request

import pytest
from harness import DEVD, ROOT, Process, run_command, run_devd_json, wait_until

SERVICES = ["ps0", "worker0", "worker1", "worker2"]
COMPOSE = f"{os.environ['DEVD_TOOLS']}/conda/bin/docker-compose"


class ComposeProject:
    def __init__(self, directory, name, files, services, **variables):
        # The name of a stopped container must not be looked up outside this machine.
        override = {
            "services": {
                service: {"dns": ["127.0.0.1"], "dns_search": ["."]} for service in services
            }
        }
        (directory / "override.yml").write_text(json.dumps(override))
        self.project = f"devd-test-{name}-{os.getpid()}"
        files = [
            argument
            for file in [*files, directory / "override.yml"]
            for argument in ("-f", ROOT / file)
        ]
        self.command = [COMPOSE, "-p", self.project, *files]
        self.env = {**os.environ, **variables}
        self.env.update(
            DEVD_MASTER_PORT="0", DEVD_PAGE_PORT="0", DOCKER_BUILDKIT="0", COMPOSE_BAKE="false"
        )

    def run_compose(self, *arguments, **options):
        return run_command(*self.command, *arguments, env=self.env, **options).stdout.strip()

    def get_container_name(self, service):
        return f"{self.project}-{service}-1"

    def run_devd_json(self, service, *arguments):
        result = run_command(
            "docker",
            "exec",
            self.get_container_name(service),
            "devd",
            *arguments,
            "-o",
            "json",
            exit_code=None,
        )
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    @contextlib.contextmanager
    def start_services(self, *flags):
        try:
            self.run_compose("up", "--wait", *flags)
            yield self
        finally:
            self.run_compose("down", "--timeout", "1", exit_code=None)


@pytest.fixture(scope="module", params=["plaintext", "tls"])
def cluster(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    files, flags = ["docker-compose.yml"], []
    if request.param == "tls":
        run_command(DEVD, "certs", directory)
        files, flags = [*files, "deploy/compose/tls.yml"], ["--tls", directory]
    user = str(os.getuid())
    with ComposeProject(
        directory, request.param, files, SERVICES, DEVD_CERTS=str(directory), DEVD_USER=user
    ).start_services() as cluster:
        cluster.host_flags = ["--target", cluster.run_compose("port", "worker0", "2222"), *flags]
        yield cluster


def get_task_name(service):
    return f"/job:{service[:-1]}/replica:0/task:{service[-1]}"


def wait_for_cluster_state(cluster, down_service=None, expected_states=()):
    """Waits until `list` and `check` both report `down_service` as the only missing task."""

    def has_expected_state():
        tasks = cluster.run_devd_json("worker0", "list", "--target", "localhost:2222")["tasks"]
        assert [task["name"] for task in tasks] == [get_task_name(service) for service in SERVICES]
        missing = {task["name"]: task["state"] for task in tasks if task["state"] != "up"}
        assert list(missing) == ([get_task_name(down_service)] if down_service else []), tasks
        assert all(state in expected_states for state in missing.values()), missing
        report = cluster.run_devd_json("worker0", "check", "--target", "localhost:2222")
        expected = [("missing", [get_task_name(down_service)])] if down_service else []
        assert [(finding["kind"], finding["tasks"]) for finding in report["findings"]] == expected
        return report["ok"] == (down_service is None)

    wait_until(has_expected_state)


def expect_event(watch, kind, service):
    """Reads events until `kind` occurs for `service`. Only task_down events may precede it."""
    task_name = get_task_name(service)
    while (event := json.loads(watch.read_line()))["event"] != kind or event["task"] != task_name:
        assert event["event"] == "task_down", event


def test_list_works_from_container_and_host_loopback(cluster):
    listing = run_devd_json("list", *cluster.host_flags)
    assert [len(task["devices"]) for task in listing["tasks"]] == [1, 3, 3, 3]
    assert cluster.run_devd_json("ps0", "list")["complete"]
    page_address = cluster.run_compose("port", "worker0", "8080")
    assert page_address.startswith("127.0.0.1:") and cluster.host_flags[1].startswith("127.0.0.1:")
    assert "No findings" in urllib.request.urlopen(f"http://{page_address}/").read().decode()
    assert (
        run_command("docker", "inspect", "-f", "{{.Config.User}}", os.environ["DEVD_IMAGE"]).stdout
        == "65532:65532\n"
    )
    assert "2 tasks" in cluster.run_compose(
        "exec", "-T", "ps0", "devd", "local", "worker=2", "--once"
    )


def test_each_fault_is_reported_and_recovers_automatically(cluster):
    network, container = f"{cluster.project}_default", cluster.get_container_name("worker2")
    disconnected_states = {"refused", "unresolved", "unreachable"}
    connect_command = ["network", "connect", "--alias", "worker2", network, container]
    detach_commands = [["stop", container], ["network", "disconnect", network, container]]
    readdress_commands = [
        [*connect_command[:2], "--ip", "172.28.222.200", *connect_command[2:]],
        ["start", container],
    ]
    steps = [
        ([["kill", container]], disconnected_states, [["start", container]], "task_restarted"),
        ([["pause", container]], {"silent"}, [["unpause", container]], "task_up"),
        (
            [["network", "disconnect", network, container]],
            disconnected_states,
            [connect_command],
            "task_up",
        ),
        (detach_commands, disconnected_states, readdress_commands, "task_restarted"),
    ]
    watch_command = [
        "docker",
        "exec",
        cluster.get_container_name("worker0"),
        "devd",
        "watch",
        "-o",
        "json",
    ]
    with Process(*watch_command, "--target", "localhost:2222") as watch:
        assert json.loads(watch.read_line())["complete"]
        for fault_commands, expected_states, recovery_commands, event in steps:
            [run_command("docker", *arguments) for arguments in fault_commands]
            expect_event(watch, "task_down", "worker2")
            wait_for_cluster_state(cluster, "worker2", expected_states)
            [run_command("docker", *arguments) for arguments in recovery_commands]
            expect_event(watch, event, "worker2")
            wait_for_cluster_state(cluster)


def test_watch_reports_rolling_restart_including_master(cluster):
    for service in SERVICES:
        client_container = cluster.get_container_name("worker1" if service == "ps0" else "ps0")
        with Process(
            "docker",
            "exec",
            client_container,
            "devd",
            "watch",
            "-o",
            "json",
            "--target",
            "worker0:2222",
        ) as watch:
            assert json.loads(watch.read_line())["event"] == "snapshot"
            run_command("docker", "stop", cluster.get_container_name(service))
            assert (
                run_command("docker", "wait", cluster.get_container_name(service)).stdout == "0\n"
            )
            run_command("docker", "start", cluster.get_container_name(service))
            expect_event(watch, "task_restarted", service)
            wait_for_cluster_state(cluster)


def test_join_reports_stopped_container_to_every_rank(cluster):
    def run_join(services, wait_duration):
        cluster_flags = [
            "--cluster",
            "worker=worker[0-2]",
            "--cluster",
            "ps=ps0",
            "--port-offset",
            "1",
        ]
        arguments = [
            "devd",
            "check",
            "--join",
            *cluster_flags,
            "--wait",
            wait_duration,
            "-o",
            "json",
        ]
        ranks = [
            subprocess.Popen(
                ["docker", "exec", cluster.get_container_name(service), *arguments],
                stdout=subprocess.PIPE,
            )
            for service in services
        ]
        [stdout] = filter(None, [rank.communicate()[0] for rank in ranks])
        [exit_code] = {rank.returncode for rank in ranks}
        return json.loads(stdout), exit_code

    assert run_join(SERVICES, "60s")[1] == 0
    run_command("docker", "stop", cluster.get_container_name("worker2"))
    report, exit_code = run_join(SERVICES[:3], "8s")
    assert (exit_code, [finding["tasks"] for finding in report["findings"]]) == (
        1,
        [[get_task_name("worker2")]],
    )


def test_dns_discovery_tracks_container_count(tmp_path):
    with ComposeProject(tmp_path, "dns", ["deploy/compose/dns.yml"], ["node"]).start_services(
        "--scale", "node=3"
    ) as cluster:
        for scale in [5, 2]:
            cluster.run_compose("up", "--wait", "--no-recreate", "--scale", f"node={scale}")
            check = ["check", "--target", "localhost:2222", "--expect-tasks", str(scale)]
            wait_until(lambda check=check: cluster.run_devd_json("node", *check)["ok"])


def test_gpu_override_is_valid(tmp_path):
    cluster = ComposeProject(
        tmp_path, "gpu", ["docker-compose.yml", "deploy/compose/gpu.yml"], SERVICES
    )
    worker = json.loads(cluster.run_compose("config", "--format", "json"))["services"]["worker1"]
    assert worker["environment"]["DEVD_SIMULATE"] == ""
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
