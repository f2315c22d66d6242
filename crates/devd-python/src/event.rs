//! `Event`.

use std::time::UNIX_EPOCH;

use devd::Change;
use pyo3::prelude::*;

use crate::device::Device;
use crate::listing::{Listing, Task};

/// One event of a watch. A snapshot has a `listing`, a task event a `report`, and a device event a
/// `device`.
#[pyclass(module = "devd", frozen, get_all)]
#[derive(Default)]
pub(crate) struct Event {
    event: &'static str,
    /// Seconds since the Unix epoch.
    time: f64,
    task: Option<String>,
    listing: Option<Py<Listing>>,
    report: Option<Py<Task>>,
    device: Option<Py<Device>>,
}

impl Event {
    pub(crate) fn from_event(py: Python<'_>, event: devd::Event) -> PyResult<Self> {
        let time = event.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let base = Self { time, ..Self::default() };
        Ok(match event.change {
            Change::Snapshot(listing) => Self {
                event: "snapshot",
                listing: Some(Py::new(py, Listing::new(listing))?),
                ..base
            },
            Change::Task(kind, task) => Self {
                event: kind.as_str(),
                task: Some(task.id.to_string()),
                report: Some(Py::new(py, Task::new(task))?),
                ..base
            },
            Change::Device(kind, task_id, device) => Self {
                event: kind.as_str(),
                task: Some(task_id.to_string()),
                device: Some(Py::new(py, Device::from_device(task_id, *device))?),
                ..base
            },
        })
    }
}

#[pymethods]
impl Event {
    fn __repr__(&self) -> String {
        format!("<Event {} {}>", self.event, self.task.as_deref().unwrap_or("of the cluster"))
    }
}
