//! `Device`, a reference to one device in a task's inventory.

use std::num::NonZeroU64;
use std::sync::Arc;

use devd::NamedDevice;
use pyo3::prelude::*;

use crate::json::{
    Reduction, deserialize_task, reduce_to, serialize_task, to_python_data, to_value_error,
};

/// One device. An unknown property is `None`.
#[pyclass(module = "devd", frozen, eq, hash)]
pub(crate) struct Device {
    task: Arc<devd::Task>,
    inventory_index: usize,
}

impl Device {
    /// Wraps each device of `task`.
    pub(crate) fn wrap_all(task: Arc<devd::Task>) -> impl Iterator<Item = Self> {
        (0..task.inventory.devices.len())
            .map(move |inventory_index| Self { task: task.clone(), inventory_index })
    }

    /// Wraps a device without the rest of its task's inventory.
    pub(crate) fn from_device(task_id: devd::TaskId, device: devd::Device) -> Self {
        Self { task: build_single_device_task(task_id, device).into(), inventory_index: 0 }
    }

    fn as_named(&self) -> NamedDevice<'_> {
        let device = &self.task.inventory.devices[self.inventory_index];
        NamedDevice { task: &self.task.id, device }
    }
}

fn build_single_device_task(task_id: devd::TaskId, device: devd::Device) -> devd::Task {
    let inventory = devd::Inventory { devices: vec![device], ..Default::default() };
    devd::Task::up(task_id, None, inventory.into())
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.task.id == other.task.id && self.as_named().eq_ignoring_free_memory(&other.as_named())
    }
}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.as_named().spec().hash(state);
    }
}

/// Defines the methods of `Device`, with one getter for each `name: type = |device| value;`.
macro_rules! define_device_methods {
    ($($getter:ident: $value_type:ty = |$device:ident| $value:expr;)+) => {
        #[pymethods]
        impl Device {
            $(#[getter]
            fn $getter(&self) -> $value_type {
                let $device = self.as_named().device;
                $value
            })+

            #[getter]
            fn name(&self) -> String {
                self.as_named().to_string()
            }

            #[getter]
            fn attributes(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
                to_python_data(py, &self.as_named().attributes)
            }

            /// Every field of the device in `devd list -o json`.
            fn to_dict(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
                to_python_data(py, &self.as_named())
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py>> {
                let device = self.as_named().device.clone();
                let task = build_single_device_task(self.task.id.clone(), device);
                reduce_to::<Self, _>(py, (serialize_task(task)?,))
            }

            #[staticmethod]
            fn _unpickle(json: &str) -> PyResult<Self> {
                let device = Self::wrap_all(deserialize_task(json)?.into()).next();
                device.ok_or_else(|| to_value_error("the pickle contains no device"))
            }

            fn __repr__(&self) -> String {
                let suffix = if self.simulated() { " (simulated)" } else { "" };
                format!("<Device {}{suffix}>", self.as_named())
            }
        }
    };
}

define_device_methods! {
    device_type: &str = |device| &device.device_type;
    index: u32 = |device| device.index;
    incarnation: Option<u64> = |device| device.incarnation.map(NonZeroU64::get);
    vendor: Option<&str> = |device| device.vendor.as_deref();
    model: Option<&str> = |device| device.model.as_deref();
    uuid: Option<&str> = |device| device.uuid.as_deref();
    pci: Option<&str> = |device| device.pci.as_deref();
    numa_node: Option<u32> = |device| device.numa_node;
    memory_bytes: Option<u64> = |device| device.memory_bytes;
    memory_free_bytes: Option<u64> = |device| device.memory_free_bytes;
    health: &'static str = |device| device.health.as_str();
    priority: i32 = |device| device.priority;
    simulated: bool = |device| device.simulated;
}
