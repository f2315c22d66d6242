//! The inputs that identify a rank, other than environment variables.

use crate::{ClusterSpec, Filters, TaskId};

/// The flags of `check --join`, and the facts about this machine that need I/O.
#[derive(Clone, Copy, Debug, Default)]
pub struct RankOptions<'a> {
    /// The loaded value of `--cluster`: a cluster spec or a node file.
    pub cluster_spec: Option<&'a ClusterSpec>,
    /// Whether `cluster_spec` came from `--cluster env`.
    pub is_cluster_env: bool,
    /// The members of `cluster_spec` whose host is this machine, narrowed by `--listen`. Not read
    /// if the spec or `--task` names the own task.
    pub local_tasks: &'a [TaskId],
    /// This machine's host name.
    pub host_name: &'a str,
    /// `--coordinator HOST[:PORT]`.
    pub coordinator: Option<&'a str>,
    /// `--job`.
    pub job: Option<&'a str>,
    /// `--task`.
    pub task: Option<u32>,
    /// `--port`, only if it was given.
    pub port: Option<u16>,
    /// `--expect-tasks`: the size of the job if the launcher gives none.
    pub expected_task_count: Option<u32>,
    /// `--filter`. The first member of `cluster_spec` that matches is the coordinator.
    pub filters: Option<&'a Filters>,
}
