//! The changes between successive listings, filtered by one query.
//!
//! Listings are held and compared unfiltered, so that all watchers share them. The query is applied
//! only to the tasks that differ, so a watcher's allocations are proportional to the change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::change::{Change, EventKind};
use super::task_key::{TaskKey, find_device};
use crate::{Device, DeviceQuery, InputError, Inventory, Listing, Task, TaskId};

/// The indices of one task in the previous and in the current listing.
#[derive(Clone, Copy)]
struct TaskPair {
    old: Option<u32>,
    new: Option<u32>,
}

/// Turns successive listings into changes.
#[derive(Default)]
pub struct ListingDiffer {
    query: DeviceQuery,
    /// Held only until the current batch has been taken.
    previous: Arc<Listing>,
    current: Option<Arc<Listing>>,
    /// The tasks of the current batch that have not been taken.
    pending: std::vec::IntoIter<TaskPair>,
    is_snapshot: bool,
    is_validated: bool,
    /// The last inventory of each task that is down, to distinguish a restart from a recovery.
    inventories_before_down: HashMap<TaskKey, Arc<Inventory>>,
}

impl ListingDiffer {
    /// A differ that reports only what `query` matches.
    pub fn new(query: DeviceQuery) -> Self {
        Self { query, ..Self::default() }
    }

    /// All changes since the last listing, or a snapshot for the first.
    pub fn advance(&mut self, listing: Arc<Listing>) -> Result<Vec<Change>, InputError> {
        self.start_batch(listing);
        self.take_changes(usize::MAX)
    }

    /// Finds the tasks of `listing` that may have changed, and returns whether there is anything
    /// for [`Self::take_changes`]. The previous batch must have been taken.
    pub fn start_batch(&mut self, listing: Arc<Listing>) -> bool {
        let previous = self.current.replace(listing.clone());
        self.is_snapshot = previous.is_none();
        let previous = previous.unwrap_or_default();
        let mut pairs = find_changed_tasks(&previous, &listing);
        let filters = &self.query.filters;
        let is_visible = |listing: &Listing, index: &u32| {
            filters.matches_task(&listing.tasks[*index as usize].id)
        };
        pairs.retain_mut(|TaskPair { old, new }| {
            *old = old.filter(|index| is_visible(&previous, index));
            *new = new.filter(|index| is_visible(&listing, index));
            old.or(*new).is_some()
        });
        // Removals go first, since another task may now have a removed one's index.
        pairs.sort_by_key(|pair| pair.new.is_some());
        self.pending = pairs.into_iter();
        if self.has_pending_tasks() {
            self.previous = previous;
        }
        self.is_snapshot || self.has_pending_tasks()
    }

    /// Whether [`Self::take_changes`] has more of the current batch.
    pub fn has_pending_tasks(&self) -> bool {
        self.pending.len() > 0
    }

    /// The changes of the batch's next tasks, as many as have about `max_devices` devices. The
    /// first batch yields parts of the snapshot.
    pub fn take_changes(&mut self, max_devices: usize) -> Result<Vec<Change>, InputError> {
        let (previous, current) = (self.previous.clone(), self.current.clone().unwrap_or_default());
        if let Some(selector) = self.query.selector.as_ref().filter(|_| !self.is_validated) {
            selector.evaluate(&current)?;
            self.is_validated = true;
        }
        let (mut pairs, mut device_count) = (Vec::new(), 0);
        while device_count < max_devices
            && let Some(pair) = self.pending.next()
        {
            let old = pair.old.map(|index| &previous.tasks[index as usize]);
            let new = pair.new.map(|index| &current.tasks[index as usize]);
            device_count += 1 + new.or(old).map_or(0, |task| task.inventory.devices.len());
            pairs.push((old, new));
        }
        if !self.has_pending_tasks() {
            (self.pending, self.previous) = Default::default();
        }

        let old_tasks = pairs.iter().filter_map(|(old, _)| old.cloned());
        let new_tasks = pairs.iter().filter_map(|(_, new)| new.cloned());
        let new_visible = self.query.apply_to_subset(current.with_tasks(new_tasks))?;
        if self.is_snapshot {
            return Ok(vec![Change::Snapshot(Arc::new(new_visible))]);
        }
        let old_visible = self.query.apply_to_subset(previous.with_tasks(old_tasks))?;
        let (mut old_visible, mut new_visible) =
            (old_visible.tasks.into_iter(), new_visible.tasks.into_iter());
        let mut changes = Vec::new();
        for (old, new) in pairs {
            let old = old.and_then(|unfiltered| Some((unfiltered, old_visible.next()?)));
            let new = new.and_then(|unfiltered| Some((unfiltered, new_visible.next()?)));
            match (old, new) {
                (Some((old, old_visible)), Some((new, new_visible))) => {
                    let kind =
                        self.classify_state_change(old, new, current.dynamic).or_else(|| {
                            compare_visible_tasks(&old_visible, &new_visible, &mut changes)
                        });
                    changes.extend(kind.map(|kind| Change::Task(kind, new_visible)));
                }
                (Some((old, visible)), None) => {
                    self.inventories_before_down.remove(&TaskKey::new(old, current.dynamic));
                    changes.push(Change::Task(EventKind::TaskRemoved, visible));
                }
                (None, new) => changes
                    .extend(new.map(|(_, visible)| Change::Task(EventKind::TaskAdded, visible))),
            }
        }
        Ok(changes)
    }

