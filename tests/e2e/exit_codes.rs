//! No command exits 0 after a failure.

use devd_proto::v1::device_service_client::DeviceServiceClient;
use devd_proto::v1::{CheckClusterRequest, PlaceDeviceRequest};
use serde_json::json;
use tonic::Code;

use crate::harness::{
    Daemon, TEST_TIMEOUT, TestDirectory, allocate_refusing_address, assert_contains, build_command,
    collect_field, run_command, run_devd,
};

/// Writes `complete.json`, `partial.json` (`ps/0` is down) and `down.json` (no task is up).
fn create_listings() -> TestDirectory {
    let devices =
        json!([{"name": "/cpu:0"}, {"name": "/gpu:0"}, {"name": "/gpu:1", "health": "degraded"}]);
    let worker = json!({"name": "worker/0", "devices": devices});
    let up = json!({"name": "ps/0", "devices": [{"name": "/cpu:0"}]});
    let down = json!({"name": "ps/0", "state": "refused"});
    let directory = TestDirectory::new();
    directory
        .write_file("complete.json", json!({"tasks": [worker, up]}).to_string())
        .write_file("partial.json", json!({"tasks": [worker, down]}).to_string())
        .write_file("down.json", json!({"tasks": [down]}).to_string());
    directory
}

#[test]
fn a_closed_pipe_does_not_change_the_exit_code() {
    let directory = create_listings();
    let run_with_closed_stdout = |arguments: &str| {
        // Shutting down a socket, unlike closing a pipe, also affects copies of the descriptor
        // that a concurrent fork holds.
        let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Read).unwrap();
        run_command(build_command(arguments).stdout(std::os::fd::OwnedFd::from(writer)))
    };
    for name in ["check", "list", "topo", "watch"] {
        for format in ["table", "json"] {
            let arguments = format!("{name} -o {format} --inventory {directory}");
            run_with_closed_stdout(&format!("{arguments}/partial.json")).assert_exit_code(1);
            let output = run_with_closed_stdout(&format!("{arguments}/complete.json"));
            assert_eq!(output.assert_exit_code(0).stderr, "");
        }
    }
    for name in ["watch", "local worker=1"] {
        let arguments = format!("{name} --root {directory}");
        run_with_closed_stdout(&arguments).assert_exit_code(0);
        run_with_closed_stdout(&format!("{arguments} --plugin {directory}/absent.json"))
            .assert_exit_code(1);
    }
}

#[test]
fn watching_a_partial_saved_listing_exits_1() {
    let directory = create_listings();
    run_devd(&format!("watch --inventory {directory}/partial.json")).assert_exit_code(1);
    run_devd(&format!("watch --inventory {directory}/complete.json")).assert_exit_code(0);
}

#[test]
fn an_interrupted_watch_exits_with_the_last_state() {
    let server = Daemon::serve("--port 0 --device-count GPU=0");
    let arguments = format!("watch -o json --cluster worker={}", server.address);
    let [mut first, mut second] = [(); 2].map(|()| Daemon::spawn(&mut build_command(&arguments)));
    first.wait_for_event("snapshot");
    second.wait_for_event("snapshot");
    assert_eq!(first.terminate(), Some(0));
    drop(server);
    second.wait_for_event("task_down");
    assert_eq!(second.terminate(), Some(1));
}

#[test]
fn an_interrupted_local_cluster_exits_with_its_listing() {
    let directory = TestDirectory::new();
    for (flags, exit_code) in [(String::new(), 0), (format!("--plugin {directory}/absent.json"), 1)]
    {
        let mut local = Daemon::spawn(&mut build_command(&format!(
            "local worker=1 -o json --root {directory} {flags}"
        )));
        local.wait_for_log("target:");
        assert_eq!(local.terminate(), Some(exit_code));
    }
}

#[test]
fn ignoring_missing_tasks_requires_one_that_is_up() {
    let directory = create_listings();
    let output = run_devd(&format!("check --ignore missing --inventory {directory}/down.json"));
    assert_contains(&output.assert_exit_code(1).stdout, &["no task is up"]);
    run_devd(&format!("check --ignore missing --inventory {directory}/partial.json"))
        .assert_exit_code(0);
}

