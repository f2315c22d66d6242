//! Server configuration, and the bind address that is derived from it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use devd_client::cluster::{Identity, Source};
use devd_core::address::DEFAULT_PORT;
use devd_core::{Address, InputError, Text, bail_input};
use devd_probe::Sampler;
use devd_transport::Dialer;
use devd_transport::allowlist::IpNet;

/// The source of gRPC connections.
#[derive(Default)]
pub enum Listen {
    /// The port of this task's entry in the cluster spec. Without an entry, all interfaces if
    /// `allow` or TLS is set, and otherwise loopback.
    #[default]
    Derived,
    /// An explicit address.
    On(SocketAddr),
    /// A socket that is already bound.
    Bound(tokio::net::TcpListener),
    /// No socket: connections arrive through [`crate::Server::serve_connection`].
    InMemory,
}

/// Configuration of the HTTP listener: the status page, metrics and probes.
#[derive(Clone, Debug)]
pub struct HttpConfig {
    /// The address to bind.
    pub listen: SocketAddr,
    /// The client address ranges that are allowed in addition to loopback.
    pub allow: Vec<IpNet>,
    /// The names that are allowed in the `Host` header, in addition to this machine's.
    pub hosts: Vec<String>,
}

/// Server configuration. The default is `/job:localhost/task:0` on `127.0.0.1:2222`.
pub struct ServerConfig {
    /// The job name, which overrides the cluster spec.
    pub job: Option<Text>,
    /// The task index, which overrides the cluster spec.
    pub task: Option<u32>,
    /// The source of the cluster spec. If `None`, the cluster is only this server.
    pub cluster: Option<Source>,
    /// The source of gRPC connections.
    pub listen: Listen,
    /// The port when neither `listen` nor the cluster spec gives one.
    pub port: u16,
    /// The client address ranges that are allowed in addition to loopback.
    pub allow: Vec<IpNet>,
    /// The network and the certificates, for both incoming and outgoing connections.
    pub dialer: Dialer,
    /// The source of the inventory. If `None`, this machine is probed.
    pub sampler: Option<Arc<Sampler>>,
    /// The HTTP listener, if any.
    pub http: Option<HttpConfig>,
    /// File descriptors per peer connection: 1, unless this process also runs the peers.
    pub fds_per_connection: usize,
    /// Whether fan-outs run on dedicated threads. Tests on a paused clock need a single thread.
    pub dedicated_fanout_runtime: bool,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            job: None,
            task: None,
            cluster: None,
            listen: Listen::Derived,
            port: DEFAULT_PORT,
            allow: Vec::new(),
            dialer: Dialer::new(None),
            sampler: None,
            http: None,
            fds_per_connection: 1,
            dedicated_fanout_runtime: true,
        }
    }
}

impl ServerConfig {
    /// What identifies this process in a cluster spec.
    pub fn identity(&self) -> Identity {
        let listen = if let Listen::On(address) = self.listen { Some(address) } else { None };
        Identity {
            job: self.job.clone(),
            task: self.task,
            host: devd_probe::get_host_name(),
            listen,
        }
    }

    pub(crate) fn has_access_control(&self) -> bool {
        !self.allow.is_empty() || self.dialer.tls.is_some()
    }

    /// The address to bind, given this task's address in the cluster spec.
    pub(crate) fn select_bind_address(
        &self,
        entry: Option<&Address>,
    ) -> Result<SocketAddr, InputError> {
        let (loopback, all_interfaces) =
            (IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from(Ipv6Addr::UNSPECIFIED));
        Ok(match (&self.listen, &self.cluster, entry) {
            (Listen::On(address), ..) => *address,
            (_, Some(Source::Dns(_, name)), _) if !name.is_loopback() => {
                (all_interfaces, name.port()).into()
            }
            (_, Some(Source::Dns(_, entry)), _) | (_, _, Some(entry)) if entry.is_loopback() => {
                (entry.ip().unwrap_or(loopback), entry.port()).into()
            }
            (_, _, Some(entry)) => (all_interfaces, entry.port()).into(),
            _ if self.has_access_control() => (all_interfaces, self.port).into(),
            _ if self.port == 0 => (loopback, 0).into(),
            _ => match u16::try_from(u64::from(self.port) + u64::from(self.task.unwrap_or(0))) {
                Ok(port) => (loopback, port).into(),
                Err(_) => bail_input!(
                    "port_out_of_range",
                    "port {} plus the task index is over 65535; specify --listen",
                    self.port
                ),
            },
        })
    }
}
