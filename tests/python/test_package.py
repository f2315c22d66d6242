"""Tests of the installed package."""

import asyncio
import multiprocessing
import pickle
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import devd
import pytest
from harness import ROOT, Process, allocate_address, run_command

LOCAL_PREFIX = "/job:localhost/replica:0/task:0/device:"


def list_cpu_names(session):
    devices = session.list_devices()
    assert all(device.incarnation for device in devices)
    return [device.name for device in devices if device.device_type == "CPU"]


def test_a_session_with_no_target_lists_this_machine():
    assert list_cpu_names(devd.Session()) == [f"{LOCAL_PREFIX}CPU:0"]
    devices = devd.list_local_devices(device_count={"CPU": 2}, where='device.type == "CPU"')
    assert [(device.index, device.memory_bytes > 0) for device in devices] == [(0, True), (1, True)]


def test_a_local_server_lists_itself():
    with devd.Server.create_local_server() as server:
        assert list_cpu_names(devd.Session(server.target)) == [
            "/job:local/replica:0/task:0/device:CPU:0"
        ]
    with pytest.raises(devd.UnavailableError, match="refused"):
        devd.Session(server.target).list_devices()


def test_a_propagated_cluster_lists_places_checks_and_watches():
    first, second = (devd.Server.create_local_server({"GPU": 0}) for _ in range(2))
    worker = "/job:worker/replica:0/task:"
    with devd.Session(first.target, cluster={"worker": [first.target, second.target]}) as session:
        assert list_cpu_names(session) == [f"{worker}0/device:CPU:0", f"{worker}1/device:CPU:0"]
        placement = session.place("/job:worker/task:1/gpu:0", soft=True)
        assert (placement.device, placement.relaxed) == (f"{worker}1/device:CPU:0", True)
        report = session.check(expect={"GPU": 8})
        assert not report and [finding.kind for finding in report.findings] == ["expectation"]
        assert session.check(baseline=session.listing()).ok

        events = session.watch()
        assert next(events).listing.complete
        second.stop()
        event = next(events)
        assert (event.event, event.task) == ("task_down", f"{worker}1")
    assert list(events) == []
    with pytest.raises(devd.InvalidArgumentError, match="closed"):
        session.list_devices()


def test_a_missing_task_raises_with_the_partial_listing():
    server = devd.Server.create_local_server(simulate={"NPU": 1})
    with pytest.raises(devd.IncompleteError, match="task:1 .nothing is listening") as raised:
        devd.Session(cluster={"worker": [server.target, allocate_address()]}).list_devices()
    listing = raised.value.listing
    assert [task.state for task in listing.tasks] == ["up", "refused"]
    assert listing.devices[-1].simulated and listing.to_dict()["complete"] is False
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.listing.to_dict()) == (str(raised.value), listing.to_dict())
    assert pickle.loads(pickle.dumps(listing.missing[0])).to_dict() == listing.missing[0].to_dict()


def test_list_attributes_are_built_once_so_that_indexing_takes_constant_time():
    server = devd.Server.create_local_server(simulate={"NPU": 2})
    with devd.Session(cluster={"worker": [server.target, allocate_address()]}) as session:
        listing, report, event = session.listing(), session.check(), next(session.watch())
    placement = devd.Session().place("CPU:0", inputs=[("CPU:0", "int32")])
    getters = [
        lambda: listing.tasks,
        lambda: listing.missing,
        lambda: listing.devices,
        lambda: listing.tasks[0].devices,
        lambda: listing.tasks[0].hidden,
        lambda: listing.tasks[0].problems,
        lambda: report.findings,
        lambda: report.warnings,
        lambda: report.findings[0].tasks,
        lambda: report.findings[0].hosts,
        lambda: event.listing.devices,
        lambda: placement.inputs,
    ]
    for get_list in getters:
        assert isinstance(get_list(), list) and get_list() is get_list()