    /// Whether the task went down, came up or restarted.
    fn classify_state_change(
        &mut self,
        old: &Task,
        new: &Task,
        is_dynamic: bool,
    ) -> Option<EventKind> {
        let key = || TaskKey::new(new, is_dynamic);
        match (old.is_up(), new.is_up()) {
            (true, false) => {
                self.inventories_before_down.insert(key(), old.inventory.clone());
                Some(EventKind::TaskDown)
            }
            (false, false) => (old.state != new.state).then_some(EventKind::TaskDown),
            (false, true) => match self.inventories_before_down.remove(&key()) {
                Some(before) if has_restarted(&before, &new.inventory) => {
                    Some(EventKind::TaskRestarted)
                }
                _ => Some(EventKind::TaskUp),
            },
            (true, true) => {
                has_restarted(&old.inventory, &new.inventory).then_some(EventKind::TaskRestarted)
            }
        }
    }
}

/// Pairs the tasks of two listings, and omits those that are certainly unchanged.
fn find_changed_tasks(previous: &Listing, current: &Listing) -> Vec<TaskPair> {
    let is_unchanged = |old: &Task, new: &Task| {
        Arc::ptr_eq(&old.inventory, &new.inventory)
            && (old.state, &old.answers_as) == (new.state, &new.answers_as)
    };
    let mut pairs = Vec::new();
    // Usually the members are the same, which needs no map.
    let has_same_members = previous.tasks.len() == current.tasks.len()
        && (0..).zip(previous.tasks.iter().zip(&current.tasks)).all(|(index, (old, new))| {
            if !is_unchanged(old, new) {
                pairs.push(TaskPair { old: Some(index), new: Some(index) });
            }
            old.id == new.id && old.address == new.address
        });
    if has_same_members {
        return pairs;
    }
    pairs.clear();
    let get_key = |task| TaskKey::new(task, current.dynamic);
    let mut old_indices: BTreeMap<TaskKey, u32> =
        previous.tasks.iter().map(get_key).zip(0..).collect();
    for (index, new) in (0..).zip(&current.tasks) {
        let old_index = old_indices.remove(&get_key(new));
        let old = old_index.map(|index| &previous.tasks[index as usize]);
        if !old.is_some_and(|old| {
            is_unchanged(old, new) && (&old.id, &old.address) == (&new.id, &new.address)
        }) {
            pairs.push(TaskPair { old: old_index, new: Some(index) });
        }
    }
    pairs.extend(old_indices.into_values().map(|index| TaskPair { old: Some(index), new: None }));
    pairs
}

/// A restart changes every incarnation; replacing a device changes only that device's.
fn has_restarted(old: &Inventory, new: &Inventory) -> bool {
    let mut incarnations = new.devices.iter().filter_map(|device| {
        Some((old.devices[find_device(old, device).ok()?].incarnation, device.incarnation))
    });
    incarnations.next().is_some_and(|(a, b)| a != b) && incarnations.all(|(a, b)| a != b)
}

/// Appends the device changes, and returns `TaskChanged` if anything else differs.
fn compare_visible_tasks(old: &Task, new: &Task, changes: &mut Vec<Change>) -> Option<EventKind> {
    let (before, after) = (&old.inventory, &new.inventory);
    compare_devices(&new.id, before, after, changes);
    let is_same = old.address == new.address
        && old.answers_as == new.answers_as
        && before.problems == after.problems
        && before.hidden == after.hidden
        && before.notes == after.notes
        && before.rdma == after.rdma
        && before.cluster_fingerprint == after.cluster_fingerprint
        && before.certificate_expires_at == after.certificate_expires_at;
    (!is_same).then_some(EventKind::TaskChanged)
}

fn compare_devices(task: &TaskId, old: &Inventory, new: &Inventory, changes: &mut Vec<Change>) {
    let create_change =
        |kind, device: &Device| Change::Device(kind, task.clone(), Box::new(device.clone()));
    let removed = old.devices.iter().filter(|device| find_device(new, device).is_err());
    changes.extend(removed.map(|device| create_change(EventKind::DeviceRemoved, device)));
    changes.extend(new.devices.iter().filter_map(|device| match find_device(old, device) {
        Ok(index) if old.devices[index].eq_ignoring_free_memory(device) => None,
        Ok(_) => Some(create_change(EventKind::DeviceChanged, device)),
        Err(_) => Some(create_change(EventKind::DeviceAdded, device)),
    }));
}

#[cfg(test)]
mod tests;
