//! A check uses only data that is read after it began, through every interface.

use std::time::Duration;

use devd::{Check, Discovery, Server, Session};
use devd_proto::v1::{self, device_service_client::DeviceServiceClient};
use fake_nvml::Scenario;
use serde_json::{Value, json};

use crate::harness::{
    Daemon, TEST_TIMEOUT, TestDirectory, allocate_address, assert_contains, build_command,
    collect_field, get_fake_nvml_path, run_devd, wait_until,
};

fn write_plugin(directory: &TestDirectory, device_count: usize) {
    let devices = vec![json!({"type": "NPU"}); device_count];
    directory.write_file("devices.json", json!({"devices": devices}).to_string());
}

fn create_npu_check(count: u32) -> Check {
    Check { expect: vec![("NPU".into(), count)], ..Check::default() }
}

fn serve_plugin(directory: &TestDirectory, plugin_flags: &str) -> Daemon {
    Daemon::serve(&format!("--port 0 --root {directory} --plugin {directory}/{plugin_flags}"))
}

#[test]
fn a_check_detects_a_lost_device_immediately_directly_and_through_a_master() {
    let directory = TestDirectory::new();
    write_plugin(&directory, 2);
    let (worker, master) = (serve_plugin(&directory, "devices.json"), Daemon::serve("--port 0"));
    let cluster = format!("--cluster worker={}", worker.address);
    let sources = [
        cluster.clone(),
        format!("--target {}", worker.address),
        format!("--target {} {cluster}", master.address),
        format!("--wait 10s {cluster}"),
    ];
    for source in sources {
        for (device_count, exit_code) in [(2, 0), (1, 1), (2, 0)] {
            write_plugin(&directory, device_count);
            run_devd(&format!("check --expect NPU=2 {source}")).assert_exit_code(exit_code);
        }
    }
}

#[tokio::test]
async fn a_check_detects_a_lost_device_immediately_over_grpc_and_in_a_local_session() {
    let directory = TestDirectory::new();
    write_plugin(&directory, 2);
    let worker = serve_plugin(&directory, "devices.json");
    let dialer = devd::Dialer::new(None);
    let connection = dialer.connect(&worker.address.parse().unwrap(), TEST_TIMEOUT).await.unwrap();
    let mut client = DeviceServiceClient::new(connection);
    let plugins = vec![directory.path("devices.json")];
    let root = directory.to_string().into();
    let session = Session::new().discovery(Discovery { plugins, root, ..Discovery::default() });
    for device_count in [2, 1, 2] {
        write_plugin(&directory, device_count);
        let request =
            v1::CheckClusterRequest { expect: [("NPU".into(), 2)].into(), ..Default::default() };
        let mut responses = client.check_cluster(request).await.unwrap().into_inner();
        let grpc_ok = responses.message().await.unwrap().unwrap().ok.unwrap();
        let local_ok = session.check(create_npu_check(2)).await.unwrap().ok;
        assert_eq!([grpc_ok, local_ok], [device_count == 2; 2]);
    }
}

#[tokio::test]
async fn a_check_detects_a_stopped_server_immediately() {
    let master = Server::create_local_server().await.unwrap();
    for is_direct in [true, false] {
        let worker = Server::create_local_server().await.unwrap();
        let mut session =
            Session::new().cluster(devd::Cluster::of([("worker", [worker.target()])]).unwrap());
        if !is_direct {
            session = session.target(&master.target()).unwrap();
        }
        assert!(session.check(Check::default()).await.unwrap().ok);
        worker.shutdown().await;
        assert!(!session.check(Check::default()).await.unwrap().ok);
    }
}

#[tokio::test]
async fn a_reconfigured_session_uses_its_new_settings() {
    let server = Server::create_local_server().await.unwrap();
    let session = Session::new();
    assert_eq!(session.listing().await.unwrap().tasks[0].id.job(), "localhost");
    let session = session.target(&server.target()).unwrap();
    assert_eq!(session.listing().await.unwrap().tasks[0].id.job(), "local");
}

#[test]
fn a_check_never_passes_on_data_from_before_a_probe_that_is_still_running() {
    let directory = TestDirectory::new();
    let write_scenario = |hang| {
        let scenario = Scenario { hang, ..Scenario::with_h100s(1) };
        directory.write_file("scenario.json", serde_json::to_vec(&scenario).unwrap());
    };
    write_scenario(false);
    let library = get_fake_nvml_path().display();
    let server = Daemon::spawn_server(
        build_command(&format!("--port 0 --root {directory} --nvml {library}"))
            .env(fake_nvml::SCENARIO_VARIABLE, directory.path("scenario.json")),
    );
    let run_check = |timeout| {
        run_devd(&format!("check -o json --cluster worker={} --timeout {timeout}", server.address))
    };
    run_check("60s").assert_exit_code(0);
    write_scenario(true);
    // One timeout is shorter than that after which the server counts the probe as stuck.
    for timeout in ["1500ms", "3s"] {
        let report = run_check(timeout).parse_json(1);
        assert_contains(&report["findings"], &["nvidia", "probe"]);
    }
    write_scenario(false);
    wait_until("the probe recovers", || (run_check("60s").code == 0).then_some(()));
}

