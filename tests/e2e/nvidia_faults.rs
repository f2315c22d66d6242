//! Driver errors, recovery actions and state changes, against the fake NVML library.

use fake_nvml::{Gpu, Scenario};
use serde_json::{Value, json};

use crate::harness::{
    Daemon, NvidiaHost, assert_contains, collect_accelerator_field, collect_field,
    list_physical_indices, run_command,
};

const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const TIMEOUT: u32 = 10;
const CORRUPTED_INFOROM: u32 = 14;
const UNKNOWN: u32 = 999;

fn list_with_error(function: &str, return_code: u32) -> Value {
    let mut scenario = Scenario::with_h100s(2);
    scenario.gpus[1].errors.insert(function.into(), return_code);
    let output = run_command(&mut NvidiaHost::new(&scenario).build_command("list -o json"));
    serde_json::from_str::<Value>(&output.stdout).unwrap()["tasks"][0].take()
}

fn build_mig_scenario() -> Scenario {
    let mut scenario = Scenario::with_h100s(1);
    scenario.gpus[0].mig = Some(vec![Some(Gpu { uuid: "MIG-aaaa".into(), ..Gpu::default() })]);
    scenario
}

/// Adds the procfs entry and the device node of the GPU at `index`.
fn add_device_node(host: &NvidiaHost, index: u32, excluded: &str) {
    let path = format!("proc/driver/nvidia/gpus/0000:{:02x}:00.0/information", 0x18 + index);
    host.root.write_file(&path, format!("Device Minor: \t {index}\nGPU Excluded:\t {excluded}\n"));
    host.root.write_file(&format!("dev/nvidia{index}"), "");
}

#[test]
fn driver_error_lowers_health_and_unsupported_query_does_not() {
    for (function, expected_health) in [
        ("nvmlDeviceGetMemoryInfo_v2", "failed"),
        ("nvmlDeviceGetTotalEccErrors", "failed"),
        ("nvmlDeviceGetRemappedRows", "failed"),
        ("nvmlDeviceGetRetiredPagesPendingStatus", "failed"),
        ("nvmlDeviceGetFieldValues", "failed"),
        ("nvmlDeviceGetUUID", "failed"),
        ("nvmlDeviceGetPciInfo_v3", "failed"),
        ("nvmlDeviceGetMigMode", "failed"),
        ("nvmlDeviceGetName", "degraded"),
        ("nvmlDeviceGetCudaComputeCapability", "degraded"),
        ("nvmlDeviceGetNvLinkState", "degraded"),
        ("nvmlDeviceGetNvLinkRemoteDeviceType", "degraded"),
    ] {
        for (return_code, expected_health) in [
            (UNKNOWN, expected_health),
            (TIMEOUT, expected_health),
            (NOT_SUPPORTED, "ok"),
            (NO_PERMISSION, "ok"),
        ] {
            let health =
                collect_accelerator_field(&list_with_error(function, return_code), "health");
            assert_eq!(health, json!(["ok", expected_health]), "{function}: {return_code}");
        }
    }
    let task = list_with_error("nvmlDeviceGetTotalEccErrors", CORRUPTED_INFOROM);
    assert_contains(&task["devices"][2], &["degraded", "ECC query failed", "infoROM"]);
}

#[test]
fn link_query_error_is_reported_and_never_counted_as_zero_links() {
    let task = list_with_error("nvmlDeviceGetNvLinkState", UNKNOWN);
    assert_eq!(collect_accelerator_field(&task, "attributes/nvlinks"), json!([18, null]));
    let task = list_with_error("nvmlDeviceGetP2PStatus", UNKNOWN);
    assert_contains(&task["notes"], &["topology query for 0000:18:00.0 and 0000:19:00.0"]);
    assert_eq!(list_with_error("nvmlDeviceGetP2PStatus", NOT_SUPPORTED)["notes"], json!([]));
}

