//! The fields that a selector may read.

use compact_str::ToCompactString;

use crate::{NamedDevice, Task, Text, Value};

/// Reads one field; `None` is unknown.
pub(super) type Getter = fn(&Task, NamedDevice<'_>) -> Option<Value>;

#[derive(Debug)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) is_text: bool,
    pub(super) get_value: Getter,
}

impl Field {
    const fn text(name: &'static str, get_value: Getter) -> Self {
        Self { name, is_text: true, get_value }
    }

    const fn non_text(name: &'static str, get_value: Getter) -> Self {
        Self { name, is_text: false, get_value }
    }
}

fn convert_text(value: &Option<Text>) -> Option<Value> {
    value.clone().map(Value::Text)
}

fn format_value(value: impl std::fmt::Display) -> Value {
    value.to_compact_string().into()
}

fn convert_size(bytes: Option<u64>) -> Option<Value> {
    bytes.map(|bytes| Value::Int(bytes.try_into().unwrap_or(i64::MAX)))
}

pub(super) const DEVICE_FIELDS: &[Field] = &[
    Field::text("name", |_, device| Some(device.to_string().into())),
    Field::text("type", |_, device| Some(device.device_type.clone().into())),
    Field::non_text("index", |_, device| Some(device.index.into())),
    Field::text("incarnation", |_, device| device.incarnation.map(format_value)),
    Field::text("vendor", |_, device| convert_text(&device.vendor)),
    Field::text("model", |_, device| convert_text(&device.model)),
    Field::text("uuid", |_, device| convert_text(&device.uuid)),
    Field::text("pci", |_, device| convert_text(&device.pci)),
    Field::non_text("numa_node", |_, device| device.numa_node.map(Value::from)),
    Field::non_text("memory_bytes", |_, device| convert_size(device.memory_bytes)),
    Field::non_text("memory_free_bytes", |_, device| convert_size(device.memory_free_bytes)),
    Field::text("health", |_, device| Some(device.health.as_str().into())),
    Field::non_text("priority", |_, device| Some(i64::from(device.priority).into())),
    Field::non_text("simulated", |_, device| Some(device.simulated.into())),
];

pub(super) const TASK_FIELDS: &[Field] = &[
    Field::text("name", |task, _| Some(task.id.to_string().into())),
    Field::text("job", |task, _| Some(task.id.job().into())),
    Field::non_text("index", |task, _| Some(task.id.task().into())),
    Field::text("address", |task, _| task.address.as_ref().map(format_value)),
    Field::text("host", |task, _| convert_text(&task.inventory.host)),
    Field::text("state", |task, _| Some(task.state.as_str().into())),
    Field::text("detail", |task, _| convert_text(&task.detail)),
    Field::text("server", |task, _| Some(task.inventory.server.as_str().into())),
    Field::text("probed_at", |task, _| {
        task.probed_at.map(humantime::format_rfc3339_seconds).map(format_value)
    }),
    Field::non_text("active_rdma_ports", |task, _| {
        Some((task.inventory.rdma.iter().filter(|port| port.is_active()).count() as i64).into())
    }),
];

/// A task's lists, which a selector may measure with `size`.
pub(super) const TASK_LIST_FIELDS: &[Field] = &[
    Field::non_text("devices", |task, _| Some((task.inventory.devices.len() as i64).into())),
    Field::non_text("hidden", |task, _| Some((task.inventory.hidden.len() as i64).into())),
    Field::non_text("problems", |task, _| Some((task.inventory.problems.len() as i64).into())),
    Field::non_text("rdma", |task, _| Some((task.inventory.rdma.len() as i64).into())),
];

/// The attributes that devd's own probes set. These are valid even where no device has them.
pub(super) const BUILT_IN_ATTRIBUTES: &[&str] = &[
    "architecture",
    "chip",
    "compute_capability",
    "compute_instance",
    "compute_partition",
    "compute_units",
    "cores",
    "cpu_list",
    "cpu_quota",
    "driver",
    "driver_version",
    "gpu_instance",
    "health_detail",
    "hive_id",
    "logical_cpus",
    "memory_partition",
    "mig",
    "module_id",
    "multiprocessors",
    "numa_nodes",
    "nvlinks",
    "nvswitch_links",
    "online_cpus",
    "packages",
    "parent_uuid",
    "partition",
    "render_minor",
    "tensorflow_memory_limit",
    "tiles",
    "unified_memory",
    "xgmi_links",
];
