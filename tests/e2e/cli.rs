//! Serving, listing, watching and placing from the command line.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::harness::{
    Daemon, TestDirectory, allocate_address, allocate_refusing_address, assert_contains,
    bind_silent_listener, build_command, collect_field, run_command, run_devd,
};

#[test]
fn a_worker_logs_its_list_command_and_shuts_down_with_an_open_watch() {
    let mut worker = Daemon::spawn_server(build_command("--task 1").envs([
        ("DEVD_JOB", "worker"),
        ("DEVD_TASK", "7"),
        ("DEVD_PORT", "0"),
        ("DEVD_TLS", ""),
    ]));
    let hint = worker.wait_for_log("devd list --target");
    let output = run_devd(&format!(
        "{} -o name",
        hint.split('`').nth(1).unwrap().trim_start_matches("devd")
    ));
    assert!(
        output
            .assert_exit_code(0)
            .stdout
            .starts_with("/job:worker/replica:0/task:1/device:CPU:0\n")
    );

    let watch =
        Daemon::spawn(&mut build_command(&format!("watch -o json --target {}", worker.address)));
    watch.wait_for_event("snapshot");
    assert_eq!(worker.terminate(), Some(0));
    watch.wait_for_log("the server is stopping");
    assert_contains(
        &run_devd(&format!("health --target {}", worker.address)).assert_exit_code(1).stderr,
        &["refused"],
    );
}

#[test]
fn a_refused_task_and_a_silent_task_do_not_affect_other_tasks() {
    let worker = Daemon::serve("--port 0 --simulate GPU=2");
    let ((_listener, silent), refusing) = (bind_silent_listener(), allocate_refusing_address());
    for target_flag in [String::new(), format!("--target {}", worker.address)] {
        let flags = format!(
            "--timeout 1s --cluster worker={0},{refusing},{silent},{0} {target_flag}",
            worker.address
        );
        let table = run_devd(&format!("list {flags}"));
        let expected_rows = [
            "worker/0,3",
            "2 × Simulated GPU 80 GiB",
            &format!("nothing is listening on {refusing}"),
            "but no reply within 1s",
            "partial",
        ];
        assert_contains(&table.assert_exit_code(1).stdout, &expected_rows);
        run_devd(&format!("list {flags} --filter /task:0 --filter /job:none")).assert_exit_code(0);
    }
}

#[test]
fn a_saved_listing_reads_back_unchanged() {
    let (directory, worker) = (
        TestDirectory::new(),
        Daemon::serve("--port 0 --simulate GPU=2,TPU=1 --device-count CPU=2,GPU=1"),
    );
    let saved = run_devd(&format!(
        "list -o json --cluster worker={},{}",
        worker.address,
        allocate_refusing_address()
    ));
    assert_eq!(
        collect_field(&saved.parse_json(1)["tasks"][0]["hidden"], "reason"),
        json!(["beyond the device count GPU=1"])
    );
    directory.write_file("saved.json", &saved.stdout);
    assert_eq!(
        run_devd(&format!("list -o json --inventory {directory}/saved.json"))
            .assert_exit_code(1)
            .stdout,
        saved.stdout
    );
}

#[test]
fn a_version_1_listing_is_read_without_loss() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/listing-v1.json");
    let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(run_devd(&format!("list -o json --inventory '{path}'")).parse_json(1), saved);
}

