//! One task of a listing.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use crate::string_enum::string_enum;
use crate::{Address, Device, DeviceSpec, Inventory, TaskId, Text};

string_enum! {
    /// The outcome of the request for a task's inventory.
    State, "state" {
        /// The task replied.
        Up = "up",
        /// The host name does not resolve.
        Unresolved = "unresolved",
        /// Nothing listens on the port.
        Refused = "refused",
        /// The TCP connection failed or timed out.
        Unreachable = "unreachable",
        /// The connection succeeded, but the request timed out.
        Silent = "silent",
        /// TLS or an allowlist rejected the connection, on either side.
        Denied = "denied",
        /// Another service listens on the port, or the reply is malformed.
        Invalid = "invalid",
    }
}

/// One task in a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The task's name in the listed cluster.
    pub id: TaskId,
    /// The address that was dialed. `None` for this process, and behind a TensorFlow master.
    pub address: Option<Address>,
    /// The outcome of the request.
    pub state: State,
    /// The failure message, if the task is not up.
    pub detail: Option<Text>,
    /// The reported inventory. Empty unless the task is up.
    pub inventory: Arc<Inventory>,
    /// The time of the oldest probe result in `inventory`.
    pub probed_at: Option<SystemTime>,
    /// The name that the task was started with, if that is another member of this cluster.
    pub answers_as: Option<TaskId>,
}

impl Task {
    /// Creates a task that replied with `inventory`.
    pub fn up(id: TaskId, address: Option<Address>, inventory: Arc<Inventory>) -> Self {
        Self {
            id,
            address,
            state: State::Up,
            detail: None,
            inventory,
            probed_at: None,
            answers_as: None,
        }
    }

    /// Creates a task whose request failed.
    pub fn down(id: TaskId, address: Option<Address>, state: State, detail: Text) -> Self {
        static EMPTY: LazyLock<Arc<Inventory>> = LazyLock::new(Arc::default);
        Self { state, detail: Some(detail), ..Self::up(id, address, EMPTY.clone()) }
    }

    /// Whether the task replied.
    pub fn is_up(&self) -> bool {
        self.state == State::Up
    }

    /// Whether the task is up and had no discovery problem.
    pub fn is_complete(&self) -> bool {
        self.is_up() && self.inventory.problems.is_empty()
    }

    /// Iterates over the task's devices, with their full names.
    pub fn devices(&self) -> impl Iterator<Item = NamedDevice<'_>> + Clone {
        self.inventory.devices.iter().map(|device| NamedDevice { task: &self.id, device })
    }

    /// Returns the host of the task's address, or else the host name that the task reported.
    pub fn host(&self) -> Option<&str> {
        self.address.as_ref().map(Address::host).or(self.inventory.host.as_deref())
    }

    /// Returns `detail` without this task's address, so that equivalent failures compare equal.
    pub fn format_cause(&self) -> String {
        let detail = self.detail.as_deref().unwrap_or(self.state.as_str());
        let Some(address) = &self.address else { return detail.to_owned() };
        let port = format!("port {}", address.port());
        detail.replace(&address.to_string(), &port).replace(&format!(" '{}'", address.host()), "")
    }

    /// Returns this task with only the devices that `predicate` accepts, given their list index.
    pub(crate) fn filter_devices(&self, predicate: impl Fn(usize, &Device) -> bool) -> Self {
        let source = &*self.inventory;
        let retained =
            source.devices.iter().enumerate().filter(|(index, device)| predicate(*index, device));
        if retained.clone().count() == source.devices.len() {
            return self.clone();
        }
        let inventory = Inventory {
            devices: retained.map(|(_, device)| device.clone()).collect(),
            host: source.host.clone(),
            started_as: source.started_as.clone(),
            hidden: source.hidden.clone(),
            problems: source.problems.clone(),
            notes: source.notes.clone(),
            rdma: source.rdma.clone(),
            ..*source
        };
        Self { inventory: Arc::new(inventory), ..self.clone() }
    }
}

/// A device and its task's name. It displays as the full device name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedDevice<'a> {
    /// The task that owns the device.
    pub task: &'a TaskId,
    /// The device.
    pub device: &'a Device,
}

impl NamedDevice<'_> {
    /// Returns the full device name.
    pub fn spec(&self) -> DeviceSpec {
        self.task.device(&self.device.device_type, self.device.index)
    }
}

impl std::ops::Deref for NamedDevice<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device
    }
}

impl fmt::Display for NamedDevice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/device:{}:{}", self.task, self.device_type, self.index)
    }
}

/// Groups `tasks` by the keys that `get_keys` returns. A task appears at most once in a group.
pub fn group_tasks_by<'a, K: Ord, I: IntoIterator<Item = K>>(
    tasks: &[&'a Task],
    mut get_keys: impl FnMut(&'a Task) -> I,
) -> BTreeMap<K, Vec<&'a Task>> {
    let mut groups = BTreeMap::<K, Vec<&Task>>::new();
    for &task in tasks {
        for key in get_keys(task) {
            let group = groups.entry(key).or_default();
            if !group.last().is_some_and(|&last| std::ptr::eq(last, task)) {
                group.push(task);
            }
        }
    }
    groups
}
