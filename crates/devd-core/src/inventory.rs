//! The inventory that a task reports: its devices and its discovery results.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::name::check_device_type;
use crate::string_enum::string_enum;
use crate::text::{is_sanitized, sanitize_text};
use crate::{Device, InputError, TaskId, Text, Value, bail_input, limits};

string_enum! {
    /// The implementation that serves a task.
    #[derive(Default)]
    ServerKind, "server" {
        /// devd.
        #[default]
        Devd = "devd",
        /// TensorFlow, which does not report hidden devices.
        TensorFlow = "tensorflow",
    }
}

string_enum! {
    /// Why a device that is present is not listed.
    #[derive(Default)]
    HiddenCause, "cause" {
        /// A visibility variable or `--device-count` excludes the device.
        #[default]
        Masked = "masked",
        /// The device has a driver, but this process cannot access it.
        Inaccessible = "inaccessible",
        /// The device's driver is missing or broken.
        Fault = "fault",
    }
}

/// A device that is present but not listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hidden {
    /// The type that the device would be listed with.
    #[serde(rename = "type")]
    pub device_type: Text,
    /// The PCI address.
    #[serde(default)]
    pub pci: Option<Text>,
    /// A human-readable explanation.
    #[serde(default)]
    pub reason: Text,
    /// The category of `reason`.
    #[serde(default)]
    pub cause: HiddenCause,
}

/// One port of an RDMA adapter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RdmaPort {
    /// The adapter, such as `mlx5_0`.
    pub device: Text,
    /// The port number, starting at 1.
    pub port: u32,
    /// `active`, `down`, `init` or `armed`.
    pub state: Option<Text>,
    /// The rate in the format of sysfs: `400 Gb/sec (4X NDR)`.
    pub rate: Option<Text>,
    /// `InfiniBand`, or `Ethernet` for RoCE.
    pub link_layer: Option<Text>,
    /// The adapter's PCI address.
    pub pci: Option<Text>,
}

impl RdmaPort {
    /// Whether the port can carry traffic.
    pub fn is_active(&self) -> bool {
        self.state.as_deref() == Some("active")
    }
}

/// Identifies a cluster spec, so that tasks with different specs can be detected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterFingerprint {
    /// A hash of the spec.
    pub digest: u64,
    /// The number of tasks in the spec. A saved listing does not record it.
    pub task_count: Option<u32>,
}

/// A task's devices, identity and discovery results.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The implementation that serves the task.
    pub server: ServerKind,
    /// The machine's own host name.
    pub host: Option<Text>,
    /// The task name that the server was started with.
    pub started_as: Option<TaskId>,
    /// The fingerprint of the server's cluster spec.
    pub cluster_fingerprint: Option<ClusterFingerprint>,
    /// The devices: CPUs first, then by type and index.
    pub devices: Vec<Device>,
    /// Devices that are present but not listed.
    pub hidden: Vec<Hidden>,
    /// Discovery failures.
    pub problems: Vec<Text>,
    /// Discovery warnings, such as an uncertain device order.
    pub notes: Vec<Text>,
    /// RDMA ports.
    pub rdma: Vec<RdmaPort>,
    /// When the task's TLS certificate, or its authority, expires. `None` without TLS.
    pub certificate_expires_at: Option<SystemTime>,
}

/// An inventory and its probe time.
#[derive(Clone, Debug)]
pub struct InventorySnapshot {
    /// The inventory. An unchanged one keeps its allocation, so `Arc::ptr_eq` detects a change.
    pub inventory: Arc<Inventory>,
    /// The time of the oldest probe result in it.
    pub probed_at: Option<SystemTime>,
}

fn sanitize_in_place(text: &mut Text) {
    if !is_sanitized(text) {
        *text = sanitize_text(text);
    }
}

/// Blank text becomes `None`. Otherwise, two devices with a blank UUID would be the same device.
fn sanitize_optional(text: &mut Option<Text>) {
    text.iter_mut().for_each(sanitize_in_place);
    text.take_if(|text| text.trim().is_empty());
}