#[test]
fn invalid_usage_exits_2_with_the_cause() {
    let (_listener, bound_address) = bind_silent_listener();
    let cases = [
        ("--listen 0.0.0.0:0".to_owned(), "--tls DIR"),
        ("--listen 0.0.0.0:0".into(), "--allow CIDR"),
        ("--port 0 --http 0.0.0.0:0".into(), "--http-allow"),
        (format!("--listen {bound_address}"), "the port is in use"),
        ("--job a/b".into(), "not a job name"),
        ("--port 0 --device-count CPU=0".into(), "needs a CPU"),
        ("list --simulate GPU=1024".into(), "limit of 1024"),
        ("list --cluster {}".into(), "no tasks"),
        ("list --filter bogus".into(), "Unknown attribute: 'bogus'"),
        ("list --target 127.0.0.1:http".into(), "a port is a number"),
        ("list --timeout 0".into(), "a timeout is from 1ms"),
        ("list --target 127.0.0.1:1 --simulate GPU=1".into(), "this machine only"),
        ("local worker=1 worker=2 --once".into(), "given twice"),
        ("check --ignore typo".into(), "outlier"),
    ];
    for (arguments, expected_message) in cases {
        let output = run_devd(&arguments);
        assert_contains(&output.assert_exit_code(2).stderr, &[expected_message]);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn every_help_has_an_example() {
    let help = run_devd("").assert_exit_code(0).stdout.clone();
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = commands.filter(|name| *name != "help").collect();
    assert!(commands.len() > 10);
    commands.iter().for_each(|name| {
        assert_contains(
            &run_devd(&format!("{name} --help")).assert_exit_code(0).stdout,
            &["Example:", &format!("devd {name}")],
        )
    });
}

#[test]
fn a_closed_pipe_prints_no_error() {
    let mut child = build_command("list -o json --simulate GPU=1000")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn color_requires_a_terminal() {
    assert!(!run_devd("list").stdout.contains('\x1b'));
    assert!(run_command(build_command("list").env("CLICOLOR_FORCE", "1")).stdout.contains('\x1b'));
    assert!(
        !run_command(build_command("list").envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]))
            .stdout
            .contains('\x1b')
    );
}

#[test]
fn name_merges_left_to_right() {
    assert_eq!(
        run_devd("name /job:ps/gpu:1 /task:3 --canonical").assert_exit_code(0).stdout,
        "/job:ps/replica:0/task:3/device:GPU:1\n"
    );
    let fields = json!({"job": "my-job", "replica": null, "task": null, "device_type": null, "device_index": null});
    assert_eq!(
        run_devd("name /job:my-job -o json").parse_json(0),
        json!({"string": "/job:my-job", "fields": fields, "warnings": ["nonportable_name"]})
    );
}

#[test]
fn place_selects_relaxes_and_rejects() {
    let (directory, format_device) =
        (TestDirectory::new(), |name| format!("/job:localhost/replica:0/task:0/device:{name}"));
    directory.write_file("more.json", r#"{"devices": [{"type": "NGRAPH", "priority": 220}, {"type": "FPGA", "priority": 999, "health": "failed"}]}"#);
    let run_place = |flags: &str| {
        run_devd(&format!(
            "place --root {directory} --plugin {directory}/more.json --device-count CPU=2 {flags}"
        ))
    };
    assert_eq!(run_place("").assert_exit_code(0).stdout.trim(), format_device("NGRAPH:0"));
    assert_eq!(run_place("CPU:1").assert_exit_code(0).stdout.trim(), format_device("CPU:1"));
    assert_contains(
        &run_place("/device:FPGA:0").assert_exit_code(1).stderr,
        &["'/device:FPGA:0'", "CPU:0, CPU:1, FPGA:0 (failed), NGRAPH:0"],
    );
    let inputs = json!([{"device": format_device("CPU:0"), "decision": "no_copy"}, {"device": format_device("CPU:1"), "decision": "copy"}]);
    let relaxed = run_place(
        "/gpu:0 --soft --types CPU --input CPU:0=float32 --input CPU:1=int32 --policy silent_for_int32 -o json",
    );
    assert_eq!(
        relaxed.parse_json(0),
        json!({"device": format_device("CPU:0"), "relaxed": true, "inputs": inputs})
    );
    assert_contains(
        &run_place("CPU:0 --input CPU:1=float32 --policy explicit").assert_exit_code(1).stderr,
        &["Tensors on conflicting devices"],
    );
}

#[test]
fn a_server_finds_its_entry_and_reloads_its_cluster_file_unless_it_is_invalid() {
    let (directory, [own_address, other_address]) =
        (TestDirectory::new(), [allocate_address(), allocate_address()]);
    directory.write_file("hosts", format!("{own_address}\n"));
    let server = Daemon::serve(&format!("--cluster {directory}/hosts"));
    assert_eq!(server.address, own_address.to_string());
    let watch = Daemon::spawn(&mut build_command(&format!("watch -o json --target {own_address}")));
    watch.wait_for_event("snapshot");

    directory.write_file("hosts", format!("{own_address}\n{other_address}\n"));
    assert_eq!(watch.wait_for_event("task_added")["state"], "refused");
    assert_contains(
        &run_devd(&format!("--cluster {directory}/hosts")).assert_exit_code(2).stderr,
        &["several entries are this machine", "--task"],
    );
    let second = Daemon::serve(&format!("--cluster {directory}/hosts --task 1"));
    assert_eq!(watch.wait_for_event("task_up")["task"], "/job:worker/replica:0/task:1");
    drop(second);
    watch.wait_for_event("task_down");
    let _second = Daemon::serve(&format!("--cluster {directory}/hosts --listen {other_address}"));
    watch.wait_for_event("task_restarted");

    directory.write_file("hosts", "not a host\n");
    server.wait_for_log("keeping the last valid cluster spec");
    assert_eq!(
        collect_field(
            &run_devd(&format!("list -o json --target {own_address}")).parse_json(0)["tasks"],
            "state"
        ),
        json!(["up", "up"])
    );
}

#[test]
fn check_reports_a_duplicate_task_index_and_a_different_cluster_spec() {
    let [a, b, c, d] = [(); 4].map(|()| allocate_address());
    let cluster = format!("--cluster worker={a},{b},{c},{d}");
    let _servers = [
        format!("{cluster} --task 0"),
        format!("{cluster} --task 1"),
        format!("{cluster} --task 1 --listen {c}"),
        format!("{cluster},{} --task 3", allocate_refusing_address()),
    ]
    .map(|arguments| Daemon::serve(&format!("{arguments} --device-count GPU=0")));
    let findings =
        run_devd(&format!("check -o json --target {a}")).parse_json(1)["findings"].take();
    assert_eq!(collect_field(&findings, "kind"), json!(["identity", "cluster_mismatch"]));
    assert_eq!(
        collect_field(&findings, "tasks"),
        json!([["/job:worker/replica:0/task:2"], ["/job:worker/replica:0/task:3"]])
    );
    assert_contains(&findings[0]["detail"], &["the address of worker/2", "answers as worker/1"]);
    assert_contains(
        &run_devd(&format!("list --target {a}")).stdout,
        &["worker/2  started as another task"],
    );
    assert_contains(
        &run_devd(&format!("check --cluster worker={d},{d}")).assert_exit_code(0).stdout,
        &["counted more than once"],
    );
    let join = run_devd(&format!(
        "check --join --task 1 --wait 0s --cluster worker={a},{}",
        allocate_address()
    ));
    assert_contains(&join.assert_exit_code(1).stdout, &["a devd server", "coordinator"]);
    assert_eq!(
        run_devd(&format!("check -o json --target {}", allocate_refusing_address())).parse_json(1)
            ["ok"],
        false
    );
    // A subset of a larger cluster has different task indices, which is not a finding.
    run_devd(&format!("check --cluster worker={b},{a}")).assert_exit_code(0);
}

#[test]
fn a_server_listens_on_ipv6_loopback_or_reports_that_it_is_unavailable() {
    if let Err(error) = std::net::TcpListener::bind("[::1]:0") {
        // Unlike `eprintln!`, a direct write is not captured by the test harness.
        writeln!(std::io::stderr(), "no IPv6 loopback ({error}): testing only the error").unwrap();
        assert_contains(&run_devd("--listen [::1]:0").assert_exit_code(2).stderr, &["[::1]:0"]);
        return;
    }
    let server = Daemon::serve("--listen [::1]:0");
    assert!(server.address.starts_with("[::1]:"), "{}", server.address);
    let listing =
        run_devd(&format!("list -o json --cluster worker={}", server.address)).parse_json(0);
    assert_eq!(listing["tasks"][0]["address"], server.address);
}

#[test]
fn an_ipv6_address_requires_and_keeps_its_brackets() {
    let output = run_devd("cluster -o json --cluster worker=[fd00::5]:7000");
    assert_contains(&output.parse_json(0)["cluster"], &["[fd00::5]:7000"]);
    assert_contains(
        &run_devd("cluster --cluster worker=fd00::5:7000").assert_exit_code(2).stderr,
        &["brackets"],
    );
}

#[test]
fn json_logs_have_a_line_for_each_call_and_each_fan_out() {
    let server = Daemon::serve("--port 0 --log-level debug --log-format json");
    run_devd(&format!("list --target {}", server.address)).assert_exit_code(0);
    let parse_log_line = |substring| {
        serde_json::from_str::<serde_json::Value>(&server.wait_for_log(substring)).unwrap()
    };
    assert_eq!(parse_log_line("call ended")["span"]["method"], "devd.v1.DeviceService/ListDevices");
    assert_eq!(parse_log_line("fan-out")["fields"]["tasks"], 1);
}
