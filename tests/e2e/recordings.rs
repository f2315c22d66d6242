//! Recorded machines from other projects. `DEVD_RECORDINGS` is a directory of `NAME.tar.gz`
//! root filesystems, each with its expected values in `NAME.json`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{TestDirectory, collect_accelerator_field, collect_field};

#[test]
#[ignore = "needs DEVD_RECORDINGS"]
fn every_recording_matches_its_expected_values() {
    let directory = std::fs::read_dir(std::env::var("DEVD_RECORDINGS").unwrap()).unwrap();
    let recordings: Vec<_> = directory
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    assert!(!recordings.is_empty());
    for path in recordings {
        println!("{}", path.display());
        let root = TestDirectory::new();
        let tar_status = std::process::Command::new("tar")
            .arg("xzf")
            .arg(path.with_extension("tar.gz"))
            .args(["-C", &root.to_string()])
            .status();
        assert!(tar_status.unwrap().success());
        let mut expected = serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()).unwrap()
            ["expected"]
            .take();
        // These two count packages that contribute memory but no CPU. By `physical_package_id`,
        // their usable CPUs are in packages 0, 1, 2, 3, 6 and 7, and all in package 0.
        for (name, packages) in [("x86-cgroup1-cpuset.json", 6), ("x86-cgroup2-cpuset.json", 1)] {
            if path.ends_with(name) {
                expected["packages"] = json!(packages);
            }
        }
        let task = root.list_task("", &[], 0);
        assert_cpu(&task["devices"][0], &expected);
        assert_gpus(&task, &expected["accelerators"]);
        assert_rdma_ports(&task["rdma"], &expected["rdma"]);
    }
}

/// An `expected` of `null` was not recorded, and matches any value.
#[track_caller]
fn assert_recorded_value(actual: &Value, expected: &Value) {
    assert!(expected.is_null() || actual == expected, "got {actual}, expected {expected}");
}

fn assert_cpu(cpu: &Value, expected: &Value) {
    let key_pairs = [
        ("online_cpus", "logical_cpus_online"),
        ("logical_cpus", "logical_cpus_usable"),
        ("cpu_list", "usable_cpu_list"),
        ("packages", "packages"),
        ("cores", "cores"),
    ];
    key_pairs.iter().for_each(|(attribute, recorded_key)| {
        assert_recorded_value(&cpu["attributes"][attribute], &expected[recorded_key])
    });
    assert_recorded_value(&cpu["model"], &expected["cpu_model"]);
    if expected["arm_cpu_ids"].is_array() {
        assert!(
            ["Cortex-X925", "Cortex-A725"]
                .iter()
                .all(|core| cpu["model"].as_str().unwrap().contains(core))
        );
    }
    assert_eq!(cpu["attributes"]["cpu_quota"], expected["cgroup"]["cpu_quota_cores"]);

    let iter_nodes = || expected["numa_nodes"].as_array().into_iter().flatten();
    let parse_cpus = |list: &Value| {
        devd_probe::cgroup::parse_cpu_list(list.as_str().unwrap_or_default()).unwrap_or_default()
    };
    let usable: BTreeSet<u32> = parse_cpus(&cpu["attributes"]["cpu_list"]);
    let usable_node_count =
        iter_nodes().filter(|node| !parse_cpus(&node["cpulist"]).is_disjoint(&usable)).count();
    assert_eq!(
        cpu["attributes"]["numa_nodes"],
        json!((usable_node_count > 0).then_some(usable_node_count))
    );
    let gpu_memory_bytes: u64 = iter_nodes()
        .filter(|node| node["cpulist"] == "")
        .map(|node| node["mem_total_bytes"].as_u64().unwrap())
        .sum();
    let host_memory_bytes =
        expected["mem_total_bytes"].as_u64().map(|total| total - gpu_memory_bytes);
    assert_eq!(
        cpu["memory_bytes"],
        json!(
            host_memory_bytes
                .into_iter()
                .chain(expected["cgroup"]["memory_limit_bytes"].as_u64())
                .min()
        )
    );
}

fn assert_gpus(task: &Value, expected: &Value) {
    let expected = if expected.is_null() { &json!([]) } else { expected };
    // A recording has no NVML library, so NVIDIA cards are hidden.
    if expected[0]["vendor"] == "nvidia" {
        assert_eq!(
            (collect_field(&task["hidden"], "pci"), collect_accelerator_field(task, "pci")),
            (collect_field(expected, "pci"), json!([]))
        );
        return;
    }
    assert_eq!(task["hidden"], json!([]));
    for field in ["vendor", "pci", "uuid", "memory_bytes"] {
        assert_eq!(
            collect_accelerator_field(task, field),
            collect_field(expected, field),
            "{field}"
        );
    }
    for field in ["partition", "compute_units", "render_minor", "hive_id", "xgmi_links"] {
        assert_eq!(
            collect_accelerator_field(task, &format!("attributes/{field}")),
            collect_field(expected, field),
            "{field}"
        );
    }
    assert_eq!(
        collect_accelerator_field(task, "attributes/architecture"),
        collect_field(expected, "gfx")
    );
    assert_eq!(
        collect_accelerator_field(task, "model").to_string().replace("AMD Instinct ", ""),
        collect_field(expected, "model").to_string()
    );
}

fn assert_rdma_ports(ports: &Value, expected: &Value) {
    // An adapter with no state and no address has no port in its recording.
    let expected: Vec<&Value> = expected
        .as_array()
        .into_iter()
        .flatten()
        .filter(|port| port["state"].is_string() || port["pci"].is_string())
        .collect();
    assert_eq!(ports.as_array().unwrap().len(), expected.len());
    for (port, expected) in ports.as_array().unwrap().iter().zip(expected) {
        assert_recorded_value(&port["device"], &expected["name"]);
        ["port", "rate", "link_layer", "pci"]
            .iter()
            .for_each(|field| assert_recorded_value(&port[field], &expected[field]));
        assert_recorded_value(
            &port["state"],
            &json!(expected["state"].as_str().map(|state| state[3..].to_lowercase())),
        );
    }
}
