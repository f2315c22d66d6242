//! A synthetic root directory with NVIDIA cards, and the fake NVML library that reports them.

use std::process::Command;

use fake_nvml::Scenario;
use serde_json::Value;

use super::directory::TestDirectory;
use super::fake_library::get_fake_nvml_path;
use super::process::{build_command, run_command};

/// The PCI vendor ID, device ID and class of an H100.
pub(crate) const NVIDIA_GPU: (u32, u32, u32) = (0x10de, 0x2330, 0x030200);

pub(crate) struct NvidiaHost {
    pub(crate) root: TestDirectory,
}

impl NvidiaHost {
    /// Creates a root directory with the cards of `scenario` on its PCI bus.
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let host = Self { root: TestDirectory::new() };
        for gpu in &scenario.gpus {
            let (domain, bus) = gpu.pci;
            host.root.add_pci_device(&format!("{domain:04x}:{bus:02x}:00.0"), NVIDIA_GPU, "nvidia");
        }
        host.root.create_symlink("nvml.so", get_fake_nvml_path().to_str().unwrap());
        host.set_scenario(scenario);
        host
    }

    pub(crate) fn set_scenario(&self, scenario: &Scenario) {
        self.root.write_file("scenario.json", serde_json::to_vec(scenario).unwrap());
    }

    pub(crate) fn build_command(&self, arguments: &str) -> Command {
        let mut command =
            build_command(&format!("{arguments} --root {0} --nvml {0}/nvml.so", self.root));
        command.env(fake_nvml::SCENARIO_VARIABLE, self.root.path("scenario.json"));
        command
    }

    /// Runs `devd list` with `mask` as `CUDA_VISIBLE_DEVICES`, and returns the only task.
    #[track_caller]
    pub(crate) fn list_task(&self, mask: Option<&str>, expected_exit_code: i32) -> Value {
        let mut command = self.build_command("list -o json");
        command.envs(mask.map(|mask| ("CUDA_VISIBLE_DEVICES", mask)));
        run_command(&mut command).parse_json(expected_exit_code)["tasks"][0].take()
    }

    /// Replaces the library with a copy that lacks the symbol `name`.
    pub(crate) fn remove_symbol(self, name: &str) -> Self {
        let (mut bytes, name) =
            (std::fs::read(get_fake_nvml_path()).unwrap(), format!("\0{name}\0"));
        let offset =
            bytes.windows(name.len()).position(|window| window == name.as_bytes()).unwrap();
        bytes[offset + 1] = b'X';
        self.root.write_file("nvml.so", bytes);
        self
    }
}

/// Returns the index in [`Scenario::with_h100s`] of each GPU that `task` lists.
pub(crate) fn list_physical_indices(task: &Value) -> Vec<u32> {
    let get_index =
        |gpu: &Value| u32::from_str_radix(&gpu["pci"].as_str().unwrap()[5..7], 16).unwrap() - 0x18;
    task["devices"].as_array().unwrap()[1..].iter().map(get_index).collect()
}
