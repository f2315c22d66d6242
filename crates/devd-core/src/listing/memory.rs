//! Minimizes and bounds the memory that a saved listing occupies once parsed.

use crate::text::format_size;
use crate::{
    Device, Health, InputError, Inventory, Link, RdmaPort, Text, Value, bail_input, limits,
};

/// The estimated cost of one finding or table row, which is charged to each entry that causes one.
const REPORT_ENTRY_BYTES: usize = 512;
/// The estimated allocator overhead of one allocation.
const ALLOCATION_OVERHEAD_BYTES: usize = 16;

/// The estimated memory of the inventories that have been parsed.
#[derive(Default)]
pub(super) struct MemoryBudget {
    used_bytes: usize,
}

impl MemoryBudget {
    /// Releases the spare capacity of `inventory`, shares its attributes with equal ones in the
    /// `previous` task, and charges the remainder against the limit.
    pub(super) fn compact_and_charge(
        &mut self,
        inventory: &mut Inventory,
        previous: Option<&Inventory>,
    ) -> Result<(), InputError> {
        inventory.devices.shrink_to_fit();
        inventory.rdma.shrink_to_fit();
        for (index, device) in inventory.devices.iter_mut().enumerate() {
            device.links.shrink_to_fit();
            self.used_bytes += estimate_device_size(device);
            match previous.and_then(|previous| previous.devices.get(index)) {
                Some(other) if other.attributes == device.attributes => {
                    device.attributes = other.attributes.clone();
                }
                _ => self.used_bytes += estimate_attributes_size(device),
            }
        }
        for port in &inventory.rdma {
            let texts =
                [&port.state, &port.rate, &port.link_layer, &port.pci].into_iter().flatten();
            self.used_bytes += size_of::<RdmaPort>() + sum_heap_sizes(texts.chain([&port.device]));
        }
        for hidden in &inventory.hidden {
            let texts = [&hidden.device_type, &hidden.reason].into_iter().chain(&hidden.pci);
            self.used_bytes += REPORT_ENTRY_BYTES / 2 + 2 * sum_heap_sizes(texts);
        }
        for message in inventory.problems.iter().chain(&inventory.notes) {
            self.used_bytes += REPORT_ENTRY_BYTES + 2 * message.len();
        }
        self.used_bytes += size_of::<Inventory>() + sum_heap_sizes(&inventory.host);
        if self.used_bytes > limits::MAX_LISTING_MEMORY_BYTES {
            bail_input!(
                "too_large",
                "the listing exceeds the limit of {} in memory; save part of it with --filter",
                format_size(limits::MAX_LISTING_MEMORY_BYTES as u64)
            );
        }
        Ok(())
    }
}

fn sum_heap_sizes<'a>(texts: impl IntoIterator<Item = &'a Text>) -> usize {
    let allocated = texts.into_iter().filter(|text| text.is_heap_allocated());
    allocated.map(|text| text.capacity() + ALLOCATION_OVERHEAD_BYTES).sum()
}

fn estimate_device_size(device: &Device) -> usize {
    let texts = [&device.vendor, &device.model, &device.uuid, &device.pci].into_iter().flatten();
    let link_kinds = device.links.iter().map(|link| &link.kind);
    let is_reported = matches!(device.health, Health::Failed | Health::Degraded);
    size_of::<Device>()
        + device.links.len() * size_of::<Link>()
        + sum_heap_sizes(texts.chain(link_kinds).chain([&device.device_type]))
        + if is_reported { REPORT_ENTRY_BYTES } else { 0 }
}

fn estimate_attributes_size(device: &Device) -> usize {
    let estimate_size = |(name, value): (&str, &Value)| {
        let text = if let Value::Text(text) = value { Some(text) } else { None };
        size_of::<(Text, Value)>() + name.len() + sum_heap_sizes(text)
    };
    device.attributes.iter().map(estimate_size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_admits_the_maximum_task_count_with_eight_linked_gpus() {
        let create_gpu = |index| Device {
            index,
            uuid: Some("GPU-00000000-00aa-4b00-8000-000000000000".into()),
            links: vec![Link { device: 0, kind: "NV18".into(), peer_access: true }; 7],
            attributes: (0..10)
                .map(|n| (format!("attribute_name_{n}").into(), Value::Int(n)))
                .collect(),
            ..Device::new("GPU")
        };
        let mut inventory = Inventory {
            devices: (0..8).map(create_gpu).chain([Device::new("CPU")]).collect(),
            rdma: vec![RdmaPort::default(); 8],
            ..Inventory::default()
        };
        let mut budget = MemoryBudget::default();
        // Without a previous task nothing is shared, which is the worst case.
        budget.compact_and_charge(&mut inventory, None).unwrap();
        assert!(budget.used_bytes * limits::MAX_TASKS <= limits::MAX_LISTING_MEMORY_BYTES);
    }

    #[test]
    fn exceeding_the_budget_is_an_error_that_states_the_limit() {
        let mut budget = MemoryBudget { used_bytes: limits::MAX_LISTING_MEMORY_BYTES };
        let error = budget.compact_and_charge(&mut Inventory::default(), None).unwrap_err();
        assert!(error.to_string().contains("limit of 768 MiB"), "{error}");
    }
}
