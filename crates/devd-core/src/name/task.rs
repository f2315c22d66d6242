//! `TaskId`: the job, replica and index that identify a task.

use std::fmt;
use std::str::FromStr;

use super::spec::DeviceSpec;
use super::validate::{check_index, check_job};
use crate::text::quote_input;
use crate::{InputError, Text, bail_input, hostlist};

/// `/job:worker/replica:0/task:1`. Sorts by job, then by replica, then by index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    job: Text,
    replica: u32,
    task: u32,
}

impl TaskId {
    /// Creates the id of the task with index `task` in `job`, in replica 0.
    pub fn new(job: &str, task: u32) -> Result<Self, InputError> {
        Ok(Self { job: check_job(job)?, replica: 0, task: check_index(task.into())? })
    }

    /// The id of a machine that is not in a cluster.
    pub fn localhost() -> Self {
        Self { job: "localhost".into(), replica: 0, task: 0 }
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        &self.job
    }

    /// The replica, which is 0 unless a TensorFlow master reports another.
    pub fn replica(&self) -> u32 {
        self.replica
    }

    /// The task's index within its job.
    pub fn task(&self) -> u32 {
        self.task
    }

    /// The short form, such as `worker/1`.
    pub fn short_name(&self) -> String {
        fold_tasks([self])
    }

    /// The full name of one of this task's devices.
    pub(crate) fn device(&self, device_type: &str, index: u32) -> DeviceSpec {
        DeviceSpec {
            job: Some(self.job.clone()),
            replica: Some(self.replica),
            task: Some(self.task),
            device_type: Some(device_type.into()),
            device_index: Some(index),
        }
    }
}

impl DeviceSpec {
    /// The task that this name identifies, if its job and task index are set.
    pub fn task_id(&self) -> Option<TaskId> {
        let replica = self.replica.unwrap_or(0);
        Some(TaskId { job: self.job.clone()?, replica, task: self.task? })
    }

    /// Whether the job, replica and task index, where set, equal those of `id`.
    pub fn matches_task(&self, id: &TaskId) -> bool {
        self.task.is_none_or(|task| task == id.task)
            && self.replica.is_none_or(|replica| replica == id.replica)
            && self.job.as_ref().is_none_or(|job| *job == id.job)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/job:{}/replica:{}/task:{}", self.job, self.replica, self.task)
    }
}

impl FromStr for TaskId {
    type Err = InputError;

    /// Parses `/job:worker/task:1`, with or without a replica, or the short form `worker/1`.
    fn from_str(input: &str) -> Result<Self, InputError> {
        if let Some((job, task)) = input.split_once('/')
            && let Ok(task) = task.parse()
        {
            return Self::new(job, task);
        }
        let spec: DeviceSpec = input.parse()?;
        match spec.task_id() {
            Some(id) if spec.device_type.is_none() && spec.device_index.is_none() => Ok(id),
            _ => bail_input!(
                "not_a_task",
                "{} is not a task such as /job:worker/task:0",
                quote_input(input)
            ),
        }
    }
}

impl serde::Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Folds tasks into `ps/0 worker/3-5,11`.
pub fn fold_tasks<'a>(tasks: impl IntoIterator<Item = &'a TaskId>) -> String {
    let mut tasks: Vec<&TaskId> = tasks.into_iter().collect();
    tasks.sort_unstable();
    tasks.dedup();
    let format_job = |tasks: &[&TaskId]| {
        let indexes = hostlist::fold_numbers(tasks.iter().map(|id| u64::from(id.task)), 0);
        match tasks[0].replica {
            0 => format!("{}/{indexes}", tasks[0].job),
            replica => format!("{}/replica:{replica}/{indexes}", tasks[0].job),
        }
    };
    let jobs = tasks.chunk_by(|a, b| (&a.job, a.replica) == (&b.job, b.replica));
    jobs.map(format_job).collect::<Vec<_>>().join(" ")
}