#[test]
fn every_recovery_action_fails_the_gpu_with_its_own_remedy() {
    let mut scenario = Scenario::with_h100s(7);
    scenario.gpus.iter_mut().zip(0..).for_each(|(gpu, action)| gpu.recovery = action);
    let task = NvidiaHost::new(&scenario).list_task(None, 0);
    assert_eq!(task["devices"][1]["health"], "ok");
    let remedies =
        ["a reset", "reboot", "peer-to-peer", "drained and then reset", "IMEX", "action 6"];
    for (index, remedy) in remedies.into_iter().enumerate() {
        assert_contains(&task["devices"][index + 2], &[r#""health":"failed""#, remedy]);
    }
}

#[test]
fn row_remapping_is_read_from_field_values_under_mig() {
    for (remap, expected_health) in
        [((false, false), "ok"), ((true, false), "degraded"), ((false, true), "failed")]
    {
        let mut scenario = build_mig_scenario();
        scenario.gpus[0].errors.insert("nvmlDeviceGetRemappedRows".into(), NOT_SUPPORTED);
        scenario.gpus[0].remap = remap;
        let task = NvidiaHost::new(&scenario).list_task(None, 0);
        assert_eq!(collect_accelerator_field(&task, "health"), json!([expected_health]));
    }
}

#[test]
fn mig_query_errors_are_reported() {
    let mut scenario = build_mig_scenario();
    let instance = scenario.gpus[0].mig.as_mut().unwrap()[0].as_mut().unwrap();
    instance.errors.insert("nvmlDeviceGetMemoryInfo_v2".into(), UNKNOWN);
    assert_eq!(NvidiaHost::new(&scenario).list_task(None, 0)["devices"][1]["health"], "failed");

    scenario.gpus[0].errors.insert("nvmlDeviceGetMigDeviceHandleByIndex".into(), UNKNOWN);
    let task = NvidiaHost::new(&scenario).list_task(None, 1);
    assert_contains(&task["problems"], &["0000:18:00.0", "MIG query failed"]);
}

#[test]
fn accessible_card_missing_from_nvml_is_a_fault() {
    let mut scenario = Scenario::with_h100s(3);
    let host = NvidiaHost::new(&scenario);
    scenario.gpus.remove(1);
    host.set_scenario(&scenario);
    let list_causes =
        |exit_code| collect_field(&host.list_task(None, exit_code)["hidden"], "cause");

    add_device_node(&host, 1, "Yes");
    assert_eq!(list_causes(0), json!(["inaccessible"]));
    add_device_node(&host, 1, "No");
    assert_eq!(list_causes(1), json!(["fault"]));
    let report = run_command(&mut host.build_command("check"));
    assert_contains(
        &report.assert_exit_code(1).stdout,
        &["0000:19:00.0", "NVML does not report it"],
    );
    // A container that is given the other two GPUs.
    std::fs::remove_file(host.root.path("dev/nvidia1")).unwrap();
    assert_eq!(list_causes(0), json!(["inaccessible"]));
}

#[test]
fn mask_ordinals_skip_a_gpu_denied_by_the_device_cgroup() {
    let mut scenario = Scenario::with_h100s(2);
    scenario.gpus[0].errors.insert("nvmlDeviceGetHandleByIndex_v2".into(), NO_PERMISSION);
    let host = NvidiaHost::new(&scenario);
    add_device_node(&host, 0, "No");
    assert_eq!(list_physical_indices(&host.list_task(Some("0"), 0)), [1]);
    for mask in ["1", "NoDevFiles"] {
        let task = host.list_task(Some(mask), 0);
        assert_eq!(list_physical_indices(&task), [0; 0]);
        assert_eq!(collect_field(&task["hidden"], "cause"), json!(["inaccessible", "masked"]));
    }
}

#[test]
fn uniform_link_count_and_ecc_errors_pass_a_check() {
    let mut scenario = Scenario::with_h100s(4);
    scenario.gpus.iter_mut().for_each(|gpu| gpu.switch_links = 12);
    scenario.gpus[2].ecc_errors = 2;
    let report =
        run_command(&mut NvidiaHost::new(&scenario).build_command("check --expect GPU=4 -o json"));
    assert_contains(&report.parse_json(0)["warnings"], &["2 uncorrected ECC errors"]);
}

#[test]
fn nvlink_loss_is_a_watch_event() {
    let mut scenario = Scenario::with_h100s(2);
    let host = NvidiaHost::new(&scenario);
    let watch = Daemon::spawn(&mut host.build_command("watch -o json"));
    watch.wait_for_event("snapshot");
    scenario.gpus[1].switch_links = 12;
    host.set_scenario(&scenario);
    // A probe that overlaps the write can see both scenarios, so wait for the final state.
    let device = std::iter::repeat_with(|| watch.wait_for_event("device_changed")["device"].take())
        .find(|device| device["attributes"]["nvlinks"] == 12)
        .unwrap();
    assert_eq!(
        (&device["pci"], &device["links"][0]["kind"]),
        (&json!("0000:19:00.0"), &json!("NV12"))
    );
}

#[test]
fn gpu_that_becomes_accessible_is_detected_by_a_running_daemon() {
    let host = NvidiaHost::new(&Scenario::with_h100s(2));
    host.set_scenario(&Scenario::with_h100s(1));
    let watch = Daemon::spawn(&mut host.build_command("watch -o json"));
    watch.wait_for_event("snapshot");
    host.set_scenario(&Scenario::with_h100s(2));
    add_device_node(&host, 1, "No");
    assert_eq!(watch.wait_for_event("device_added")["device"]["pci"], "0000:19:00.0");
}

#[test]
fn link_query_error_does_not_fall_back_to_the_pci_path() {
    for function in ["nvmlDeviceGetNvLinkState", "nvmlDeviceGetP2PStatus"] {
        for (return_code, expected_kind) in [(UNKNOWN, None), (NOT_SUPPORTED, Some("PIX"))] {
            let mut scenario = Scenario::with_h100s(2);
            scenario.gpus[1].errors.insert(function.into(), return_code);
            let host = NvidiaHost::new(&scenario);
            // As in sysfs, make each bus entry a symlink into the bridge hierarchy.
            for address in ["0000:18:00.0", "0000:19:00.0"] {
                let entry = format!("sys/bus/pci/devices/{address}");
                let target = format!("devices/pci0000:00/{address}");
                std::fs::rename(host.root.path(&entry), host.root.path(&format!("sys/{target}")))
                    .unwrap();
                host.root.create_symlink(&entry, &format!("../../../{target}"));
            }
            let task = host.list_task(None, 0);
            assert_eq!(
                task["devices"][1]["links"][0]["kind"].as_str(),
                expected_kind,
                "{function}"
            );
        }
    }
}
