//! A whole cluster in one process.

use std::net::Ipv4Addr;
use std::sync::Arc;

use devd_client::Error;
use devd_client::cluster::Source;
use devd_core::{Cluster, ClusterSpec, Member, TaskId, Text, bail_input, limits};
use devd_probe::Sampler;
use devd_transport::Dialer;

use crate::config::{HttpConfig, Listen, ServerConfig};
use crate::listener;
use crate::server::Server;

/// Servers on free loopback ports, which all report the same hardware.
pub struct LocalCluster {
    /// The tasks and their addresses.
    pub cluster: Cluster,
    /// The servers, in the order given. Each is a master; the first has the HTTP listener.
    pub servers: Vec<Server>,
}

impl LocalCluster {
    /// Starts a server for each task. Each element of `jobs` is a job name and its task count.
    pub async fn start(
        jobs: &[(Text, u32)],
        sampler: Arc<Sampler>,
        dialer: Dialer,
        mut http: Option<HttpConfig>,
    ) -> Result<Self, Error> {
        let total_task_count: u64 = jobs.iter().map(|(_, task_count)| u64::from(*task_count)).sum();
        if !(1..=limits::MAX_TASKS as u64).contains(&total_task_count) {
            bail_input!(
                "no_tasks",
                "a cluster has 1 to {} tasks, not {total_task_count}",
                limits::MAX_TASKS
            );
        }
        let (mut members, mut sockets) = (Vec::new(), Vec::new());
        for (job, task_index) in jobs
            .iter()
            .flat_map(|(job, task_count)| (0..*task_count).map(move |index| (job, index)))
        {
            let socket = listener::bind_listener((Ipv4Addr::LOCALHOST, 0).into())?;
            members.push(Member {
                id: TaskId::new(job, task_index)?,
                address: listener::get_local_address(&socket)?.into(),
            });
            sockets.push(socket);
        }
        let cluster = Cluster::new(members.clone())?;
        let mut servers = Vec::new();
        for (member, socket) in members.into_iter().zip(sockets) {
            let cluster_spec = ClusterSpec {
                cluster: cluster.clone(),
                own: Some(member.id),
                ..ClusterSpec::default()
            };
            let config = ServerConfig {
                cluster: Some(Source::Fixed(cluster_spec)),
                listen: Listen::Bound(socket),
                dialer: dialer.clone(),
                sampler: Some(sampler.clone()),
                http: http.take(),
                // Both ends of a connection, and an earlier one that is still half-closed.
                fds_per_connection: 3,
                ..ServerConfig::default()
            };
            servers.push(Server::start(config).await?);
        }
        Ok(Self { cluster, servers })
    }

    /// Stops every server.
    pub async fn shutdown(self) {
        futures_util::future::join_all(self.servers.into_iter().map(Server::shutdown)).await;
    }
}