fn validate_device(device: &mut Device) -> Result<(), InputError> {
    device.device_type = check_device_type(&device.device_type)?;
    if device.index > i32::MAX as u32 {
        bail_input!(
            "number_out_of_range",
            "the index of {} exceeds {}",
            device.short_name(),
            i32::MAX
        );
    }
    [&mut device.vendor, &mut device.model, &mut device.uuid, &mut device.pci]
        .into_iter()
        .for_each(sanitize_optional);
    device.links.iter_mut().for_each(|link| sanitize_in_place(&mut link.kind));

    let is_known = |value: &Value| match value {
        Value::Text(text) => !text.trim().is_empty(),
        Value::Float(number) => number.is_finite(),
        Value::Bool(_) | Value::Int(_) => true,
    };
    let is_valid = |(name, value): (&str, &Value)| {
        is_sanitized(name)
            && is_known(value)
            && !matches!(value, Value::Text(text) if !is_sanitized(text))
    };
    if !device.attributes.iter().all(is_valid) {
        let sanitize_attribute = |(name, value): (&str, &Value)| match value {
            Value::Text(text) => (sanitize_text(name), sanitize_text(text).into()),
            _ => (sanitize_text(name), value.clone()),
        };
        let known = device.attributes.iter().filter(|(_, value)| is_known(value));
        device.attributes = known.map(sanitize_attribute).collect();
    }
    Ok(())
}

impl Inventory {
    /// Validates an inventory from a peer, a plug-in or a file: sorts the devices, rejects invalid
    /// or duplicate names, and sanitizes all text for printing.
    pub fn validate(mut self) -> Result<Self, InputError> {
        for (entries, count) in [
            ("devices", self.devices.len()),
            ("hidden devices", self.hidden.len()),
            ("RDMA ports", self.rdma.len()),
            ("problems and notes", self.problems.len() + self.notes.len()),
        ] {
            if count > limits::MAX_DEVICES {
                bail_input!(
                    "too_many",
                    "{count} {entries} are more than the limit of {} for a task",
                    limits::MAX_DEVICES
                );
            }
        }
        self.devices.iter_mut().try_for_each(validate_device)?;
        self.devices.sort_by(|a, b| get_sort_key(a).cmp(&get_sort_key(b)));
        if let Some([duplicate, _]) =
            self.devices.array_windows().find(|[a, b]| get_sort_key(a) == get_sort_key(b))
        {
            bail_input!("duplicate_key", "device {} is listed twice", duplicate.short_name());
        }
        for hidden in &mut self.hidden {
            sanitize_in_place(&mut hidden.device_type);
            sanitize_in_place(&mut hidden.reason);
            sanitize_optional(&mut hidden.pci);
        }
        for port in &mut self.rdma {
            sanitize_in_place(&mut port.device);
            [&mut port.state, &mut port.rate, &mut port.link_layer, &mut port.pci]
                .into_iter()
                .for_each(sanitize_optional);
        }
        self.problems.iter_mut().chain(&mut self.notes).for_each(sanitize_in_place);
        sanitize_optional(&mut self.host);
        Ok(self)
    }

    /// Iterates over the accelerators, one slice for each type.
    pub fn accelerators_by_type(&self) -> impl Iterator<Item = &[Device]> {
        self.devices
            .chunk_by(|a, b| a.device_type == b.device_type)
            .filter(|devices| devices[0].is_accelerator())
    }

    /// Iterates over the devices that are not CPUs.
    pub fn accelerators(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.is_accelerator())
    }
}

/// Returns the sort key of a task's devices.
pub(crate) fn get_sort_key(device: &Device) -> (bool, &str, u32) {
    (device.device_type != "CPU", &device.device_type, device.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate_devices(devices: Vec<Device>) -> Result<Vec<Device>, InputError> {
        Ok(Inventory { devices, ..Inventory::default() }.validate()?.devices)
    }

    #[test]
    fn devices_are_sorted_and_duplicates_are_rejected() {
        let devices = validate_devices(["GPU", "ASIC", "cpu"].map(Device::new).into()).unwrap();
        assert_eq!(
            Vec::from_iter(devices.iter().map(Device::short_name)),
            ["CPU:0", "ASIC:0", "GPU:0"]
        );
        let error = validate_devices(["GPU", "gpu"].map(Device::new).into()).unwrap_err();
        assert_eq!(error.to_string(), "device GPU:0 is listed twice");
    }

    #[test]
    fn blank_and_non_finite_values_become_unknown_and_escapes_are_replaced() {
        let mut device = Device { uuid: Some(" ".into()), ..Device::new("GPU") };
        device.attributes.set("blank", "");
        device.attributes.set("nan", f64::NAN);
        device.attributes.set("escape", "\x1b");
        let mut expected = Device::new("GPU");
        expected.attributes.set("escape", "\u{fffd}");
        assert_eq!(validate_devices(vec![device]), Ok(vec![expected]));
    }
}
