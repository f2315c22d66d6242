//! The rules of `devd check`, evaluated on saved listings.

use serde_json::{Value, json};

use crate::harness::{CommandOutput, TestDirectory, assert_contains, collect_field, run_devd};

fn create_gpu(task: usize, index: usize) -> Value {
    json!({"name": format!("/gpu:{index}"), "model": "H100", "memory_bytes": 80u64 << 30, "uuid": format!("GPU-{task}-{index}"),
        "pci": format!("0000:1{index}:00.0"), "attributes": {"driver_version": "580.65"}})
}

/// Creates identical workers with eight GPUs and two RDMA ports each, and a ps with neither.
fn create_cluster(worker_count: usize) -> Vec<Value> {
    let cpu =
        json!({"name": "/cpu:0", "memory_bytes": 1u64 << 40, "attributes": {"logical_cpus": 96}});
    let create_worker = |task| {
        let devices: Vec<Value> =
            (0..8).map(|index| create_gpu(task, index)).chain([cpu.clone()]).collect();
        let rdma = ["mlx5_0", "mlx5_1"]
            .map(|device| json!({"device": device, "port": 1, "state": "active"}));
        json!({"name": format!("/job:worker/task:{task}"), "address": format!("gpu{task:02}:2222"), "host": format!("gpu{task:02}"), "devices": devices, "rdma": rdma})
    };
    (0..worker_count)
        .map(create_worker)
        .chain([json!({"name": "/job:ps/task:0", "devices": [{"name": "/cpu:0"}]})])
        .collect()
}

/// Runs devd with `tasks` as `--inventory`. `BASELINE` in `arguments` is a listing of four workers.
fn run_on_tasks(tasks: &[Value], arguments: &str) -> CommandOutput {
    let directory = TestDirectory::new();
    directory
        .write_file("listing.json", json!({"tasks": tasks}).to_string())
        .write_file("baseline.json", json!({"tasks": create_cluster(4)}).to_string());
    run_devd(&format!(
        "{} --inventory {directory}/listing.json",
        arguments.replace("BASELINE", &format!("{directory}/baseline.json"))
    ))
}

/// A report's entries, each formatted as `kind tasks: detail`.
#[derive(Debug, Default, PartialEq)]
struct ReportLines {
    findings: Vec<String>,
    warnings: Vec<String>,
}

