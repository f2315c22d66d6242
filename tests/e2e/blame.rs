//! Which hosts `devd check` excludes, and the rules that exclude none.

use fake_nvml::Scenario;
use serde_json::{Value, json};

use crate::harness::{
    CommandOutput, NvidiaHost, TestDirectory, assert_contains, collect_accelerator_field,
    collect_field, run_command, run_devd,
};

/// Creates `worker/INDEX` on `host`, with UUIDs that depend only on the host.
fn create_task(index: usize, host: &str, gpu_count: usize) -> Value {
    let create_gpu =
        |gpu| json!({"name": format!("/gpu:{gpu}"), "uuid": format!("GPU-{host}-{gpu}")});
    json!({
        "name": format!("worker/{index}"),
        "address": format!("{host}:2222"),
        "host": host,
        "devices": (0..gpu_count).map(create_gpu).collect::<Vec<_>>(),
    })
}

fn create_down_task(index: usize, host: &str, state: &str) -> Value {
    json!({"name": format!("worker/{index}"), "address": format!("{host}:2222"), "state": state})
}

fn run_on_listing(listing: &Value, arguments: &str) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write_file("listing.json", listing.to_string());
    run_devd(&format!("{arguments} --inventory {directory}/listing.json"))
}

fn check_tasks(tasks: &[Value], flags: &str) -> CommandOutput {
    run_on_listing(&json!({"tasks": tasks}), &format!("check {flags}"))
}

fn check_against_baseline(baseline: &[Value], tasks: &[Value], flags: &str) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write_file("baseline.json", json!({"tasks": baseline}).to_string());
    check_tasks(tasks, &format!("--baseline {directory}/baseline.json {flags}"))
}

#[track_caller]
fn assert_fails_and_excludes(output: &CommandOutput, expected: Option<&str>) {
    let report = &output.assert_exit_code(1).stdout;
    let hosts = report.lines().find_map(|line| line.strip_prefix("sbatch --exclude="));
    assert_eq!(hosts, expected, "{report}");
}

#[test]
fn a_baseline_follows_hosts_when_tasks_are_renumbered() {
    let baseline = [create_task(0, "a", 2), create_task(1, "b", 2), create_task(2, "c", 2)];
    let mut tasks = [create_task(0, "b", 2), create_task(1, "c", 2)];
    let output = check_against_baseline(&baseline, &tasks, "");
    assert_fails_and_excludes(&output, None);
    assert_contains(&output.stdout, &["baseline  a\n", "in the baseline, but not in the cluster"]);

    tasks[0]["devices"][1]["uuid"] = json!("GPU-new");
    let output = check_against_baseline(&baseline, &tasks, "");
    assert_fails_and_excludes(&output, Some("b"));
    assert_contains(&output.stdout, &["device GPU-new; the baseline has GPU-b-1"]);
}

#[test]
fn an_improvement_on_the_baseline_is_a_warning() {
    let (smaller, larger) = ([create_task(0, "a", 7)], [create_task(0, "a", 8)]);
    let report = check_against_baseline(&smaller, &larger, "-o json").parse_json(0);
    assert_eq!(
        collect_field(&report["warnings"], "detail"),
        json!(["8 usable GPUs; the baseline has 7"])
    );
    assert_fails_and_excludes(&check_against_baseline(&larger, &smaller, ""), Some("a"));
}

#[test]
fn a_task_that_was_down_in_the_baseline_is_reported_as_not_compared() {
    let tasks = [create_task(0, "a", 8)];
    let output = check_against_baseline(&[create_down_task(0, "a", "refused")], &tasks, "");
    assert_contains(&output.assert_exit_code(0).stdout, &["worker/0 on a", "not compared"]);
    assert_eq!(
        check_against_baseline(&tasks, &tasks, "-o json").parse_json(0)["warnings"],
        json!([])
    );
}

#[test]
fn a_host_is_not_excluded_for_having_more() {
    let tasks = [create_task(0, "a", 8), create_task(1, "b", 4), create_task(2, "c", 4)];
    assert_fails_and_excludes(&check_tasks(&tasks, ""), None);
    assert_fails_and_excludes(&check_tasks(&tasks, "--expect GPU=4"), None);
    assert_fails_and_excludes(&check_tasks(&tasks, "--expect GPU=8"), Some("b,c"));
}

