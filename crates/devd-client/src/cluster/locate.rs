//! Finding this process's own task in a cluster spec.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use devd_core::address::is_same_host;
use devd_core::cluster::format_tasks;
use devd_core::{Address, ClusterSpec, InputError, Member, TaskId, Text, bail_input};
use devd_transport::Network;
use futures_util::{StreamExt, stream};

use crate::DEFAULT_TIMEOUT;

const MAX_CONCURRENT_LOOKUPS: usize = 64;

/// What identifies this process, independently of the cluster spec.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// `--job`.
    pub job: Option<Text>,
    /// `--task`.
    pub task: Option<u32>,
    /// This machine's host name.
    pub host: Text,
    /// `--listen`, which distinguishes several members on one machine.
    pub listen: Option<SocketAddr>,
}

impl Identity {
    /// The task id of a process that is not a member of any cluster spec.
    pub fn get_fallback_id(&self, default_job: &str) -> Result<TaskId, InputError> {
        TaskId::new(self.job.as_deref().unwrap_or(default_job), self.task.unwrap_or(0))
    }

    /// Returns the task that this process serves: the one named by `--job` and `--task`, else the
    /// spec's own task, else the only member on this machine. Fails if another task has port 0,
    /// since only the process that binds such a port learns its number.
    pub async fn locate_own_task(
        &self,
        spec: &ClusterSpec,
        network: &dyn Network,
    ) -> Result<TaskId, InputError> {
        let own_task = self.find_own_task(spec, network).await?;
        let members = spec.cluster.members().iter();
        let mut unreachable =
            members.filter(|member| member.address.port() == 0 && member.id != own_task).peekable();
        if unreachable.peek().is_some() {
            bail_input!(
                "invalid_address",
                "the cluster spec gives port 0 to {}, which this task ({}) could never reach; give every other task its real port, or use `devd local`",
                format_tasks(unreachable),
                own_task.short_name()
            );
        }
        Ok(own_task)
    }

    async fn find_own_task(
        &self,
        spec: &ClusterSpec,
        network: &dyn Network,
    ) -> Result<TaskId, InputError> {
        let members = spec.cluster.members();
        let matches_flags = |id: &TaskId| {
            self.job.as_ref().is_none_or(|job| job == id.job())
                && self.task.is_none_or(|task| task == id.task() || spec.dynamic)
        };
        if let Some(own_task) = spec.own.as_ref().filter(|own_task| matches_flags(own_task)) {
            if spec.cluster.get(own_task).is_none() {
                bail_input!(
                    "task_not_in_cluster",
                    "this task is {}, which has no address in the cluster ({})",
                    own_task.short_name(),
                    format_tasks(members)
                );
            }
            return Ok(own_task.clone());
        }
        let candidates: Vec<_> =
            members.iter().filter(|member| matches_flags(&member.id)).collect();
        match candidates.as_slice() {
            [] => bail_input!(
                "task_not_in_cluster",
                "the cluster ({}) has no task {}",
                format_tasks(members),
                self.get_fallback_id("any")?.short_name()
            ),
            [member] if self.task.is_some() && !spec.dynamic => return Ok(member.id.clone()),
            _ => {}
        }

        let local_members = self.find_local_members(&candidates, network).await;
        match local_members.as_slice() {
            [member] => Ok(member.id.clone()),
            [] => bail_input!(
                "task_not_in_cluster",
                "no entry of the cluster ({}) is this machine, '{}'; specify --job and --task",
                format_tasks(members),
                self.host
            ),
            _ => bail_input!(
                "task_not_in_cluster",
                "several entries are this machine ({}); specify --job and --task",
                format_tasks(local_members)
            ),
        }
    }

    /// Returns the `candidates` on this machine. If there are several, `listen` selects among them.
    pub async fn find_local_members<'a>(
        &self,
        candidates: &[&'a Member],
        network: &dyn Network,
    ) -> Vec<&'a Member> {
        let mut local_members = self.match_hosts(candidates, network).await;
        if let Some(listen) = self.listen.filter(|_| local_members.len() > 1) {
            local_members.retain(|member| matches_listen_address(&member.address, listen));
        }
        local_members
    }

    /// Whether the host of `member` is this machine, by its name or by an interface's address.
    pub async fn is_local_member(&self, member: &Member, network: &dyn Network) -> bool {
        !self.match_hosts(&[member], network).await.is_empty()
    }

    async fn match_hosts<'a>(
        &self,
        candidates: &[&'a Member],
        network: &dyn Network,
    ) -> Vec<&'a Member> {
        let interfaces = if_addrs::get_if_addrs().into_iter().flatten();
        let interface_ips: HashSet<IpAddr> = interfaces.map(|interface| interface.ip()).collect();
        let is_local_ip = |ip: &IpAddr| ip.is_loopback() || interface_ips.contains(ip);
        let is_local_literal = |Member { address, .. }: &&Member| match address.ip() {
            Some(ip) => is_local_ip(&ip),
            None => address.is_loopback() || is_same_host(address.host(), &self.host),
        };
        let literal_matches: Vec<_> = candidates.iter().copied().filter(is_local_literal).collect();
        if !literal_matches.is_empty() {
            return literal_matches;
        }

        // DNS is the last resort: lookups from every node are quadratic in the cluster size.
        let host_names: HashSet<Text> = candidates
            .iter()
            .filter(|member| member.address.ip().is_none())
            .map(|member| member.address.host().into())
            .collect();
        let lookups = stream::iter(host_names).map(|name| async move {
            let result = tokio::time::timeout(DEFAULT_TIMEOUT, network.resolve(&name)).await;
            (name, result.ok().and_then(Result::ok).unwrap_or_default())
        });
        let records: Vec<(Text, Vec<IpAddr>)> =
            lookups.buffer_unordered(MAX_CONCURRENT_LOOKUPS).collect().await;
        let local_names: HashSet<Text> = records
            .into_iter()
            .filter_map(|(name, ips)| ips.iter().any(is_local_ip).then_some(name))
            .collect();
        let is_local = |member: &&Member| local_names.contains(member.address.host());
        candidates.iter().copied().filter(is_local).collect()
    }
}

fn matches_listen_address(address: &Address, listen: SocketAddr) -> bool {
    address.port() == listen.port()
        && (listen.ip().is_unspecified() || address.ip().is_none_or(|ip| ip == listen.ip()))
}
