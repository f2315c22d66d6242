//! Merges the probes' outputs into one inventory, and assigns each device a stable index.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;

use devd_core::limits::MAX_DEVICES;
use devd_core::{Device, Health, Inventory, Text};

use crate::machine::get_host_name;
use crate::output::ProbeOutput;
use crate::probe::ProbeError;

/// The latest result of one probe.
struct ProbeRecord {
    name: String,
    /// The last successful output. It is retained on an error, so that indices stay stable.
    output: ProbeOutput,
    error: Option<ProbeError>,
}

/// Stores the latest result of each probe and the index of each device.
pub struct Assembler {
    records: Vec<ProbeRecord>,
    max_counts: Vec<(Text, u32)>,
    /// Device indices by identity hash.
    indices: HashMap<NonZeroU64, u32>,
    host_name: Text,
}

impl Assembler {
    /// Creates an assembler for `probe_names` that lists at most `max_counts` of each device type.
    pub fn new(probe_names: Vec<String>, max_counts: Vec<(Text, u32)>) -> Self {
        let build_record = |name| ProbeRecord { name, output: ProbeOutput::default(), error: None };
        let records = probe_names.into_iter().map(build_record).collect();
        Self { records, max_counts, indices: HashMap::new(), host_name: get_host_name() }
    }

    /// Stores the `result` of the probe at `probe_index`. Returns whether the inventory changed.
    pub fn record_result(
        &mut self,
        probe_index: usize,
        result: Result<ProbeOutput, ProbeError>,
    ) -> bool {
        let total_count: usize =
            self.records.iter().map(|record| record.output.devices.len()).sum();
        let record = &mut self.records[probe_index];
        let capacity = MAX_DEVICES - (total_count - record.output.devices.len());
        let (output, error) = match result {
            Ok(output) if output.devices.len() <= capacity => (Some(output), None),
            Ok(output) => {
                let count = output.devices.len();
                let message =
                    format!("{count} devices would exceed the task's limit of {MAX_DEVICES}");
                (None, Some(message.into()))
            }
            Err(error) => (None, Some(error)),
        };
        let previous_host_name = std::mem::replace(&mut self.host_name, get_host_name());
        let has_changed = previous_host_name != self.host_name
            || record.error != error
            || output.as_ref().is_some_and(|output| *output != record.output);
        record.error = error;
        if let Some(output) = output {
            record.output = output;
        }
        has_changed
    }

    /// Builds the inventory. Each `incarnation` is a hash of the device's identity, which a
    /// server combines with its own random value.
    pub fn build_inventory(&mut self) -> Inventory {
        let identities: Vec<Vec<NonZeroU64>> = (self.records.iter().enumerate())
            .map(|(probe_index, record)| hash_identities(probe_index, &record.output.devices))
            .collect();
        // Indices are stable while devices are removed or return. An unknown device causes
        // reindexing, to match what a new process would enumerate.
        if identities.iter().flatten().any(|identity| !self.indices.contains_key(identity)) {
            let mut last_indices = HashMap::<&str, u32>::new();
            let devices = self.records.iter().flat_map(|record| &record.output.devices);
            let indices = devices.map(|device| {
                *last_indices
                    .entry(&device.device_type)
                    .and_modify(|index| *index += 1)
                    .or_default()
            });
            self.indices = identities.iter().flatten().copied().zip(indices).collect();
        }

        let mut merged = ProbeOutput::default();
        for (record, identities) in self.records.iter().zip(&identities) {
            self.merge_record(record, identities, &mut merged);
        }
        let ProbeOutput { devices, mut hidden, problems, notes, mut rdma } = merged;
        hidden.truncate(MAX_DEVICES);
        rdma.truncate(MAX_DEVICES);
        let inventory = Inventory {
            host: Some(self.host_name.clone()),
            devices,
            hidden,
            problems,
            notes,
            rdma,
            ..Inventory::default()
        };
        inventory.validate().unwrap_or_else(|error| Inventory {
            problems: vec![error.to_string().into()],
            ..Inventory::default()
        })
    }

    fn get_max_count(&self, device_type: &str) -> u32 {
        let entry = self.max_counts.iter().find(|(name, _)| name.eq_ignore_ascii_case(device_type));
        entry.map_or(u32::MAX, |(_, count)| *count)
    }

    fn merge_record(
        &self,
        record: &ProbeRecord,
        identities: &[NonZeroU64],
        merged: &mut ProbeOutput,
    ) {
        let output = &record.output;
        let mut indices_by_type = HashMap::<&str, Vec<u32>>::new();
        for (device, identity) in output.devices.iter().zip(identities) {
            indices_by_type.entry(&device.device_type).or_default().push(self.indices[identity]);
        }
        for (device, identity) in output.devices.iter().zip(identities) {
            let device_type = device.device_type.as_str();
            let (index, max_count) = (self.indices[identity], self.get_max_count(device_type));
            if index >= max_count {
                merged.add_masked(
                    device,
                    format!("beyond the device count {device_type}={max_count}"),
                );
                continue;
            }
            let mut device = Device { index, incarnation: Some(*identity), ..device.clone() };
            device.links.retain_mut(|link| {
                let target = indices_by_type[device_type].get(link.device as usize);
                link.device = target.copied().unwrap_or(u32::MAX);
                link.device < max_count
            });
            if record.error.is_some() && device.is_usable() {
                device.set_health(Health::Unknown, "its probe is failing, so this data is stale");
                device.memory_free_bytes = None;
            }
            merged.devices.push(device);
        }
        let hidden = match &record.error {
            Some(error) if output.devices.is_empty() => &error.hidden,
            _ => &output.hidden,
        };
        merged.hidden.extend(hidden.iter().cloned());
        let error_message = record.error.iter().map(|error| error.message.as_str());
        let problems = error_message.chain(output.problems.iter().map(Text::as_str));
        merged
            .problems
            .extend(problems.map(|problem| format!("{}: {problem}", record.name).into()));
        merged.notes.extend(output.notes.iter().cloned());
        merged.rdma.extend(output.rdma.iter().cloned());
    }
}

/// Hashes the identifying fields of each device. Indistinguishable devices differ by their order.
fn hash_identities(probe_index: usize, devices: &[Device]) -> Vec<NonZeroU64> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut occurrences = HashMap::<u64, u32>::new();
    let hash_identity = |device: &Device| {
        let model = device.model.as_ref().filter(|_| device.uuid.is_none() && device.pci.is_none());
        let subdevice =
            ["chip", "partition"].map(|name| device.attributes.get(name).map(ToString::to_string));
        let Device { device_type, uuid, pci, .. } = device;
        let hash = hasher.hash_one((probe_index, device_type, uuid, pci, model, subdevice));
        let occurrence = occurrences.entry(hash).and_modify(|count| *count += 1).or_default();
        NonZeroU64::new(hasher.hash_one((hash, *occurrence))).unwrap_or(NonZeroU64::MIN)
    };
    devices.iter().map(hash_identity).collect()
}
