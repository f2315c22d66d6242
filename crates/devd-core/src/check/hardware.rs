//! Per-task hardware summaries that several rules compare.

use std::collections::BTreeSet;

use crate::text::format_list;
use crate::{Device, ServerKind, Task};

/// Cards of one model report slightly different memory, depending on the driver and on ECC.
const MEMORY_TOLERANCE: f64 = 0.05;

pub(super) fn is_within_memory_tolerance(a: u64, b: u64) -> bool {
    a.abs_diff(b) as f64 <= a.max(b) as f64 * MEMORY_TOLERANCE
}

pub(super) fn count_usable_devices(task: &Task, device_type: &str) -> usize {
    task.devices().filter(|device| device.device_type == device_type && device.is_usable()).count()
}

pub(super) fn get_min_accelerator_memory(task: &Task) -> Option<u64> {
    task.inventory.accelerators().filter_map(|device| device.memory_bytes).min()
}

pub(super) fn format_models(task: &Task) -> Option<String> {
    format_distinct_values(task, |device| device.model.as_ref().map(ToString::to_string))
}

pub(super) fn format_driver_versions(task: &Task) -> Option<String> {
    format_distinct_values(task, |device| {
        device.attributes.get("driver_version").map(ToString::to_string)
    })
}

/// Lists the distinct values of one accelerator property. `None` if no accelerator reports it.
fn format_distinct_values(task: &Task, get_value: fn(&Device) -> Option<String>) -> Option<String> {
    let values: BTreeSet<String> = task.inventory.accelerators().filter_map(get_value).collect();
    (!values.is_empty()).then(|| format_list(values, 4))
}

/// `None` for a TensorFlow server, which does not report RDMA ports.
pub(super) fn count_active_rdma_ports(task: &Task) -> Option<usize> {
    let count = task.inventory.rdma.iter().filter(|port| port.is_active()).count();
    (task.inventory.server == ServerKind::Devd).then_some(count)
}
