//! The search for the NVML library when `--nvml` is not given.

use fake_nvml::Scenario;
use serde_json::{Value, json};

use crate::harness::{
    NvidiaHost, TestDirectory, assert_contains, collect_field, get_fake_nvml_path,
    list_physical_indices,
};

fn install_library(root: &TestDirectory, directory: &str) {
    root.create_symlink(
        &format!("{directory}/libnvidia-ml.so.1"),
        get_fake_nvml_path().to_str().unwrap(),
    );
}

fn list_task(root: &TestDirectory, expected_exit_code: i32) -> Value {
    let (scenario, loader_path) = (format!("{root}/scenario.json"), format!("{root}/loader"));
    let env =
        [(fake_nvml::SCENARIO_VARIABLE, scenario.as_str()), ("LD_LIBRARY_PATH", &loader_path)];
    root.list_task("", &env, expected_exit_code)
}

#[test]
fn library_is_found_in_gke_and_gpu_operator_directories() {
    let multiarch = format!("run/nvidia/driver/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    for directory in ["usr/local/nvidia/lib64", "run/nvidia/driver/usr/lib64", &multiarch] {
        let host = NvidiaHost::new(&Scenario::with_h100s(2));
        let causes = collect_field(&list_task(&host.root, 0)["hidden"], "cause");
        assert_eq!(causes, json!(["inaccessible", "inaccessible"]));
        install_library(&host.root, directory);
        assert_eq!(list_physical_indices(&list_task(&host.root, 0)), [0, 1], "{directory}");
    }
}

#[test]
fn unloadable_library_is_a_problem() {
    let host = NvidiaHost::new(&Scenario::with_h100s(1));
    host.root.write_file("usr/local/nvidia/lib64/libnvidia-ml.so.1", "truncated");
    assert_contains(&list_task(&host.root, 1)["problems"], &["NVML failed"]);
}

#[test]
fn wsl_container_uses_the_loader_path() {
    let host = NvidiaHost::new(&Scenario::default());
    host.set_scenario(&Scenario::with_h100s(1));
    host.root.add_pci_device("0912:00:00.0", (0x1414, 0x008e, 0x030200), "dxgkrnl");
    install_library(&host.root, "loader");
    assert_eq!(list_physical_indices(&list_task(&host.root, 0)), [0; 0]);
    host.root.write_file("dev/dxg", "");
    assert_eq!(list_physical_indices(&list_task(&host.root, 0)), [0]);

    host.set_scenario(&Scenario { init_code: 17, ..Scenario::with_h100s(1) });
    assert_contains(&list_task(&host.root, 0)["notes"], &["may not use the NVIDIA driver"]);
}
