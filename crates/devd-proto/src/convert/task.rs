//! Conversion between the model's tasks and devices and their `devd.v1` messages.

use std::num::NonZeroU64;
use std::sync::Arc;

use devd_core::text::sanitize_text;
use devd_core::{
    ClusterFingerprint, Device, Hidden, InputError, Inventory, Link, NamedDevice, RdmaPort, Task,
    Text, Value,
};

use super::{from_unix_ms, to_unix_ms};
use crate::v1;
use crate::v1::value::Value as ProtoValue;

fn to_optional_string(text: &Option<Text>) -> Option<String> {
    text.as_deref().map(String::from)
}

fn to_optional_text(string: Option<String>) -> Option<Text> {
    string.map(Text::from)
}

/// Encodes a worker's own inventory, with the task name that it was started with and without
/// device names.
pub fn encode_inventory(inventory: &Inventory) -> v1::Task {
    let convert_hidden = |hidden: &Hidden| v1::Hidden {
        r#type: hidden.device_type.to_string(),
        pci: to_optional_string(&hidden.pci),
        reason: hidden.reason.to_string(),
        cause: hidden.cause.as_str().into(),
    };
    let convert_port = |port: &RdmaPort| v1::RdmaPort {
        device: port.device.to_string(),
        port: port.port,
        state: to_optional_string(&port.state),
        rate: to_optional_string(&port.rate),
        link_layer: to_optional_string(&port.link_layer),
        pci: to_optional_string(&port.pci),
    };
    v1::Task {
        name: inventory.started_as.as_ref().map(ToString::to_string).unwrap_or_default(),
        host: to_optional_string(&inventory.host),
        devices: inventory.devices.iter().map(encode_unnamed_device).collect(),
        hidden: inventory.hidden.iter().map(convert_hidden).collect(),
        problems: inventory.problems.iter().map(ToString::to_string).collect(),
        notes: inventory.notes.iter().map(ToString::to_string).collect(),
        rdma: inventory.rdma.iter().map(convert_port).collect(),
        server: inventory.server.as_str().into(),
        cluster_digest: inventory.cluster_fingerprint.map(|fingerprint| fingerprint.digest),
        cluster_tasks: inventory
            .cluster_fingerprint
            .and_then(|fingerprint| fingerprint.task_count)
            .unwrap_or(0),
        certificate_expires_at_unix_ms: inventory.certificate_expires_at.map(to_unix_ms),
        ..v1::Task::default()
    }
}

/// Decodes and validates an inventory. Enum values from a later release become their defaults.
pub fn decode_inventory(task: v1::Task) -> Result<Inventory, InputError> {
    let convert_hidden = |hidden: v1::Hidden| Hidden {
        device_type: hidden.r#type.into(),
        pci: to_optional_text(hidden.pci),
        reason: hidden.reason.into(),
        cause: hidden.cause.parse().unwrap_or_default(),
    };
    let convert_port = |port: v1::RdmaPort| RdmaPort {
        device: port.device.into(),
        port: port.port,
        state: to_optional_text(port.state),
        rate: to_optional_text(port.rate),
        link_layer: to_optional_text(port.link_layer),
        pci: to_optional_text(port.pci),
    };
    let mut devices = Vec::with_capacity(task.devices.len());
    devices.extend(task.devices.into_iter().map(decode_unvalidated_device));
    let inventory = Inventory {
        certificate_expires_at: task.certificate_expires_at_unix_ms.and_then(from_unix_ms),
        server: task.server.parse().unwrap_or_default(),
        host: to_optional_text(task.host),
        started_as: Some(task.name.parse()?),
        cluster_fingerprint: task.cluster_digest.map(|digest| ClusterFingerprint {
            digest,
            task_count: Some(task.cluster_tasks).filter(|&count| count > 0),
        }),
        devices,
        hidden: task.hidden.into_iter().map(convert_hidden).collect(),
        problems: task.problems.into_iter().map(Text::from).collect(),
        notes: task.notes.into_iter().map(Text::from).collect(),
        rdma: task.rdma.into_iter().map(convert_port).collect(),
    };
    inventory.validate()
}

