//! A one-line summary of a task's devices.

use devd_core::text::{format_count, format_size};
use devd_core::{Device, Health, Inventory, Value};

/// Rounds sizes of 10 GiB or more to the nearest GiB, so that similar tasks have equal summaries.
fn format_rounded_size(bytes: u64) -> String {
    if bytes >= 10 << 30 {
        format_size(bytes.saturating_add(1 << 29) >> 30 << 30)
    } else {
        format_size(bytes)
    }
}

/// Whether two devices are counted together. Memory is compared in units of 128 MiB.
fn is_same_model(a: &Device, b: &Device) -> bool {
    let round_memory =
        |device: &Device| device.memory_bytes.map(|bytes| bytes.saturating_add(1 << 26) >> 27);
    (&a.device_type, &a.model, a.simulated, round_memory(a))
        == (&b.device_type, &b.model, b.simulated, round_memory(b))
}

fn describe_model(device: &Device) -> String {
    let memory = device.memory_bytes.map(format_rounded_size);
    if !device.is_accelerator() {
        let cpu_count = device.attributes.get("logical_cpus").map(|cpus| format!("{cpus} usable"));
        let quota = device.attributes.get("cpu_quota").map(|quota| format!("quota {quota}"));
        let properties: Vec<String> =
            [cpu_count, quota, memory, device.simulated.then(|| "simulated".into())]
                .into_iter()
                .flatten()
                .collect();
        return if properties.is_empty() {
            device.device_type.to_string()
        } else {
            format!("{} ({})", device.device_type, properties.join(", "))
        };
    }
    let model = device.model.as_deref().map(|model| model.trim_start_matches("NVIDIA "));
    let mut description = model.unwrap_or(&device.device_type).to_owned();
    description.extend(memory.map(|memory| format!(" {memory}")));
    if device.attributes.get("unified_memory") == Some(&Value::Bool(true)) {
        description += " (unified memory)";
    }
    if device.simulated && !description.starts_with("Simulated") {
        description += " (simulated)";
    }
    description
}

/// Formats `8 × H100 80 GiB, 1 × CPU (96 usable, 1008 GiB)`, then each failed or degraded device.
pub(super) fn summarize_devices(inventory: &Inventory) -> String {
    let mut groups: Vec<(&Device, usize)> = Vec::new();
    for device in inventory
        .accelerators()
        .chain(inventory.devices.iter().filter(|device| !device.is_accelerator()))
    {
        match groups.iter_mut().find(|(first, _)| is_same_model(first, device)) {
            Some((_, count)) => *count += 1,
            None => groups.push((device, 1)),
        }
    }
    let mut parts: Vec<String> = groups
        .into_iter()
        .map(|(device, count)| format!("{count} × {}", describe_model(device)))
        .collect();
    let unhealthy = inventory
        .devices
        .iter()
        .filter(|device| matches!(device.health, Health::Failed | Health::Degraded));
    parts.extend(unhealthy.map(|device| format!("{} {}", device.short_name(), device.health)));
    if !inventory.rdma.is_empty() {
        let active_count = inventory.rdma.iter().filter(|port| port.is_active()).count();
        parts.push(format!(
            "{active_count} of {} active",
            format_count(inventory.rdma.len(), "RDMA port")
        ));
    }
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}
