//! The tasks of a cluster at one point in time.

use std::collections::BTreeMap;

use super::task::{NamedDevice, State, Task, group_tasks_by};
use crate::name::fold_tasks;
use crate::text::{format_count, format_list, truncate_text};
use crate::{Filters, InputError, TaskId, Text, bail_input};

/// Every requested task, with its inventory or its failure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The tasks, sorted by job and then by index.
    pub tasks: Vec<Task>,
    /// Whether task indices come from DNS records, so that only addresses identify tasks.
    pub dynamic: bool,
    /// The task that produced the listing, if it is a cluster member. Placement prefers its devices.
    pub own: Option<TaskId>,
    /// Why the cluster spec could not be reloaded, if the tasks come from the last valid one.
    pub cluster_error: Option<Text>,
}

impl Listing {
    /// Creates a listing from `tasks` in any order. Rejects duplicate names.
    pub fn new(mut tasks: Vec<Task>) -> Result<Self, InputError> {
        crate::hostlist::check_host_count(tasks.len() as u64)?;
        tasks.sort_by(|a, b| a.id.cmp(&b.id));
        if let Some([duplicate, _]) = tasks.array_windows().find(|[a, b]| a.id == b.id) {
            bail_input!("duplicate_key", "task {} is listed twice", duplicate.id);
        }
        Ok(Self { tasks, ..Self::default() })
    }

    /// Returns the task named `id`.
    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.binary_search_by(|task| task.id.cmp(id)).ok().map(|index| &self.tasks[index])
    }

    /// Iterates over the devices of every task, in task order.
    pub fn devices(&self) -> impl Iterator<Item = NamedDevice<'_>> {
        self.tasks.iter().flat_map(Task::devices)
    }

    /// Returns the device at `index` in [`Self::devices`].
    pub fn device(&self, index: usize) -> Result<NamedDevice<'_>, InputError> {
        self.devices().nth(index).ok_or_else(|| {
            let device_count = format_count(self.devices().count(), "device");
            InputError::new(
                "index_out_of_range",
                format!("there is no device {index} in a list of {device_count}"),
            )
        })
    }

    /// Iterates over the tasks that are not up.
    pub fn missing_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| !task.is_up())
    }

    /// Whether every task is up and none had a discovery problem.
    pub fn is_complete(&self) -> bool {
        self.tasks.iter().all(Task::is_complete)
    }

    /// Groups the tasks that are not up by state.
    pub fn group_missing_by_state(&self) -> BTreeMap<State, Vec<&Task>> {
        group_tasks_by(&Vec::from_iter(self.missing_tasks()), |task| [task.state])
    }

    /// Formats a progress line with the tasks that are still missing.
    pub fn describe_pending(&self) -> String {
        let groups = self.group_missing_by_state().into_iter().map(|(state, tasks)| {
            format!(
                "; waiting for {} ({state})",
                truncate_text(&fold_tasks(tasks.iter().map(|task| &task.id)), 60)
            )
        });
        let up_count = self.tasks.len() - self.missing_tasks().count();
        format!(
            "{up_count} of {} up{}",
            format_count(self.tasks.len(), "task"),
            groups.collect::<String>()
        )
    }

    /// Lists the missing tasks and their failures, within the size of a gRPC status.
    pub fn describe_missing(&self) -> String {
        let total = format_count(self.tasks.len(), "task");
        format!(
            "{} of {total} missing; {}",
            self.missing_tasks().count(),
            describe_failures(self.missing_tasks())
        )
    }

    /// Describes [`Self::cluster_error`] and its consequence.
    pub fn describe_cluster_error(&self) -> Option<String> {
        let error = self.cluster_error.as_ref()?;
        Some(format!(
            "the cluster spec cannot be reloaded, so the last valid one is in use: {error}"
        ))
    }

    /// Returns the tasks that `filters` could match, each with only its matching devices.
    #[must_use]
    pub fn apply_filters(&self, filters: &Filters) -> Self {
        let tasks = self.tasks.iter().filter(|task| filters.matches_task(&task.id));
        self.with_tasks(
            tasks.map(|task| {
                task.filter_devices(|_, device| filters.matches_device(&task.id, device))
            }),
        )
    }

    /// Returns this listing's metadata with other `tasks`, which must be sorted.
    pub(crate) fn with_tasks(&self, tasks: impl Iterator<Item = Task>) -> Self {
        Self {
            tasks: tasks.collect(),
            dynamic: self.dynamic,
            own: self.own.clone(),
            cluster_error: self.cluster_error.clone(),
        }
    }
}

/// Lists `missing_tasks` by state with their failure details, within the size of a gRPC status.
pub(crate) fn describe_failures<'a>(missing_tasks: impl IntoIterator<Item = &'a Task>) -> String {
    let describe_task = |task: &&Task| {
        let detail = task.detail.as_deref().unwrap_or_default();
        format!("{} ({})", task.id, truncate_text(detail, 160))
    };
    let describe_group = |(state, tasks): (State, Vec<&Task>)| match tasks.len() {
        0..=4 => format!("{state}: {}", format_list(tasks.iter().map(describe_task), 4)),
        _ => {
            let names = fold_tasks(tasks.iter().map(|task| &task.id));
            format!("{state}: {}, such as {}", truncate_text(&names, 500), describe_task(&tasks[0]))
        }
    };
    let groups = group_tasks_by(&Vec::from_iter(missing_tasks), |task| [task.state]);
    groups.into_iter().map(describe_group).collect::<Vec<_>>().join("; ")
}