/// Encodes a task of a master's listing.
pub fn encode_task(task: &Task) -> v1::Task {
    let mut message = encode_inventory(&task.inventory);
    let name = task.id.to_string();
    for device in &mut message.devices {
        device.name = format!("{name}/device:{}:{}", device.r#type, device.index);
    }
    v1::Task {
        name,
        address: task.address.as_ref().map(ToString::to_string),
        state: task.state.as_str().into(),
        detail: to_optional_string(&task.detail),
        server: if task.is_up() { message.server } else { String::new() },
        probed_at_unix_ms: task.probed_at.map(to_unix_ms),
        answers_as: task.answers_as.as_ref().map(ToString::to_string),
        ..message
    }
}

/// Decodes and validates a task of a master's listing.
pub fn decode_task(task: v1::Task) -> Result<Task, InputError> {
    Ok(Task {
        id: task.name.parse()?,
        address: task.address.as_deref().map(devd_core::Address::parse_recorded).transpose()?,
        state: task.state.parse()?,
        detail: task.detail.as_deref().map(sanitize_text),
        probed_at: task.probed_at_unix_ms.and_then(from_unix_ms),
        answers_as: task.answers_as.as_deref().map(str::parse).transpose()?,
        inventory: Arc::new(Inventory { started_as: None, ..decode_inventory(task)? }),
    })
}

pub(super) fn encode_device(device: NamedDevice<'_>) -> v1::Device {
    v1::Device { name: device.to_string(), ..encode_unnamed_device(&device) }
}

pub(super) fn decode_device(device: v1::Device) -> Result<Device, InputError> {
    let inventory =
        Inventory { devices: vec![decode_unvalidated_device(device)], ..Inventory::default() };
    Ok(inventory.validate()?.devices.swap_remove(0))
}

fn encode_unnamed_device(device: &Device) -> v1::Device {
    let convert_attribute = |(name, value): (&str, &Value)| {
        let value = match value {
            Value::Bool(value) => ProtoValue::BoolValue(*value),
            Value::Int(value) => ProtoValue::IntValue(*value),
            Value::Float(value) => ProtoValue::FloatValue(*value),
            Value::Text(value) => ProtoValue::TextValue(value.to_string()),
        };
        (name.to_owned(), v1::Value { value: Some(value) })
    };
    let convert_link = |link: &Link| v1::Link {
        device: link.device,
        kind: link.kind.to_string(),
        peer_access: link.peer_access,
    };
    v1::Device {
        name: String::new(),
        r#type: device.device_type.as_str().into(),
        index: device.index,
        incarnation: device.incarnation.map(NonZeroU64::get),
        vendor: to_optional_string(&device.vendor),
        model: to_optional_string(&device.model),
        uuid: to_optional_string(&device.uuid),
        pci: to_optional_string(&device.pci),
        numa_node: device.numa_node,
        memory_bytes: device.memory_bytes,
        memory_free_bytes: device.memory_free_bytes,
        health: device.health.as_str().into(),
        priority: device.priority,
        simulated: device.simulated,
        attributes: device.attributes.iter().map(convert_attribute).collect(),
        links: device.links.iter().map(convert_link).collect(),
    }
}

fn decode_unvalidated_device(device: v1::Device) -> Device {
    let convert_attribute = |(name, value): (String, v1::Value)| {
        let value = match value.value? {
            ProtoValue::BoolValue(value) => Value::Bool(value),
            ProtoValue::IntValue(value) => Value::Int(value),
            ProtoValue::FloatValue(value) => Value::Float(value),
            ProtoValue::TextValue(value) => value.into(),
        };
        Some((name.into(), value))
    };
    let convert_link = |link: v1::Link| Link {
        device: link.device,
        kind: link.kind.into(),
        peer_access: link.peer_access,
    };
    Device {
        device_type: device.r#type.into(),
        index: device.index,
        incarnation: device.incarnation.and_then(NonZeroU64::new),
        vendor: to_optional_text(device.vendor),
        model: to_optional_text(device.model),
        uuid: to_optional_text(device.uuid),
        pci: to_optional_text(device.pci),
        numa_node: device.numa_node,
        memory_bytes: device.memory_bytes,
        memory_free_bytes: device.memory_free_bytes,
        health: device.health.parse().unwrap_or_default(),
        priority: device.priority,
        simulated: device.simulated,
        attributes: device.attributes.into_iter().filter_map(convert_attribute).collect(),
        links: device.links.into_iter().map(convert_link).collect(),
        relayed: None,
    }
}

#[cfg(test)]
mod tests;
