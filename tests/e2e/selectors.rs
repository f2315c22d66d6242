//! CEL selectors.

use devd::{Listing, Selector};
use serde_json::{Value, json};

use crate::harness::{Daemon, TestDirectory, assert_contains, collect_field, run_devd};

fn select_devices(source: &str) -> Result<String, String> {
    let devices = json!([
        {"name": "/cpu:0", "attributes": {"cpu_quota": 1.5}},
        {"name": "/gpu:0", "model": "H100", "memory_free_bytes": 10u64 << 30, "attributes": {"rack": "a"}},
        {"name": "/gpu:1", "model": "H100", "memory_free_bytes": 80u64 << 30},
    ]);
    let listing = Listing::from_json(
        &json!({"tasks": [{"name": "worker/3", "host": "gpu03", "devices": devices}]}).to_string(),
    )
    .unwrap();
    let selected = source
        .parse()
        .and_then(|selector: Selector| selector.select(&listing))
        .map_err(|error| error.to_string())?;
    Ok(selected.devices().map(|device| device.short_name()).collect::<Vec<_>>().join(" "))
}

#[test]
fn fields_units_and_functions_select_devices_and_unknown_never_matches() {
    let cases = [
        (r#"device.type == "GPU" && device.memory_free_bytes > 70 * GiB"#, "GPU:1"),
        ("device.memory_free_bytes < 70.5 * 1e9", "GPU:0"),
        ("!(device.memory_free_bytes > 70 * GiB)", "GPU:0"),
        (r#"device.model != "A100""#, "GPU:0 GPU:1"),
        (r#"device.type == "CPU" || device.memory_free_bytes > 1 * TiB"#, "CPU:0"),
        ("!has(device.model)", "CPU:0"),
        (r#"device.model.matches("^H[0-9]+$") && device["index"] in [1, 2]"#, "GPU:1"),
        (r#""rack" in device.attributes && device.attributes["rack"] == "a""#, "GPU:0"),
        ("device.attributes.cpu_quota > 1", "CPU:0"),
        ("device.attributes.nvlinks > 0", ""),
        ("device.attributes.chip == 0", ""),
        (
            r#"["gpu0", "x"].exists(p, task.host.startsWith(p)) && size(task.problems) == 0 && task.index == 3"#,
            "CPU:0 GPU:0 GPU:1",
        ),
    ];
    cases.iter().for_each(|(source, expected)| {
        assert_eq!(select_devices(source).as_deref(), Ok(*expected), "{source}")
    });
}

#[test]
fn an_invalid_selector_is_an_error_and_never_an_empty_result() {
    let expensive_selector =
        format!("{0}.all(a, {0}.all(b, {0}.all(c, true)))", format_args!("{:?}", [0; 20]));
    let cases = [
        ("device.memory > 1", "memory_free_bytes"),
        ("false && task.hots == 1", "host"),
        ("device.attributes.rcak == 1", "cpu_quota, rack"),
        ("device.type == GPU", "needs quotes"),
        ("device.numa_node == \"0\"", "not text"),
        ("device.type == \"gpu\"", "\"GPU\""),
        ("device.health == \"healthy\"", "ok, degraded"),
        ("device.priority > 1.5 * GiB", "1536 * MiB"),
        ("device.uuid == null", "has("),
        ("device.model.lower()", "no function"),
        ("device.type > 1", "overload"),
        ("device.priority", "true or false"),
        ("device.type = 1", "column"),
        (&"(".repeat(1_000), "nests more than"),
        (&format!("1{} > 0", "+1".repeat(500)), "nests more than"),
        (&expensive_selector, "1000"),
    ];
    cases
        .iter()
        .for_each(|(source, hint)| assert_contains(select_devices(source).unwrap_err(), &[hint]));
}

#[test]
fn a_deep_selector_is_rejected_with_the_depth_limit() {
    let nested = format!("{}true{}", "(".repeat(25), ")".repeat(25));
    assert_contains(select_devices(&nested).unwrap_err(), &["nests more than 24 levels"]);
}

#[test]
fn an_attribute_of_another_type_excludes_only_its_own_device() {
    let create_task = |index: u32, temperature: Value| {
        let devices = [json!({"name": "/gpu:0", "attributes": {"temp": temperature}})];
        json!({"name": format!("worker/{index}"), "devices": devices})
    };
    let directory = TestDirectory::new();
    let list_hot_devices = |temperatures: [Value; 2]| {
        let tasks: Vec<Value> = (0..).zip(temperatures).map(|(i, t)| create_task(i, t)).collect();
        directory.write_file("listing.json", json!({"tasks": tasks}).to_string());
        let selector = "--where 'device.attributes.temp > 80'";
        run_devd(&format!("list -o json --inventory {directory}/listing.json {selector}"))
    };
    let tasks = list_hot_devices([json!("n/a"), json!(90)]).parse_json(0)["tasks"].take();
    assert_eq!(collect_field(&tasks, "devices/0/type"), json!([null, "GPU"]));
    assert_contains(&tasks[0]["notes"], &["GPU:0", "temp is 'n/a'"]);
    assert_eq!(tasks[1]["notes"], json!([]));

    // If no device has a usable value, the selector is invalid.
    list_hot_devices([json!("85C"), json!("90C")]).assert_exit_code(2);
}

#[test]
fn the_master_applies_the_selector() {
    let server = Daemon::serve("--port 0 --simulate NPU=2");
    let output = run_devd(&format!(
        "list -o name --target {} --where 'device.simulated && device.index == 1'",
        server.address
    ));
    assert_eq!(output.assert_exit_code(0).stdout, "/job:localhost/replica:0/task:0/device:NPU:1\n");
    assert_contains(
        &run_devd(&format!("list --target {} --where 'device.attributes.typo'", server.address))
            .assert_exit_code(2)
            .stderr,
        &["replied:", "typo"],
    );
}