fn run_check(tasks: &[Value], flags: &str) -> ReportLines {
    let output = run_on_tasks(tasks, &format!("check -o json {flags}"));
    let report = output.parse_json(i32::from(output.stdout.contains("\"ok\": false")));
    let format_finding = |finding: &Value| {
        let tasks = finding["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task.as_str().unwrap().rsplit(':').next().unwrap());
        format!(
            "{} {}: {}",
            finding["kind"].as_str().unwrap(),
            tasks.collect::<Vec<_>>().join(","),
            finding["detail"].as_str().unwrap()
        )
    };
    let format_list =
        |name: &str| report[name].as_array().unwrap().iter().map(format_finding).collect();
    ReportLines { findings: format_list("findings"), warnings: format_list("warnings") }
}

/// Removes the GPUs outside `retained`. With a `cause`, they are listed as hidden.
fn remove_gpus(task: &mut Value, retained: std::ops::Range<usize>, cause: Option<&str>) {
    let devices = task["devices"].as_array_mut().unwrap();
    let removed: Vec<Value> = (0..8)
        .rev()
        .filter(|index| !retained.contains(index))
        .map(|index| devices.remove(index))
        .collect();
    let hidden = removed.iter().filter_map(|device| {
        Some(json!({"type": "GPU", "pci": device["pci"], "reason": "a reason", "cause": cause?}))
    });
    task["hidden"] = hidden.collect();
}

#[test]
fn deliberate_differences_are_at_most_warnings() {
    let mut tasks = create_cluster(5);
    assert_eq!(run_check(&tasks, ""), ReportLines::default());
    remove_gpus(&mut tasks[1], 0..1, Some("masked"));
    remove_gpus(&mut tasks[2], 0..0, Some("inaccessible"));
    tasks[3]["devices"][8] =
        json!({"name": "/cpu:0", "memory_bytes": 1u64 << 39, "attributes": {"logical_cpus": 48}});
    tasks[4]["devices"][0]["memory_bytes"] = json!(77u64 << 30);
    let ReportLines { findings, warnings } = run_check(&tasks, "");
    assert_eq!(findings, [""; 0]);
    assert_contains(
        warnings.join("\n"),
        &["1: 1 visible accelerator,", "2: 0 visible", "3: 48 usable CPUs", "3: 512 GiB of RAM"],
    );

    let mut containers = create_cluster(3);
    remove_gpus(&mut containers[0], 0..0, Some("inaccessible"));
    (1..3).for_each(|task| remove_gpus(&mut containers[task], 0..0, None));
    assert_eq!(
        run_check(&containers, ""),
        ReportLines::default(),
        "plain containers, one of them on a GPU host"
    );
}

#[test]
fn each_kind_of_outlier_is_reported() {
    let mut tasks = create_cluster(8);
    remove_gpus(&mut tasks[1], 0..7, None);
    tasks[2]["devices"][3]["model"] = json!("A100");
    tasks[3]["devices"][0]["memory_bytes"] = json!(40u64 << 30);
    (0..8).for_each(|index| {
        tasks[4]["devices"][index]["attributes"]["driver_version"] = json!("535.1")
    });
    tasks[5]["rdma"][1]["state"] = json!("down");
    let expected = [
        "outlier 1: 7 accelerators, where 7 other tasks have 8 accelerators",
        "outlier 2: model A100, H100, where 7 other tasks have model H100",
        "outlier 3: 40 GiB of accelerator memory, where 7 other tasks have 80 GiB of accelerator memory",
        "outlier 4: driver 535.1, where 7 other tasks have driver 580.65",
        "outlier 5: 1 active RDMA port, where 7 other tasks have 2; not active: mlx5_1/1",
    ];
    assert_eq!(run_check(&tasks, "").findings, expected);
    assert_eq!(run_check(&tasks, "--ignore outlier").findings, [""; 0]);
    assert_eq!(run_check(&tasks, "--filter /task:0 --filter /task:7").findings, [""; 0]);
    assert_eq!(run_check(&tasks[..2], "").findings.len(), 2, "both groups of a tie");
}

#[test]
fn a_card_without_a_driver_and_a_failed_gpu_are_unhealthy() {
    let mut tasks = create_cluster(4);
    remove_gpus(&mut tasks[1], 0..7, Some("fault"));
    tasks[1]["problems"] = json!(["nvidia: GPU at 0000:17:00.0: no driver is bound"]);
    tasks[2]["devices"][5]["health"] = json!("failed");
    let findings = run_check(&tasks, "--expect GPU=8 --filter /job:worker").findings.join("\n");
    assert_contains(
        findings,
        &[
            "unhealthy 1: nvidia: GPU at 0000:17:00.0",
            "unhealthy 2: GPU:5 at 0000:15:00.0 is failed",
            "outlier 1: 7",
            "expectation 2: 7 usable GPUs, not 8",
        ],
    );
}

#[test]
fn tasks_share_a_gpu_only_if_they_cannot_each_have_one() {
    let check_visible_gpus = |sets: &[&[&str]]| {
        let create_device = |(index, uuid): (usize, &&str)| {
            let (uuid, partition) = uuid.split_once('.').unwrap_or((uuid, "0"));
            json!({"name": format!("/gpu:{index}"), "uuid": uuid, "pci": "0000:18:00.0", "attributes": {"partition": partition}})
        };
        let create_task = |(index, set): (usize, &&[&str])| json!({"name": format!("worker/{index}"), "devices": set.iter().enumerate().map(create_device).collect::<Vec<_>>()});
        run_check(&sets.iter().enumerate().map(create_task).collect::<Vec<_>>(), "")
            .findings
            .concat()
    };
    assert_eq!(check_visible_gpus(&[&["a"], &["b"]]), "", "equal bus ids on different hosts");
    assert_eq!(check_visible_gpus(&[&["a.0"], &["a.1"]]), "", "partitions of one card");
    assert_eq!(check_visible_gpus(&[&["a", "b"], &["b", "c"], &["a"]]), "", "an assignment exists");
    assert_eq!(
        check_visible_gpus(&[&["a"], &["b"], &["a"]]),
        "shared_device 0,2: 2 tasks see only 1 GPU between them: a"
    );
    assert_contains(
        check_visible_gpus(&[&["a", "b"], &["c"], &["a", "b"], &["b"]]),
        &["shared_device 0,2,3:"],
    );
}

#[test]
fn expectations_and_a_baseline_detect_a_device_missing_from_every_node() {
    let mut tasks = create_cluster(3);
    (0..3).for_each(|task| remove_gpus(&mut tasks[task], 0..7, None));
    assert_eq!(run_check(&tasks, "").findings, [""; 0]);
    let expected = [
        "baseline 0,1,2: 7 usable GPUs; the baseline has 8",
        "baseline 3: in the baseline, but not in the cluster",
    ];
    assert_eq!(run_check(&tasks, "--baseline BASELINE").findings, expected);
    assert_eq!(
        run_check(&create_cluster(4), "--baseline BASELINE --expect-tasks 5").findings,
        [""; 0]
    );
    assert_eq!(
        run_check(&tasks, "--expect-tasks 5").findings,
        ["expectation : the cluster has 4 tasks, not 5"]
    );
    assert_contains(
        &run_check(&tasks, "--require 'device.model == \"H100\"'").findings[0],
        &["expectation 0: no usable device matches"],
    );
    assert_contains(&run_check(&tasks, "--filter /job:wroker").findings[0], &["matches no task"]);
}

#[test]
fn the_report_and_the_table_group_tasks_and_the_report_ends_with_excluded_hosts() {
    let mut tasks = create_cluster(64);
    for task in [3, 4, 5, 11] {
        let address = format!("gpu{task:02}:2222");
        tasks[task] = json!({"name": format!("worker/{task}"), "address": address, "state": "refused", "detail": format!("nothing is listening on {address}")});
    }
    remove_gpus(&mut tasks[40], 0..7, None);
    let report = run_on_tasks(&tasks, "check").assert_exit_code(1).stdout.clone();
    assert_contains(
        &report,
        &[
            "worker/3-5,11 on gpu[03-05,11]",
            "refused: nothing is listening on port 2222",
            "try: start the task",
            "worker/40 on gpu40",
        ],
    );
    assert!(
        report.ends_with("--exclude=gpu[03-05,11,40]\n") && report.lines().count() < 12,
        "{report}"
    );

    let table = run_on_tasks(&tasks, "list").assert_exit_code(1).stdout.clone();
    let rows: Vec<&str> = table.lines().map_while(|row| row.split_whitespace().next()).collect();
    assert_eq!(
        rows,
        ["TASKS", "ps/0", "worker/0-2,6-10,12-39,41-63", "worker/40", "worker/3-5,11"]
    );
    assert_contains(&table, &["8 × H100 80 GiB", "7 × H100 80 GiB"]);
    assert_eq!(
        collect_field(&run_on_tasks(&tasks, "check -o json").parse_json(1)["findings"], "kind"),
        json!(["missing", "outlier"])
    );
}
