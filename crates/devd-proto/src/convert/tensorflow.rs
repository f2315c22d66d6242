//! Conversion between the model's devices and TensorFlow's `DeviceAttributes`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::num::NonZeroU64;
use std::sync::Arc;

use devd_core::name::check_portable;
use devd_core::text::quote_input;
use devd_core::{
    Device, DeviceSpec, InputError, Inventory, Listing, ServerKind, Task, TaskId, bail_input,
};
use prost::Message;

use crate::tensorflow::{DeviceAttributes, DeviceLocality, InterconnectLink, LocalLinks};

/// Appends the task's devices to `buffer` as the repeated field `tag`. Failed devices are
/// omitted, because `DeviceAttributes` has no health field.
pub fn encode_device_attributes(
    tag: u32,
    task: &TaskId,
    inventory: &Inventory,
    buffer: &mut Vec<u8>,
) -> Result<(), InputError> {
    check_portable("job name", task.job())?;
    // Reusing one message allocates its strings once for all devices.
    let mut message =
        DeviceAttributes { name: task.to_string(), xla_global_id: -1, ..Default::default() };
    let task_name_length = message.name.len();
    for device in inventory.devices.iter().filter(|device| device.is_usable()) {
        check_portable("device type", &device.device_type)?;
        match device.relayed.as_deref().map(DeviceAttributes::decode) {
            Some(Ok(relayed)) => message = DeviceAttributes { name: message.name, ..relayed },
            _ => fill_attributes(&mut message, device, inventory),
        }
        message.name.truncate(task_name_length);
        let _ = write!(message.name, "/device:{}:{}", device.device_type, device.index);
        prost::encoding::message::encode(tag, &message, buffer);
    }
    Ok(())
}

fn fill_attributes(message: &mut DeviceAttributes, device: &Device, inventory: &Inventory) {
    message.device_type.replace_range(.., &device.device_type);
    message.memory_limit =
        device.memory_bytes.map_or(0, |bytes| bytes.try_into().unwrap_or(i64::MAX));
    message.incarnation = device.incarnation.map_or(0, NonZeroU64::get);
    let description = &mut message.physical_device_desc;
    description.clear();
    if !device.is_accelerator() {
        // No other field of this protocol can distinguish a broken driver from an absent GPU.
        if let Some(problem) = inventory.problems.first() {
            let _ = write!(description, "devd: discovery is incomplete: {problem}");
        }
        message.locality = Some(DeviceLocality::default());
        return;
    }

    let _ = write!(description, "device: {}", device.index);
    for (label, property) in [(", name: ", &device.model), (", pci bus id: ", &device.pci)] {
        description.extend(property.iter().flat_map(|value| [label, value]));
    }
    if let Some(capability) = device.attributes.get("compute_capability") {
        let _ = write!(description, ", compute capability: {capability}");
    }
    if device.simulated {
        description.push_str(", simulated");
    }
    let is_failed = |index| {
        inventory.devices.iter().any(|peer| {
            !peer.is_usable() && peer.index == index && peer.device_type == device.device_type
        })
    };
    let peers = device.links.iter().filter(|link| link.peer_access && !is_failed(link.device));
    let link = peers.map(|link| InterconnectLink {
        device_id: link.device as i32,
        r#type: "StreamExecutor".into(),
        strength: 1,
    });
    let numa_node = device.numa_node.and_then(|node| i32::try_from(node).ok()).unwrap_or(0);
    let links = Some(LocalLinks { link: link.collect() });
    message.locality =
        Some(DeviceLocality { bus_id: numa_node.saturating_add(1), numa_node, links });
}

/// Decodes a device, and its task if the device name includes one.
fn decode_device(mut message: DeviceAttributes) -> Result<(Option<TaskId>, Device), InputError> {
    let name = std::mem::take(&mut message.name);
    let spec: DeviceSpec = name.parse()?;
    let (Some(device_type), Some(index)) = (spec.device_type(), spec.device_index()) else {
        bail_input!("wrong_shape", "the device name {} has no type and index", quote_input(&name));
    };
    let get_property = |label: &str| {
        message.physical_device_desc.split(", ").find_map(|part| part.strip_prefix(label))
    };
    let mut device = Device {
        index,
        incarnation: NonZeroU64::new(message.incarnation),
        model: get_property("name: ").map(Into::into),
        pci: get_property("pci bus id: ").map(Into::into),
        simulated: get_property("simulated") == Some(""),
        relayed: Some(message.encode_to_vec().into()),
        ..Device::new(device_type)
    };
    device.attributes.set_if_some("compute_capability", get_property("compute capability: "));
    // This is not the memory size: it is a constant for a CPU, and the initially free memory for a GPU.
    device.attributes.set_if_some(
        "tensorflow_memory_limit",
        Some(message.memory_limit).filter(|&bytes| bytes > 0),
    );
    Ok((spec.task_id(), device))
}

fn build_inventory(
    started_as: Option<TaskId>,
    mut devices: Vec<Device>,
) -> Result<Inventory, InputError> {
    // TensorFlow's master drops duplicate names, so devd does too.
    devices.sort_by(|a, b| (&a.device_type, a.index).cmp(&(&b.device_type, b.index)));
    devices.dedup_by(|a, b| (&a.device_type, a.index) == (&b.device_type, b.index));
    Inventory { server: ServerKind::TensorFlow, started_as, devices, ..Inventory::default() }
        .validate()
}

/// Decodes and validates a TensorFlow worker's devices.
pub fn decode_worker_devices(devices: Vec<DeviceAttributes>) -> Result<Inventory, InputError> {
    let (names, devices): (Vec<_>, Vec<_>) =
        devices.into_iter().map(decode_device).collect::<Result<_, _>>()?;
    build_inventory(names.into_iter().flatten().next(), devices)
}

/// Decodes and validates a TensorFlow master's devices. The first belongs to the master's task.
pub fn decode_master_devices(
    devices: impl IntoIterator<Item = DeviceAttributes>,
) -> Result<Listing, InputError> {
    let (mut tasks, mut own) = (BTreeMap::<TaskId, Vec<Device>>::new(), None);
    for message in devices {
        let (Some(task), device) = decode_device(message)? else {
            bail_input!("wrong_shape", "a device name has no job and task")
        };
        own.get_or_insert_with(|| task.clone());
        tasks.entry(task).or_default().push(device);
    }
    let build_task =
        |(id, devices)| Ok(Task::up(id, None, Arc::new(build_inventory(None, devices)?)));
    Ok(Listing {
        own,
        ..Listing::new(tasks.into_iter().map(build_task).collect::<Result<_, InputError>>()?)?
    })
}
