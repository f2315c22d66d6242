//! A parsed cluster spec: a cluster and the metadata that its source provides.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use super::members::{Cluster, Member};
use crate::name::is_portable;
use crate::{Address, TaskId, Text};

/// A cluster as read from a file, a flag or the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSpec {
    /// The tasks and their addresses.
    pub cluster: Cluster,
    /// Jobs that are declared but have no tasks.
    pub empty_jobs: Vec<Text>,
    /// The task that the spec assigns to this process. It may be absent from `cluster`.
    pub own: Option<TaskId>,
    /// Whether the spec is Kubeflow's `sparseCluster`, which contains only part of the cluster.
    pub partial: bool,
    /// Whether task indexes derive from DNS records, and therefore change with them.
    pub dynamic: bool,
    /// Whether the spec is a hostfile in which no entry has a port.
    pub is_host_list: bool,
    /// At most one warning of each kind, sorted by kind.
    pub warnings: Vec<Warning>,
}

/// A non-fatal problem in a cluster spec.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    /// A stable identifier, such as `duplicate_address`.
    pub kind: &'static str,
    /// Describes the first occurrence.
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Cluster {
    /// Returns the first address that several members have. Port 0 stands for any free port.
    pub(crate) fn find_duplicate_address(&self) -> Option<&Address> {
        let mut seen_addresses = HashSet::with_capacity(self.members().len());
        let mut addresses = self.members().iter().map(|member| &member.address);
        addresses.find(|&address| address.port() != 0 && !seen_addresses.insert(address))
    }
}

impl From<Cluster> for ClusterSpec {
    fn from(cluster: Cluster) -> Self {
        let mut spec = Self { cluster: cluster.clone(), ..Self::default() };
        let members = cluster.members();
        if let Some(address) = cluster.find_duplicate_address() {
            let message = format!("{address} is the address of more than one task");
            spec.add_warning("duplicate_address", message);
        }
        if let Some(member) = members.iter().find(|member| !is_portable(member.id.job())) {
            let message = format!(
                "TensorFlow cannot use the job name '{}': it needs a letter, then letters, digits or '_'",
                member.id.job()
            );
            spec.add_warning("nonportable_name", message);
        }
        spec
    }
}

impl ClusterSpec {
    /// Each job's addresses by task index, including empty jobs.
    pub fn group_by_job(&self) -> BTreeMap<&str, BTreeMap<u32, &Address>> {
        let mut jobs: BTreeMap<_, BTreeMap<_, _>> =
            self.empty_jobs.iter().map(|job| (job.as_str(), BTreeMap::new())).collect();
        for Member { id, address } in self.cluster.members() {
            jobs.entry(id.job()).or_default().insert(id.task(), address);
        }
        jobs
    }

    /// Adds a warning, unless one of the same `kind` exists.
    pub(super) fn add_warning(&mut self, kind: &'static str, message: String) {
        if let Err(index) = self.warnings.binary_search_by_key(&kind, |warning| warning.kind) {
            self.warnings.insert(index, Warning { kind, message });
        }
    }
}

impl serde::Serialize for ClusterSpec {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct OwnTaskJson<'a> {
            job: &'a str,
            task: u32,
            address: Option<&'a Address>,
        }
        #[derive(serde::Serialize)]
        struct ClusterSpecJson<'a> {
            cluster: BTreeMap<&'a str, BTreeMap<u32, &'a Address>>,
            own: Option<OwnTaskJson<'a>>,
            warnings: Vec<&'static str>,
        }
        let own = self.own.as_ref().map(|id| OwnTaskJson {
            job: id.job(),
            task: id.task(),
            address: self.cluster.get(id).map(|member| &member.address),
        });
        let warnings = self.warnings.iter().map(|warning| warning.kind).collect();
        ClusterSpecJson { cluster: self.group_by_job(), own, warnings }.serialize(serializer)
    }
}