def test_reports_and_findings_can_be_pickled():
    server = devd.Server.create_local_server()
    missing_address = allocate_address()
    report = devd.Session(cluster={"worker": [server.target, missing_address]}).check()
    copy = pickle.loads(pickle.dumps(report))
    assert (bool(copy), copy.to_dict(), repr(copy)) == (False, report.to_dict(), repr(report))
    assert copy.exclude == report.exclude
    finding = pickle.loads(pickle.dumps(report.findings[0]))
    assert (finding.kind, finding.tasks) == ("missing", ["/job:worker/replica:0/task:1"])
    assert finding.hosts == [missing_address.split(":")[0]]
    assert (finding.detail, finding.remedy) == (copy.findings[0].detail, copy.findings[0].remedy)


def test_addresses_are_parsed_as_by_the_command():
    with devd.Server(listen=":0", allow=["127.0.0.1"]) as server:
        assert devd.Session(server.target).listing().complete
    host = allocate_address().split(":")[0]
    with devd.Server(listen=f"{host}:2222"):
        assert devd.Session(host).listing().complete
        assert devd.Session(cluster={"worker": [host]}).listing().complete


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: devd.Session(inventory={"tasks": []}), "a devd.Listing or the path .*, not dict"),
        (lambda: devd.Session().check(baseline=1), "a devd.Listing or the path .*, not int"),
        (lambda: devd.Session(filters=1), "a str or a sequence of str, not int"),
        (lambda: devd.Session(cluster=1), "a dict of jobs, .*, not int"),
        (lambda: devd.Session().place(1), "a str or a DeviceSpec, not int"),
    ],
)
def test_a_type_error_names_the_accepted_types(call, expected):
    with pytest.raises(TypeError, match=expected):
        call()


def test_tls_reaches_a_server_and_its_absence_is_denied(tmp_path):
    run_command(sys.executable, "-m", "devd", "certs", tmp_path)
    with devd.Server(listen="127.0.0.1:0", tls=tmp_path) as server:
        assert devd.Session(server.target, tls=tmp_path).listing().complete
        assert devd.Session(cluster=f"a={server.target}").listing().tasks[0].state == "denied"


@pytest.mark.parametrize(
    "call",
    [
        lambda: devd.DeviceSpec.from_string("/bogus:1"),
        lambda: devd.DeviceSpec(task=-1),
        lambda: devd.Session("no port"),
        lambda: devd.Session(cluster={"worker": "a:1"}),
        lambda: devd.Session(where="device.typo"),
        lambda: devd.Session(timeout=-1),
        lambda: devd.Session().check(ignore="typo"),
        lambda: devd.Session().check(wait=1e19),
        lambda: devd.Server(listen="0.0.0.0:0"),
        lambda: devd.Server(listen="2222"),
        lambda: devd.Server(allow=["10.0.0.0/33"]),
        lambda: devd.list_local_devices(device_count={"CPU": -1}),
        lambda: devd.config.set_device_policy("EXPLICIT"),
        lambda: devd.device("/task:x"),
    ],
)
def test_an_invalid_argument_is_a_value_error(call):
    with pytest.raises(devd.InvalidArgumentError) as raised:
        call()
    assert isinstance(raised.value, ValueError)


def test_names_merge_and_scopes_nest():
    merged = devd.DeviceSpec.from_string("/job:ps/gpu:1").make_merged_spec(devd.DeviceSpec(task=3))
    assert merged.to_string() == "/job:ps/task:3/device:GPU:1"
    assert pickle.loads(pickle.dumps(merged)) == merged
    with devd.device("/job:worker"), devd.device("GPU:1"):
        assert (
            devd.canonicalize(devd.current_device()) == "/job:worker/replica:0/task:0/device:GPU:1"
        )
        with devd.device(None):
            assert devd.current_device() == ""
        with pytest.raises(devd.PlacementError, match="/job:worker/device:GPU:1"):
            devd.Session().place()
    assert devd.current_device() == ""


