//! The CPU's vendor and model, from `/proc/cpuinfo`.

use std::io::{BufRead, BufReader};

use devd_core::Text;

use crate::machine::Machine;

#[derive(Default)]
pub(super) struct CpuModel {
    pub(super) vendor: Option<Text>,
    pub(super) name: Option<Text>,
}

/// Stops at the first model name, because the kernel generates the file one processor at a time.
pub(super) fn read_model(machine: &Machine) -> Option<CpuModel> {
    let file = BufReader::new(std::fs::File::open(machine.resolve_path("proc/cpuinfo")).ok()?);
    let (mut vendor, mut implementer, mut arm_cores) = (None, String::new(), Vec::new());
    for line in file.lines().map_while(Result::ok) {
        let Some((key, value)) = line.split_once(':') else { continue };
        let value = value.trim();
        match key.trim() {
            "vendor_id" if value == "GenuineIntel" => vendor = Some("intel".into()),
            "vendor_id" if value == "AuthenticAMD" => vendor = Some("amd".into()),
            "vendor_id" => vendor = Some(value.to_lowercase().into()),
            "model name" if vendor.is_some() || !value.starts_with("ARM") => {
                return Some(CpuModel { vendor, name: Some(value.into()) });
            }
            "cpu" => {
                return Some(CpuModel { vendor: Some("ibm".into()), name: Some(value.into()) });
            }
            "CPU implementer" => implementer = value.into(),
            "CPU part" => {
                let core = get_arm_core(&implementer, value);
                vendor = vendor.or(core.vendor);
                let name = core.name.unwrap_or_else(|| format!("Arm {implementer}/{value}").into());
                if !arm_cores.contains(&name) {
                    arm_cores.push(name);
                }
            }
            _ => {}
        }
    }
    Some(CpuModel { vendor, name: (!arm_cores.is_empty()).then(|| arm_cores.join(" + ").into()) })
}

/// On Arm, `/proc/cpuinfo` has an implementer and a part number instead of a model name.
fn get_arm_core(implementer: &str, part: &str) -> CpuModel {
    let (vendor, name) = match (implementer, part) {
        ("0x41", "0xd0c") => ("arm", "Neoverse N1"),
        ("0x41", "0xd40") => ("arm", "Neoverse V1"),
        ("0x41", "0xd49") => ("arm", "Neoverse N2"),
        ("0x41", "0xd4f") => ("arm", "Neoverse V2"),
        ("0x41", "0xd84") => ("arm", "Neoverse V3"),
        ("0x41", "0xd8e") => ("arm", "Neoverse N3"),
        ("0x41", "0xd85") => ("arm", "Cortex-X925"),
        ("0x41", "0xd87") => ("arm", "Cortex-A725"),
        ("0x46", "0x001") => ("fujitsu", "A64FX"),
        ("0x48", "0xd01") => ("hisilicon", "Kunpeng 920"),
        ("0x4e", "0x010") => ("nvidia", "Olympus"),
        ("0xc0", "0xac3") => ("ampere", "Ampere-1"),
        _ => return CpuModel::default(),
    };
    CpuModel { vendor: Some(vendor.into()), name: Some(name.into()) }
}
