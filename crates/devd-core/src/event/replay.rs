//! Rebuilding a listing from its changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change::{Change, EventKind};
use super::task_key::{TaskKey, find_device};
use crate::{Address, Listing, Task, TaskId};

impl Listing {
    /// Applies one whole batch of [`super::ListingDiffer::advance`], giving the listing that it was made from,
    /// except for free memory and probe times.
    pub fn replay(&mut self, changes: impl IntoIterator<Item = Change>) {
        let is_dynamic = self.dynamic;
        let mut tasks: BTreeMap<TaskKey, Task> =
            self.tasks.drain(..).map(|task| (TaskKey::new(&task, is_dynamic), task)).collect();
        let mut device_changes = Vec::new();
        for change in changes {
            match change {
                Change::Snapshot(listing) => {
                    *self = Arc::unwrap_or_clone(listing);
                    return;
                }
                Change::Task(EventKind::TaskRemoved, task) => {
                    drop(tasks.remove(&TaskKey::new(&task, is_dynamic)))
                }
                Change::Task(_, task) => drop(tasks.insert(TaskKey::new(&task, is_dynamic), task)),
                Change::Device(kind, task, device) => device_changes.push((kind, task, device)),
            }
        }
        self.tasks = tasks.into_values().collect();
        if is_dynamic {
            self.tasks.sort_by_cached_key(|task| task.address.as_ref().and_then(Address::ip));
            for (task_index, task) in (0..).zip(&mut self.tasks) {
                task.id =
                    TaskId::new(task.id.job(), task_index).unwrap_or_else(|_| task.id.clone());
            }
        }
        for (kind, id, device) in device_changes {
            let Ok(index) = self.tasks.binary_search_by(|task| task.id.cmp(&id)) else { continue };
            let inventory = Arc::make_mut(&mut self.tasks[index].inventory);
            match (find_device(inventory, &device), kind) {
                (Ok(index), EventKind::DeviceRemoved) => drop(inventory.devices.remove(index)),
                (Err(_), EventKind::DeviceRemoved) => {}
                (Ok(index), _) => inventory.devices[index] = *device,
                (Err(index), _) => inventory.devices.insert(index, *device),
            }
        }
    }
}
