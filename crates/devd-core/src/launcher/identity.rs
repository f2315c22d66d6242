//! The result of identifying a rank.

use crate::{Address, Cluster, TaskId, Text};

/// One rank's position in its job, and the location of the job's coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankIdentity {
    /// The name of the launcher, for messages: `torchrun`, `Slurm`, `cluster spec`.
    pub launcher: &'static str,
    /// Equal on all ranks of a job, and different between jobs as far as the variables allow. It
    /// is not a secret, and does not depend on `size`.
    pub job_id: String,
    /// Less than `size`.
    pub rank: u32,
    /// The number of ranks, from 1 to [`MAX_TASKS`](crate::limits::MAX_TASKS).
    pub size: u32,
    /// The task id of this rank.
    pub task_id: TaskId,
    /// This rank's host, spelled as in `hosts`, if the launcher names it.
    pub host: Option<Text>,
    /// Where the coordinator listens.
    pub coordinator: Coordinator,
    /// Whether this rank is the coordinator, which need not be rank 0.
    pub is_coordinator: bool,
    /// The hosts of all ranks, for naming the absent ones.
    pub hosts: RankHosts,
    /// This rank's own entry in the cluster spec, whose port must be free.
    pub entry: Option<Address>,
    /// The cluster, if rank N is its member N.
    pub cluster: Option<Cluster>,
}

impl RankIdentity {
    /// Returns the task id of `rank`, or `None` if it is not less than `size`.
    pub fn get_task_id(&self, rank: u32) -> Option<TaskId> {
        match &self.cluster {
            Some(cluster) => Some(cluster.members().get(rank as usize)?.id.clone()),
            None => TaskId::new(self.task_id.job(), rank).ok().filter(|_| rank < self.size),
        }
    }
}

/// Where the coordinator listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coordinator {
    /// The host and the preferred port. On the coordinator itself the host may be `localhost`
    /// although other ranks are remote: AWS Batch and PyTorchJob do not give it its own address.
    pub address: Address,
    /// Who else uses the port of `address`.
    pub port_use: PortUse,
    /// Set on a coordinator whose machine does not have `address`. Either the address is translated
    /// to it, or it duplicates a rank on the machine that does.
    pub is_foreign: bool,
}

/// Who else uses the coordinator's preferred port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortUse {
    /// The job binds the port after the check, so it must be free.
    Job,
    /// torchrun's agent may be listening on the port, so the coordinator must use another.
    HeldByLauncher,
    /// The job does not need the port. A daemon or another check may have it.
    CheckOnly,
}

/// The hosts that a launcher names for its ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RankHosts {
    /// The launcher names no host but the coordinator's.
    #[default]
    Unknown,
    /// The host of each rank, in rank order.
    ByRank(Vec<Text>),
    /// The number of ranks on each host, where the order of the ranks is unknown.
    Counts(Vec<HostRankCount>),
}

/// The number of ranks on one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRankCount {
    /// The host, as the launcher spells it.
    pub host: Text,
    /// At least 1.
    pub rank_count: u32,
}
