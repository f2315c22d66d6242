//! Matching tasks and devices between two listings.

use crate::inventory::get_sort_key;
use crate::{Address, Device, Inventory, Task, TaskId};

/// The identity of a task across successive listings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskKey {
    /// In a static cluster, a task keeps its name.
    Name(TaskId),
    /// In a dynamic cluster, task indices shift as DNS records change.
    Address(Address),
}

impl TaskKey {
    /// Returns the key of `task`. `is_dynamic` is its listing's `dynamic`.
    pub fn new(task: &Task, is_dynamic: bool) -> Self {
        match &task.address {
            Some(address) if is_dynamic => Self::Address(address.clone()),
            _ => Self::Name(task.id.clone()),
        }
    }
}

/// The index of the device with `device`'s name, or else the index at which it would be inserted.
pub(super) fn find_device(inventory: &Inventory, device: &Device) -> Result<usize, usize> {
    inventory.devices.binary_search_by(|other| get_sort_key(other).cmp(&get_sort_key(device)))
}