#[test]
fn each_filter_of_a_check_must_match_a_task() {
    let server = Daemon::serve("--job worker --port 0 --device-count GPU=0");
    for source in ["--target ", "--cluster worker="] {
        let arguments = format!("check -o json {source}{} --filter /task:0", server.address);
        run_devd(&format!("{arguments} --filter /job:worker")).assert_exit_code(0);
        assert_eq!(
            collect_field(
                &run_devd(&format!("{arguments} --filter /job:wroker")).parse_json(1)["findings"],
                "detail"
            ),
            json!(["the filter '/job:wroker' matches no task"])
        );
    }
}

#[test]
fn json_is_printed_when_the_target_is_down() {
    for name in ["list", "topo"] {
        let document =
            run_devd(&format!("{name} -o json --target {}", allocate_refusing_address()))
                .parse_json(1);
        assert_eq!((&document["complete"], &document["tasks"]), (&json!(false), &json!([])));
        assert_contains(&document["error"], &["refused"]);
    }
}

#[test]
fn place_verifies_its_inputs_and_its_from_task() {
    let directory = create_listings();
    let run_place = |file: &str, flags: &str| {
        run_devd(&format!("place /job:worker/gpu:0 --inventory {directory}/{file}.json {flags}"))
    };
    for (file, flags, expected) in [
        ("complete", "--input GPU:7=float32", "device:GPU:7"),
        ("complete", "--input /job:pss/task:0=float32", "/job:pss"),
        ("complete", "--from worker/9", "task:9"),
        ("partial", "--input /job:ps/task:0=float32", "refused"),
    ] {
        let output = run_place(file, flags);
        assert_contains(&output.assert_exit_code(1).stderr, &[expected]);
        assert_eq!(output.stdout, "");
    }
    // Filters and selectors narrow the candidates, not the devices that inputs may be on.
    for narrowing in ["", "--filter /job:worker/gpu:0", "--where 'device.type == \"GPU\"'"] {
        let flags =
            format!("--input CPU:0=int32 --input /job:ps/task:0=int32 --from ps/0 {narrowing}");
        run_place("complete", &flags).assert_exit_code(0);
    }
}

#[test]
fn too_many_expectations_are_rejected_before_waiting() {
    let expectations = (0..17).map(|index| format!("T{index}=1")).collect::<Vec<_>>().join(",");
    for flags in ["", "--join --task 0"] {
        let [first, second] = [(); 2].map(|()| allocate_refusing_address());
        let mut check = Daemon::spawn(&mut build_command(&format!(
            "check --cluster worker={first},{second} --wait 1h --expect {expectations} {flags}"
        )));
        check.wait_for_log("limit of 16");
        assert_eq!(check.child.wait().unwrap().code(), Some(2));
    }
}

#[tokio::test]
async fn the_grpc_service_validates_checks_and_placements() {
    let server = Daemon::serve("--job worker --port 0 --device-count GPU=0");
    let address = server.address.parse().unwrap();
    let connection = devd::Dialer::new(None).connect(&address, TEST_TIMEOUT).await.unwrap();
    let mut client = DeviceServiceClient::new(connection);

    let request = CheckClusterRequest {
        expect: (0..17).map(|index| (format!("T{index}"), 1)).collect(),
        expect_tasks: Some(2),
        wait_ms: u32::MAX,
        ..Default::default()
    };
    let result = tokio::time::timeout(TEST_TIMEOUT, client.check_cluster(request)).await.unwrap();
    assert_eq!(result.unwrap_err().code(), Code::InvalidArgument);

    for (from_task, expected) in [("worker/0", None), ("worker/9", Some(Code::NotFound))] {
        let request = PlaceDeviceRequest { from_task: from_task.into(), ..Default::default() };
        assert_eq!(client.place_device(request).await.err().map(|status| status.code()), expected);
    }
}
