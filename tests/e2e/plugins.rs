//! Plug-ins, as files and as executables.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::harness::{
    Daemon, TestDirectory, assert_contains, build_command, collect_accelerator_field,
    collect_field, run_devd, wait_until,
};

#[test]
fn example_plugin_and_json_file_add_devices() {
    let root = TestDirectory::new();
    root.write_file(
        "a b;c.json",
        "\u{feff}{\"devices\": [{\"type\": \"NGRAPH\", \"model\": \"x\\u001b[2J\"}]}\r\n",
    );
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/plugin.sh");
    root.write_file("dev/xdma0_user", "");
    let task = root.list_task(
        &format!("--plugin '{example}' --plugin '{root}/a b;c.json'"),
        &[("DEV", &format!("{root}/dev"))],
        0,
    );
    assert_eq!(collect_accelerator_field(&task, "type"), json!(["FPGA", "NGRAPH"]));
    assert_eq!(task["devices"][2]["model"], "x\u{fffd}[2J");
}

#[test]
fn unknown_field_is_named_in_the_table() {
    let root = TestDirectory::new();
    root.write_file("p.json", r#"{"devices": [{"type": "NPU", "helth": "failed"}]}"#);
    let output = run_devd(&format!("list --root {root} --plugin {root}/p.json"));
    assert_contains(&output.assert_exit_code(0).stdout, &["1 × NPU", "unknown fields", "'helth'"]);
}

#[test]
fn plugin_failure_is_a_problem_and_affects_no_other_probe() {
    let root = TestDirectory::new();
    let scripts = [
        ("echo 'no license' >&2; exit 3", "exit status: 3: no license"),
        ("echo nonsense", "invalid JSON"),
        (r#"echo '{"devices": [{"type": "1x"}]}'"#, "not a device type"),
        ("echo '[{}]'", r#"expected {\"devices\""#),
        ("yes", "limit of 512 KiB"),
        ("sleep 600", "did not finish within 1s"),
    ];
    for (script, cause) in scripts {
        let task = root.write_script("plugin", script).list_task(
            &format!("--plugin {root}/plugin --plugin-timeout 1s --simulate GPU=1"),
            &[],
            1,
        );
        assert_contains(&task["problems"], &["plug-in", cause]);
        assert_eq!(collect_accelerator_field(&task, "type"), json!(["GPU"]));
    }
    assert_contains(
        &root.list_task("--plugin true", &[], 1)["problems"],
        &["cannot start the process"],
    );
}

#[test]
fn removing_and_restoring_a_device_renames_no_other() {
    let root = TestDirectory::new();
    let write_devices = |uuids: &[&str]| {
        let devices: Vec<_> =
            uuids.iter().map(|uuid| json!({"type": "NPU", "uuid": uuid})).collect();
        root.write_file("p.json", json!({"devices": devices}).to_string());
    };
    write_devices(&["a", "b", "c"]);
    let watch = Daemon::spawn(&mut build_command(&format!(
        "watch -o json --root {root} --plugin {root}/p.json"
    )));
    let devices = watch.wait_for_event("snapshot")["tasks"][0]["devices"].take();
    assert_eq!(collect_field(&devices, "uuid"), json!([null, "a", "b", "c"]));
    for (uuids, event_name) in
        [(&["a", "c"][..], "device_removed"), (&["a", "b", "c"], "device_added")]
    {
        write_devices(uuids);
        let event: serde_json::Value = serde_json::from_str(&watch.read_line()).unwrap();
        assert_eq!((&event["event"], &event["device"]), (&json!(event_name), &devices[2]));
    }
}

#[test]
fn command_exits_when_a_plugin_is_slower_than_the_probe_interval() {
    let root = TestDirectory::new();
    root.write_script("slow", r#"sleep 2.2; echo '{"devices": [{"type": "NPU"}]}'"#)
        .write_script("stuck", "sleep 600");
    let slow_flags = format!("--plugin {root}/slow --plugin-timeout 60s");
    assert_eq!(
        collect_accelerator_field(
            &root.list_task(&format!("{slow_flags} --timeout 60s"), &[], 0),
            "type"
        ),
        json!(["NPU"])
    );
    assert_contains(
        &run_devd(&format!("local worker=2 --once {slow_flags}")).assert_exit_code(0).stdout,
        &["1 × NPU"],
    );
    assert_contains(
        &root.list_task(&format!("--plugin {root}/stuck"), &[], 1)["problems"],
        &["plug-in"],
    );
}

#[test]
fn duplicate_uuid_gets_a_note_unless_the_partitions_differ() {
    let root = TestDirectory::new();
    let list_notes = |partitions: [u32; 2]| {
        let devices = partitions.map(|partition| {
            json!({"type": "NPU", "uuid": "same", "attributes": {"partition": partition}})
        });
        root.write_file("p.json", json!({"devices": devices}).to_string());
        let mut task = root.list_task(&format!("--plugin {root}/p.json"), &[], 0);
        assert_eq!(collect_accelerator_field(&task, "type"), json!(["NPU", "NPU"]));
        task["notes"].take()
    };
    assert_contains(list_notes([0, 0]), &["same UUID", "'same'"]);
    assert_eq!(list_notes([0, 1]), json!([]));
}

/// Creates a plug-in that hangs, with a child, an orphan, and a grandchild in another session.
/// Each of the four appends its PID to the file `pids`.
fn create_hung_plugin() -> TestDirectory {
    let root = TestDirectory::new();
    root.write_script(
        "hang",
        &format!("trap '' HUP INT TERM; echo $$ >>{root}/pids; exec sleep 120"),
    );
    let body =
        format!("{root}/hang &\n({root}/hang &)\n(setsid {root}/hang; :) &\nexec {root}/hang");
    root.write_script("plugin", &body);
    root
}

fn read_pids(root: &TestDirectory) -> Vec<String> {
    let pids = std::fs::read_to_string(root.path("pids")).unwrap_or_default();
    pids.lines().map(String::from).collect()
}

fn wait_for_exits(pids: &[String]) {
    let is_running = |pid: &String| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    };
    wait_until("the exit of every plug-in process", || {
        (!pids.iter().any(is_running)).then_some(())
    });
}

#[test]
fn timeout_kills_a_plugin_and_its_descendants() {
    let root = create_hung_plugin();
    let task = root.list_task(
        &format!("--plugin {root}/plugin --plugin-timeout 2s --timeout 60s"),
        &[],
        1,
    );
    assert_contains(&task["problems"], &["did not finish within 2s"]);
    wait_for_exits(&read_pids(&root));
    assert!(!read_pids(&root).is_empty());
}

#[test]
fn plugin_and_its_descendants_do_not_outlive_devd() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        for subcommand in ["list --timeout 100s", "serve --port 0"] {
            let root = create_hung_plugin();
            let flags = format!("--root {root} --plugin {root}/plugin --plugin-timeout 100s");
            let devd_command = build_command(&format!("{subcommand} {flags}"));
            // A background job of a script inherits an ignored SIGINT.
            let mut command = std::process::Command::new("env");
            command.args(["--default-signal=INT", "-i", "PATH=/usr/bin:/bin"]);
            command.arg(devd_command.get_program()).args(devd_command.get_args());
            let devd = Daemon::spawn(command.process_group(0));
            let pids =
                wait_until("four PIDs", || Some(read_pids(&root)).filter(|pids| pids.len() == 4));
            let pid = Pid::from_child(&devd.child);
            // A terminal sends Ctrl-C to the whole foreground process group.
            let send_signal = if signal == Signal::INT { kill_process_group } else { kill_process };
            send_signal(pid, signal).unwrap();
            wait_for_exits(&pids);
        }
    }
}