#[test]
fn a_client_that_every_host_denies_excludes_none() {
    let mut tasks = [create_down_task(0, "a", "denied"), create_down_task(1, "b", "denied")];
    assert_fails_and_excludes(&check_tasks(&tasks, ""), None);
    tasks[0] = create_task(0, "a", 1);
    assert_fails_and_excludes(&check_tasks(&tasks, ""), Some("b"));
}

#[test]
fn an_invalid_host_name_never_reaches_the_exclude_command() {
    let create_broken_task = |index, host| json!({"name": format!("worker/{index}"), "host": host, "problems": ["no driver"]});
    let tasks = [create_broken_task(0, "n1;echo $(id)"), create_broken_task(1, "n2")];
    assert_fails_and_excludes(&check_tasks(&tasks, ""), Some("n2"));
}

#[test]
fn a_lost_gpu_is_one_finding() {
    const NVML_ERROR_GPU_IS_LOST: u32 = 15;
    let mut scenario = Scenario::with_h100s(2);
    scenario.gpus[1].errors.insert("nvmlDeviceGetHandleByIndex_v2".into(), NVML_ERROR_GPU_IS_LOST);
    let host = NvidiaHost::new(&scenario);
    // With the mask, only the discovery problem reports the GPU.
    for mask in ["0,1", "0"] {
        let mut command = host.build_command("check -o json");
        let report = run_command(command.env("CUDA_VISIBLE_DEVICES", mask)).parse_json(1);
        assert_eq!(collect_field(&report["findings"], "kind"), json!(["unhealthy"]));
        assert_contains(&report["findings"][0]["detail"], &["0000:19:00.0", "lost"]);
    }
}

#[test]
fn blank_plug_in_ids_are_unknown_and_not_shared() {
    let directory = TestDirectory::new();
    let device = json!({"type": "GPU", "pci": "", "uuid": "", "health": "OK", "numa_node": "1"});
    directory.write_file("plugin.json", json!({"devices": [device, device]}).to_string());
    let flags = format!("--root {directory} --plugin {directory}/plugin.json");
    let listing = run_devd(&format!("local worker=2 --once -o json {flags}")).parse_json(0);
    assert_eq!(collect_accelerator_field(&listing["tasks"][0], "numa_node"), json!([1, 1]));
    assert_eq!(collect_accelerator_field(&listing["tasks"][0], "uuid"), json!([null, null]));
    // Equal blank UUIDs would be a `shared_device` finding.
    run_on_listing(&listing, "check").assert_exit_code(0);
}

#[test]
fn a_certificate_is_evaluated_as_of_the_probe_time() {
    let check_at = |probed_at: &str, exit_code| {
        let mut task = create_task(0, "a", 1);
        task["probed_at"] = json!(probed_at);
        task["certificate_expires_at"] = json!("2020-03-01T00:00:00Z");
        let report = check_tasks(&[task], "-o json").parse_json(exit_code);
        ["warnings", "findings"].map(|list| collect_field(&report[list], "kind"))
    };
    assert_eq!(check_at("2020-01-01T00:00:00Z", 0), [json!([]), json!([])]);
    assert_eq!(check_at("2020-02-15T00:00:00Z", 0), [json!(["certificate"]), json!([])]);
    assert_eq!(check_at("2020-03-02T00:00:00Z", 1), [json!([]), json!(["certificate"])]);
}

#[test]
fn a_broken_cluster_file_names_the_master_and_excludes_no_host() {
    let tasks = [create_task(0, "a", 1), create_task(1, "b", 1)];
    let listing = json!({"cluster_error": "hosts, line 3", "master": "worker/1", "tasks": tasks});
    let output = run_on_listing(&listing, "check");
    assert_fails_and_excludes(&output, None);
    assert_contains(&output.stdout, &["cluster_mismatch  worker/1 on b", "hosts, line 3"]);
    assert_contains(
        &run_on_listing(&listing, "list").assert_exit_code(0).stdout,
        &["problem  worker/1  the cluster spec cannot be reloaded"],
    );
    assert_eq!(
        run_on_listing(&listing, "list -o json").parse_json(0)["cluster_error"],
        "hosts, line 3"
    );
}
