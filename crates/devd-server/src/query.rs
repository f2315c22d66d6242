//! The cluster and the filters of a listing request.

use devd_core::{Address, Cluster, DeviceSpec, Filters, TaskId};

/// The parameters of a listing request.
#[derive(Clone, Default)]
pub(crate) struct ListingQuery {
    /// The cluster that the client sent to replace the server's own.
    pub(crate) cluster: Option<Cluster>,
    /// The task of `cluster` that is this server.
    pub(crate) own_task: Option<TaskId>,
    pub(crate) filters: Filters,
    /// Whether the client is neither on this machine nor authenticated.
    pub(crate) is_untrusted: bool,
}

impl ListingQuery {
    /// Estimates this query's memory use in bytes.
    pub(crate) fn estimate_size(&self) -> usize {
        let members = self.cluster.iter().flat_map(Cluster::members);
        let member_bytes =
            members.map(|member| 64 + member.id.job().len() + member.address.host().len());
        let filter_bytes = self.filters.specs().iter().map(|spec: &DeviceSpec| {
            96 + spec.job().map_or(0, str::len) + spec.device_type().map_or(0, str::len)
        });
        512 + member_bytes.chain(filter_bytes).sum::<usize>()
    }
}

/// The tasks of `cluster` at `target`, compared as written, as TensorFlow compares them.
pub(crate) fn find_tasks_by_address<'a>(
    cluster: &'a Cluster,
    target: &str,
) -> impl Iterator<Item = &'a TaskId> {
    let target: Option<Address> = target.parse().ok();
    let members = cluster.members().iter();
    members.filter(move |member| Some(&member.address) == target.as_ref()).map(|member| &member.id)
}
