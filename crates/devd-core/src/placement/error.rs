//! The errors of placement.

use std::collections::BTreeMap;

use crate::listing::describe_failures;
use crate::name::fold_tasks;
use crate::policy::ConflictError;
use crate::text::{format_list, truncate_text};
use crate::{DeviceSpec, Task, TaskId, Text};

/// Why no device was selected. The payloads are boxed to keep `Result`s small.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PlacementError {
    /// The request names something that the cluster does not have.
    #[error(transparent)]
    NoMatch(Box<NoMatchError>),
    /// The result depends on a missing task.
    #[error(transparent)]
    Undecided(Box<UndecidedError>),
    /// The device policy forbids copying an input.
    #[error(transparent)]
    Conflict(#[from] Box<ConflictError>),
}

impl From<NoMatchError> for PlacementError {
    fn from(error: NoMatchError) -> Self {
        Self::NoMatch(error.into())
    }
}

impl From<UndecidedError> for PlacementError {
    fn from(error: UndecidedError) -> Self {
        Self::Undecided(error.into())
    }
}

/// The part of a request that matches nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum NoMatchError {
    /// No usable device matches the name and the types.
    #[error(
        "no device matches {}; there are: {}",
        describe_request(spec, types),
        describe_devices(tasks)
    )]
    Device {
        /// The requested name.
        spec: DeviceSpec,
        /// The types that the operation supports.
        types: Vec<Text>,
        /// The tasks that match `spec`, or every task if none does.
        tasks: Vec<Task>,
    },
    /// The request's `from` task does not exist.
    #[error("the 'from' task {task} is not in the cluster")]
    FromTask {
        /// The requested task.
        task: TaskId,
    },
    /// An input's device does not exist, or has failed.
    #[error("the input device {device} is not a usable device of the cluster")]
    Input {
        /// The input's full device name.
        device: DeviceSpec,
    },
}

/// The part of a request that depends on a missing task.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum UndecidedError {
    /// A missing task could have a better candidate.
    #[error(
        "cannot place {}: a missing task could change the result; {}",
        describe_request(spec, types),
        describe_failures(missing_tasks)
    )]
    Device {
        /// The requested name.
        spec: DeviceSpec,
        /// The types that the operation supports.
        types: Vec<Text>,
        /// The missing tasks that could have a better candidate.
        missing_tasks: Vec<Task>,
    },
    /// An input's task is missing.
    #[error("cannot verify the input device {device}: its task is missing; {}", describe_failures([task]))]
    Input {
        /// The input's full device name.
        device: DeviceSpec,
        /// The missing task.
        task: Task,
    },
}

fn describe_request(spec: &DeviceSpec, types: &[Text]) -> String {
    match types {
        [] => format!("'{spec}'"),
        types => format!("'{spec}' with a type among {}", format_list(types, 8)),
    }
}

/// Lists the devices of `tasks`, grouping tasks that have the same device names.
fn describe_devices(tasks: &[Task]) -> String {
    let mut groups = BTreeMap::<String, Vec<&TaskId>>::new();
    for task in tasks {
        let names = task
            .devices()
            .map(|device| device.short_name() + if device.is_usable() { "" } else { " (failed)" });
        let description = match (task.is_up(), task.inventory.problems.first()) {
            (false, _) => task.state.to_string(),
            (true, None) => format_list(names, 12),
            (true, Some(problem)) => {
                format!(
                    "{}, and a problem: {}",
                    format_list(names, 12),
                    truncate_text(problem, 200)
                )
            }
        };
        groups.entry(description).or_default().push(&task.id);
    }
    let groups = groups.into_iter().map(|(description, tasks)| {
        format!("{} [{description}]", truncate_text(&fold_tasks(tasks), 80))
    });
    format_list(groups, 5)
}