/// A plug-in that logs each run, and does not finish while the file `blocked` exists.
fn write_gated_plugin(directory: &TestDirectory) {
    write_plugin(directory, 2);
    let script = format!(
        "cd {directory}; output=$(cat devices.json); echo >> runs\n\
         while [ -e blocked ]; do sleep 0.02; done; echo \"$output\""
    );
    directory.write_script("plugin.sh", &script);
}

fn count_runs(directory: &TestDirectory) -> usize {
    std::fs::read(directory.path("runs")).map_or(0, |lines| lines.len())
}

#[test]
fn a_check_waits_for_a_run_that_starts_after_it_and_listings_do_not() {
    let directory = TestDirectory::new();
    write_gated_plugin(&directory);
    let worker = serve_plugin(&directory, "plugin.sh --plugin-timeout 60s");
    let master = Daemon::serve("--port 0");
    let source = format!("--target {} --cluster worker={}", master.address, worker.address);
    let spawn_check =
        || Daemon::spawn(&mut build_command(&format!("check --expect NPU=2 {source}")));

    directory.write_file("blocked", "");
    let initial_run_count = count_runs(&directory);
    let mut first = spawn_check();
    wait_until("the plug-in runs", || (count_runs(&directory) > initial_run_count).then_some(()));
    write_plugin(&directory, 1);
    let mut second = spawn_check();
    run_devd(&format!("list {source}")).assert_exit_code(0);

    std::fs::remove_file(directory.path("blocked")).unwrap();
    let exit_codes = [&mut first, &mut second].map(|check| check.child.wait().unwrap().code());
    // The first may see either run, since both began after it.
    std::assert_matches!(exit_codes, [Some(0 | 1), Some(1)]);
}

#[tokio::test]
async fn concurrent_checks_share_probe_runs() {
    let directory = TestDirectory::new();
    write_gated_plugin(&directory);
    let worker = serve_plugin(&directory, "plugin.sh --plugin-timeout 60s");
    let session = Session::new().target(&worker.address).unwrap().timeout(TEST_TIMEOUT).unwrap();
    let checks = (0..200).map(|_| session.check(create_npu_check(2)));
    let reports = futures_util::future::try_join_all(checks).await.unwrap();
    assert!(reports.iter().all(|report| report.ok));
    assert!(count_runs(&directory) < 100, "{} runs", count_runs(&directory));
}

#[test]
fn a_plugin_gets_its_own_timeout_even_if_that_is_longer_than_the_listings() {
    let directory = TestDirectory::new();
    write_plugin(&directory, 1);
    directory.write_script("plugin.sh", &format!("sleep 0.3; cat {directory}/devices.json"));
    let flags = format!("--root {directory} --plugin {directory}/plugin.sh --plugin-timeout 60s");
    let output = run_devd(&format!("list -o json --timeout 100ms {flags}"));
    let listing: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_contains(collect_field(&listing["tasks"][0]["devices"], "type"), &["NPU"]);
}

#[test]
fn a_check_rereads_cluster_files_and_reports_an_invalid_one() {
    let directory = TestDirectory::new();
    let addresses = [allocate_address(), allocate_address()];
    let write_cluster = |job: &str| {
        let spec = json!({"worker": [addresses[0]], job: [addresses[1]]});
        directory.write_file("cluster.json", spec.to_string());
    };
    write_cluster("ps");
    let _servers = addresses.map(|address| {
        Daemon::serve(&format!("--cluster {directory}/cluster.json --listen {address}"))
    });
    let run_check = || run_devd(&format!("check -o json --target {}", addresses[0]));
    run_check().assert_exit_code(0);

    directory.write_file("cluster.json", "{\"worker\": [");
    let report = run_check().parse_json(1);
    assert_eq!(collect_field(&report["findings"], "kind"), json!(["cluster_mismatch"]));
    assert_contains(&report["findings"][0]["detail"], &["cluster.json"]);
    for job in ["chief", "ps", "evaluator"] {
        write_cluster(job);
        run_check().assert_exit_code(0);
    }
}

#[test]
fn a_second_watch_starts_with_current_probe_times() {
    let server = Daemon::serve("--port 0");
    let spawn_watch =
        || Daemon::spawn(&mut build_command(&format!("watch -o json --target {}", server.address)));
    let get_probe_time =
        |listing: Value| listing["tasks"][0]["probed_at"].as_str().unwrap().to_owned();
    let first = spawn_watch();
    let first_time = get_probe_time(first.wait_for_event("snapshot"));
    wait_until("a later probe", || {
        std::thread::sleep(Duration::from_millis(200));
        let listing = run_devd(&format!("list -o json --target {}", server.address)).parse_json(0);
        (get_probe_time(listing) > first_time).then_some(())
    });
    assert!(get_probe_time(spawn_watch().wait_for_event("snapshot")) > first_time);
}
