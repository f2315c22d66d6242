//! The hardware that the fake library reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The environment variable with the path of the scenario's JSON file. Every call rereads the
/// file, so a test can change it under a running server.
pub const SCENARIO_VARIABLE: &str = "FAKE_NVML";

/// The state of one host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scenario {
    /// The driver version.
    pub driver: String,
    /// The return code of `nvmlInit_v2` and `nvmlDeviceGetCount_v2`.
    pub init_code: u32,
    /// While set, `nvmlDeviceGetCount_v2` blocks.
    pub hang: bool,
    /// The GPUs, by NVML index.
    pub gpus: Vec<Gpu>,
}

/// A GPU or a MIG instance. Pairs are tuples because the JSON format has them as arrays.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// The product name.
    pub name: String,
    /// The UUID, with its `GPU-` or `MIG-` prefix.
    pub uuid: String,
    /// The PCI domain and bus.
    pub pci: (u32, u32),
    /// Total and free bytes.
    pub memory: (u64, u64),
    /// Return codes to inject, by function name such as `nvmlDeviceGetHandleByIndex_v2`.
    pub errors: BTreeMap<String, u32>,
    /// The number of active links to an NVSwitch.
    pub switch_links: u32,
    /// The PCI bus of the remote GPU of each direct link.
    pub direct_links: Vec<u32>,
    /// The MIG slots, any of which may be empty. `None` if MIG is disabled.
    pub mig: Option<Vec<Option<Gpu>>>,
    /// The GPU instance ID and compute instance ID of a MIG instance.
    pub instance: (u32, u32),
    /// The count of uncorrected ECC errors.
    pub ecc_errors: u64,
    /// Whether a row remap is pending, and whether one has failed.
    pub remap: (bool, bool),
    /// A value of `nvmlDeviceGpuRecoveryAction_t`.
    pub recovery: u32,
}

impl Scenario {
    /// Creates `count` healthy H100s on an NVSwitch, on consecutive PCI buses from `0x18`.
    pub fn with_h100s(count: u32) -> Self {
        let build_gpu = |index: u32| Gpu {
            name: "NVIDIA H100 80GB HBM3".into(),
            uuid: format!(
                "GPU-{:08x}-00aa-4b00-8000-00000000000{index:x}",
                0x9e8d_0000 + index * 0x0110_0000
            ),
            pci: (0, 0x18 + index),
            memory: (81_559 << 20, 81_000 << 20),
            switch_links: 18,
            ..Gpu::default()
        };
        Self {
            driver: "580.65.06".into(),
            gpus: (0..count).map(build_gpu).collect(),
            ..Self::default()
        }
    }

    /// A missing or invalid file makes initialization fail with `NVML_ERROR_UNKNOWN`.
    pub(crate) fn load_from_env() -> Self {
        let json = std::env::var_os(SCENARIO_VARIABLE).and_then(|path| std::fs::read(path).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or(Self { init_code: 999, ..Self::default() })
    }
}
