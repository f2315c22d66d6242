//! The result of one rule for one group of tasks.

use serde::Serialize;

use crate::listing::group_tasks_by;
use crate::string_enum::string_enum;
use crate::{Task, TaskId, Text};

string_enum! {
    /// The rule that produced a finding.
    Kind, "kind of finding" {
        /// Tasks that are not up.
        Missing = "missing",
        /// A task that was started as one member but listens on another member's address.
        Identity = "identity",
        /// Tasks with different cluster specs, or a master that cannot reload its own.
        ClusterMismatch = "cluster_mismatch",
        /// A failed device or a discovery problem.
        Unhealthy = "unhealthy",
        /// Tasks whose hardware differs from the majority of their job.
        Outlier = "outlier",
        /// Tasks that cannot each be assigned a distinct GPU.
        SharedDevice = "shared_device",
        /// An unmet `--expect`, `--expect-tasks` or `--require`, or nothing to evaluate.
        Expectation = "expectation",
        /// A difference from a saved listing.
        Baseline = "baseline",
        /// A TLS certificate that has expired or expires soon.
        Certificate = "certificate",
        /// A port that the job needs and cannot bind.
        Network = "network",
    }
}

impl Kind {
    /// The remedy of a finding for which the rule has no specific one.
    pub(super) fn get_default_remedy(self) -> &'static str {
        match self {
            Self::Missing => "start the server, or correct its address",
            Self::Identity | Self::ClusterMismatch => "compare `devd cluster` on those hosts",
            Self::Unhealthy => "exclude the host, and inspect its driver, plug-in and kernel log",
            Self::Outlier => "compare `devd list -o wide` on this host and on a peer",
            Self::SharedDevice => "give each task its own GPU",
            Self::Expectation => "use hosts that meet the expectation, or correct the flag",
            Self::Baseline => "restore the host, or save a new baseline if the change is intended",
            Self::Certificate => "renew the certificate, as with `devd certs DIR`",
            Self::Network => "free the port, or give the job another",
        }
    }

    /// The value of [`Finding::blames_hosts`] unless the rule overrides it. Configuration errors
    /// do not blame hosts, because replacing a host does not fix them.
    pub fn blames_hosts_by_default(self) -> bool {
        !matches!(
            self,
            Self::Identity
                | Self::ClusterMismatch
                | Self::SharedDevice
                | Self::Certificate
                | Self::Network
        )
    }
}

/// A failure or a warning that applies to a group of tasks, or to the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The rule that produced it.
    pub kind: Kind,
    /// The affected tasks. Empty if it applies to the whole cluster.
    pub tasks: Vec<TaskId>,
    /// The observed condition.
    pub detail: String,
    /// The suggested fix.
    pub remedy: Option<String>,
    /// The hosts of the affected tasks, sorted and deduplicated.
    pub hosts: Vec<Text>,
    /// Whether `hosts` are themselves at fault, so that a job should exclude them.
    /// Always false for a warning.
    pub blames_hosts: bool,
}

impl Finding {
    /// Creates a finding on `tasks`, or on the whole cluster if there are none.
    pub fn new(kind: Kind, tasks: &[&Task], detail: impl Into<String>) -> Self {
        let mut hosts: Vec<Text> =
            tasks.iter().filter_map(|task| task.host()).map(Text::from).collect();
        hosts.sort_unstable();
        hosts.dedup();
        Self {
            kind,
            tasks: tasks.iter().map(|task| task.id.clone()).collect(),
            detail: detail.into(),
            remedy: None,
            blames_hosts: kind.blames_hosts_by_default() && !tasks.is_empty(),
            hosts,
        }
    }

    /// Creates one finding for each distinct detail that `get_details` returns.
    pub(super) fn group_by_detail<'a, I: IntoIterator<Item = String>>(
        kind: Kind,
        tasks: &[&'a Task],
        get_details: impl FnMut(&'a Task) -> I,
    ) -> impl Iterator<Item = Self> {
        group_tasks_by(tasks, get_details)
            .into_iter()
            .map(move |(detail, tasks)| Self::new(kind, &tasks, detail))
    }

    /// Sets the suggested fix.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Sets [`Self::blames_hosts`].
    pub fn with_blame(self, blames_hosts: bool) -> Self {
        Self { blames_hosts, ..self }
    }
}
