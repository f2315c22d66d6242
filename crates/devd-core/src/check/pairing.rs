//! Pairs each task with its entry in a baseline.
//!
//! Removing a host from a hostfile renumbers the tasks after it, so the task name is the last
//! resort: tasks of one job are paired by host, then by address, then by name.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use crate::{Listing, Task};

pub(super) struct Pairing<'a> {
    tasks: &'a [Task],
    /// For each of `tasks`, its baseline entry.
    pub(super) baseline_entries: Vec<Option<&'a Task>>,
    /// The baseline entries that no task is paired with.
    pub(super) unpaired_entries: Vec<&'a Task>,
}

impl<'a> Pairing<'a> {
    pub(super) fn new(baseline: &'a Listing, listing: &'a Listing) -> Self {
        let mut pairing = Self {
            tasks: &listing.tasks,
            baseline_entries: vec![None; listing.tasks.len()],
            unpaired_entries: baseline.tasks.iter().collect(),
        };
        let get_host = |task: &'a Task| task.inventory.host.as_deref();
        let get_address = |task: &'a Task| task.address.as_ref();
        // DNS records have no stable order, so the names in a dynamic listing identify nothing.
        let has_stable_names = !(baseline.dynamic || listing.dynamic);
        let get_name = |task: &'a Task| has_stable_names.then_some(&task.id);

        // A task that is down reports no host. Pair it first, so that another task on the same
        // host cannot take its entry.
        pairing.pair_by_key_if(get_address, |entry, task| {
            get_host(entry).zip(get_host(task)).is_none_or(|(old, new)| old == new)
        });
        pairing.pair_by_key(|task| get_host(task).zip(get_name(task)));
        pairing.pair_by_key(get_host);
        pairing.pair_by_key(get_address);
        pairing.pair_by_key(|task| Some((get_address(task)?.host(), get_name(task)?)));
        pairing.pair_by_key(|task| Some(get_address(task)?.host()));
        pairing
            .pair_by_key(|task| (has_stable_names || task.address.is_none()).then_some(&task.id));
        pairing
    }

    fn pair_by_key<K: Eq + Hash>(&mut self, get_key: impl Fn(&'a Task) -> Option<K>) {
        self.pair_by_key_if(get_key, |_, _| true);
    }

    /// Pairs the unpaired tasks and entries that have equal jobs and keys, in task order.
    fn pair_by_key_if<K: Eq + Hash>(
        &mut self,
        get_key: impl Fn(&'a Task) -> Option<K>,
        is_compatible: impl Fn(&'a Task, &'a Task) -> bool,
    ) {
        let get_job_and_key = |task: &'a Task| Some((task.id.job(), get_key(task)?));
        let mut candidates = HashMap::<_, VecDeque<&Task>>::new();
        self.unpaired_entries.retain(|&entry| {
            let Some(key) = get_job_and_key(entry) else { return true };
            candidates.entry(key).or_default().push_back(entry);
            false
        });
        for (task, entry) in self.tasks.iter().zip(&mut self.baseline_entries) {
            if entry.is_none()
                && let Some(queue) = get_job_and_key(task).and_then(|key| candidates.get_mut(&key))
            {
                *entry = queue.pop_front_if(|candidate| is_compatible(candidate, task));
            }
        }
        self.unpaired_entries.extend(candidates.into_values().flatten());
        self.unpaired_entries.sort_by_key(|entry| &entry.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::State;
    use crate::check::fixtures::{
        create_listing, create_worker, create_workers, edit_inventory, renumber_tasks, set_down,
    };

    /// Returns the baseline task index that each of `tasks` is paired with.
    fn pair_tasks(baseline: Vec<Task>, tasks: Vec<Task>, dynamic: bool) -> Vec<Option<u32>> {
        let baseline = create_listing(baseline);
        let listing = Listing { dynamic, ..create_listing(renumber_tasks(tasks)) };
        let entries = Pairing::new(&baseline, &listing).baseline_entries;
        entries.iter().map(|entry| entry.map(|entry| entry.id.task())).collect()
    }

    #[test]
    fn the_host_takes_precedence_over_the_address_and_the_name() {
        let mut tasks = create_workers(&[1, 1]);
        edit_inventory(&mut tasks[0]).host = Some("gpu1".into());
        edit_inventory(&mut tasks[1]).host = Some("gpu0".into());
        assert_eq!(pair_tasks(create_workers(&[1, 1]), tasks, false), [Some(1), Some(0)]);
    }

    #[test]
    fn a_task_that_is_down_is_paired_by_address() {
        let mut task = create_worker(1, 1);
        set_down(&mut task, State::Refused);
        assert_eq!(pair_tasks(create_workers(&[1, 1]), vec![task], false), [Some(1)]);
    }

    #[test]
    fn tasks_on_one_host_are_distinguished_by_address() {
        let mut baseline = create_workers(&[1, 1, 1]);
        baseline.iter_mut().for_each(|task| edit_inventory(task).host = Some("vm".into()));
        let tasks = baseline[1..].to_vec();
        assert_eq!(pair_tasks(baseline, tasks, false), [Some(1), Some(2)]);
    }

    #[test]
    fn a_replacement_host_is_paired_by_name_unless_the_cluster_is_dynamic() {
        let pair = |dynamic| pair_tasks(create_workers(&[1]), vec![create_worker(9, 1)], dynamic);
        assert_eq!([pair(false), pair(true)], [[Some(0)], [None]]);
    }
}