def test_each_thread_and_asyncio_task_has_its_own_scope():
    shared = devd.device("/job:a")

    async def get_scoped_device(number):
        with shared, devd.device(f"/task:{number}"):
            await asyncio.sleep(0)
            return devd.current_device()

    async def run_both_tasks():
        return await asyncio.gather(get_scoped_device(1), get_scoped_device(2))

    assert asyncio.run(run_both_tasks()) == ["/job:a/task:1", "/job:a/task:2"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(shared.__enter__).result()
        assert (pool.submit(devd.current_device).result(), devd.current_device()) == ("/job:a", "")


def test_mutable_settings_take_effect_immediately(capfd):
    session = devd.Session(device_count={"CPU": 2})

    def place_with_input():
        return session.place("CPU:0", inputs=[("CPU:1", "float32")])

    devd.config.set_device_policy("explicit")
    with pytest.raises(devd.PlacementError, match="Tensors on conflicting devices"):
        place_with_input()
    devd.config.set_device_policy("warn")
    with pytest.warns(UserWarning, match="CPU:1"):
        place_with_input()
    devd.config.set_device_policy(None)
    assert place_with_input().inputs == [(f"{LOCAL_PREFIX}CPU:1", "copy")]

    for enabled in [True, False]:
        devd.config.set_log_device_placement(enabled)
        devd.config.set_soft_device_placement(enabled)
        if enabled:
            assert session.place("NOSUCH:0").relaxed and "NOSUCH:0" in capfd.readouterr().err


def test_startup_settings_take_effect_and_are_then_frozen():
    def run_with_setting(setting):
        program = f"""
import devd, socket
devd.config.{setting}
silent = socket.create_server(("127.0.0.1", 0))
print([d.name[-5:] for d in devd.list_local_devices(where="device.type == 'CPU'")])
devd.config.set_operation_timeout_ms(devd.config.get_operation_timeout_ms())
print(devd.Session(cluster="a=%s:%d" % silent.getsockname()).listing().tasks[0].detail)
devd.config.set_logical_cpu_count(9)
"""
        result = run_command(sys.executable, "-c", program, exit_code=1)
        assert "cannot change after" in result.stderr
        return result.stdout

    short_timeout = "devd.config.set_operation_timeout_ms(50)"
    assert re.match(
        r"\['CPU:0', 'CPU:1'\]\n.*within 50ms",
        run_with_setting(f"set_logical_cpu_count(2); {short_timeout}"),
    )
    assert run_with_setting(f"set_visible_cpus(0); {short_timeout}").startswith("[]")


def test_a_blocking_call_releases_the_gil_and_ctrl_c_ends_it():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        program = f"""
import devd, threading
threading.Timer(0.2, lambda: print("other thread ran", flush=True)).start()
try:
    devd.Session(cluster="a=127.0.0.1:{silent.getsockname()[1]}", timeout=300).listing()
except KeyboardInterrupt:
    print("interrupted")
"""
        default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with Process(sys.executable, "-c", program, preexec_fn=default_sigint) as process:
            connection, _ = silent.accept()
            assert process.read_line() == "other thread ran"
            process.child.send_signal(signal.SIGINT)
            assert process.read_line() == "interrupted"
            connection.close()


def test_a_forked_child_can_list_and_send_its_devices_back():
    parent_devices = devd.list_local_devices(simulate={"GPU": 2})
    with multiprocessing.get_context("fork").Pool(1) as pool:
        child_devices = pool.apply_async(
            devd.list_local_devices, kwds={"simulate": {"GPU": 2}}
        ).get(60)
    assert [(d.name, d.memory_bytes) for d in child_devices] == [
        (d.name, d.memory_bytes) for d in parent_devices
    ]
    assert pickle.loads(pickle.dumps(parent_devices)) == parent_devices


def test_a_forked_child_does_not_keep_a_stopped_servers_port():
    server = devd.Server.create_local_server()
    child = multiprocessing.get_context("fork").Process(target=signal.pause)
    child.start()
    try:
        server.stop()
        assert devd.Session(cluster={"a": [server.target]}).listing().tasks[0].state == "refused"
    finally:
        child.kill()


def test_the_command_is_installed_and_the_stubs_match(tmp_path):
    assert (
        "2 tasks"
        in run_command(
            Path(sys.executable).with_name("devd"), "local", "worker=2", "--once", cwd=tmp_path
        ).stdout
    )
    run_command(sys.executable, "-m", "mypy.stubtest", "devd", cwd=tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_documentation_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    run_command(sys.executable, "-c", "\n".join(examples))
