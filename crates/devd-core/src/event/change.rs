//! The events of a watch, and their JSON form.

use std::sync::Arc;
use std::time::SystemTime;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::string_enum::string_enum;
use crate::{Device, Listing, NamedDevice, Task, TaskId};

string_enum! {
    /// What happened to a task or to one of its devices.
    EventKind, "kind of event" {
        /// The task replies again, or for the first time.
        TaskUp = "task_up",
        /// The task stopped replying, or is now missing for another cause.
        TaskDown = "task_down",
        /// The task replies with new incarnations.
        TaskRestarted = "task_restarted",
        /// The task was added to the cluster spec.
        TaskAdded = "task_added",
        /// The task was removed from the cluster spec.
        TaskRemoved = "task_removed",
        /// The task's address, problems, notes, hidden devices, RDMA ports or certificate changed.
        TaskChanged = "task_changed",
        /// The task lists a new device.
        DeviceAdded = "device_added",
        /// The task no longer lists a device.
        DeviceRemoved = "device_removed",
        /// Something other than a device's free memory changed.
        DeviceChanged = "device_changed",
    }
}

/// One step of a watch.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The whole cluster, which comes first.
    Snapshot(Arc<Listing>),
    /// A change to a task, with the task as it now is (or last was, if removed).
    Task(EventKind, Task),
    /// A change to a device, with the device as it now is (or last was, if removed).
    Device(EventKind, TaskId, Box<Device>),
}

/// A change, with its time.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// When the change was detected.
    pub time: SystemTime,
    /// What changed.
    pub change: Change,
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, task) = match &self.change {
            Change::Snapshot(_) => ("snapshot", None),
            Change::Task(kind, task) => (kind.as_str(), Some(&task.id)),
            Change::Device(kind, task, _) => (kind.as_str(), Some(task)),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("event", kind)?;
        map.serialize_entry("task", &task)?;
        map.serialize_entry("time", &humantime::format_rfc3339_millis(self.time).to_string())?;
        match &self.change {
            Change::Snapshot(listing) => {
                map.serialize_entry("complete", &listing.is_complete())?;
                if let Some(error) = &listing.cluster_error {
                    map.serialize_entry("cluster_error", error)?;
                }
                map.serialize_entry("tasks", &listing.tasks)?;
            }
            Change::Task(_, task) => {
                map.serialize_entry("address", &task.address)?;
                map.serialize_entry("state", &task.state)?;
                map.serialize_entry("detail", &task.detail)?;
                map.serialize_entry("report", task)?;
            }
            Change::Device(_, task, device) => {
                map.serialize_entry("device", &NamedDevice { task, device })?
            }
        }
        map.end()
    }
}
