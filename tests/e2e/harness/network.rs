//! An in-memory network of real servers, for tests on a paused clock.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use devd::{Cluster, Device, Dialer, Inventory, Listen, Sampler, Server, ServerConfig};
use devd_client::cluster::ClusterWatcher;
use devd_client::fanout::{DirectLister, FanoutConfig, FanoutEngine};
use devd_transport::{Connection, Io, Network};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Fault {
    #[default]
    None,
    /// The kernel accepts, but the process reads and writes nothing.
    Frozen,
    /// All packets are dropped.
    Partitioned,
}

#[derive(Default)]
struct Host {
    server: Option<Arc<Server>>,
    fault: watch::Sender<Fault>,
}

#[derive(Default)]
pub(crate) struct NetworkState {
    hosts: HashMap<IpAddr, Host>,
    pub(crate) dns_records: HashMap<String, Vec<IpAddr>>,
    pub(crate) dial_count: usize,
    pub(crate) lookup_count: usize,
    pub(crate) transferred_bytes: usize,
    pub(crate) latency: Duration,
    /// The address that servers see clients connect from; loopback by default.
    pub(crate) client_ip: Option<IpAddr>,
}

/// Host N has the name `hN` and an address in the IPv6 documentation range. No socket is opened.
#[derive(Clone, Default)]
pub(crate) struct SimulatedNetwork(Arc<Mutex<NetworkState>>);

impl SimulatedNetwork {
    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, NetworkState> {
        self.0.lock().unwrap()
    }

    pub(crate) fn host_ip(host: usize) -> IpAddr {
        std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host as u16).into()
    }

    pub(crate) fn build_cluster(task_count: usize) -> Cluster {
        Cluster::of([("worker", (0..task_count).map(|index| format!("h{index}:2222")))]).unwrap()
    }

    pub(crate) fn dialer(&self) -> Dialer {
        Dialer { network: Arc::new(self.clone()), tls: None }
    }

    pub(crate) fn build_server_config(&self, task: usize) -> ServerConfig {
        let devices = vec![Device::new("CPU"), Device::new("GPU")];
        ServerConfig {
            job: Some("worker".into()),
            task: Some(task as u32),
            listen: Listen::InMemory,
            dialer: self.dialer(),
            sampler: Some(Sampler::fixed(Inventory { devices, ..Inventory::default() })),
            dedicated_fanout_runtime: false,
            ..ServerConfig::default()
        }
    }

    /// Starts a server on a host, replacing any existing one.
    pub(crate) async fn start_server_with(&self, host: usize, config: ServerConfig) {
        let server = Server::start(config).await.unwrap();
        let mut state = self.state();
        state.dns_records.insert(format!("h{host}"), vec![Self::host_ip(host)]);
        state.hosts.entry(Self::host_ip(host)).or_default().server = Some(Arc::new(server));
    }

    pub(crate) async fn start_server(&self, host: usize) {
        self.start_server_with(host, self.build_server_config(host)).await;
    }

    /// Starts every task of a cluster, each with the cluster spec.
    pub(crate) async fn start_cluster(task_count: usize) -> Self {
        let (network, cluster) = (Self::default(), Self::build_cluster(task_count));
        for host in 0..task_count {
            network
                .start_server_with(
                    host,
                    ServerConfig {
                        cluster: Some(cluster.clone().into()),
                        ..network.build_server_config(host)
                    },
                )
                .await;
        }
        network
    }

    pub(crate) fn kill_server(&self, host: usize) {
        let server = self.state().hosts.entry(Self::host_ip(host)).or_default().server.take();
        drop(server);
    }

    pub(crate) fn set_fault(&self, host: usize, fault: Fault) {
        self.state().hosts.entry(Self::host_ip(host)).or_default().fault.send_replace(fault);
    }

    pub(crate) fn create_lister_with(
        &self,
        task_count: usize,
        config: FanoutConfig,
    ) -> DirectLister {
        let cluster = ClusterWatcher::fixed(Self::build_cluster(task_count).into());
        DirectLister {
            timeout: devd_client::DEFAULT_TIMEOUT,
            engine: FanoutEngine::new(config),
            cluster,
            filters: Default::default(),
            trusted_cluster: None,
        }
    }

    pub(crate) fn create_lister(&self, task_count: usize) -> DirectLister {
        self.create_lister_with(
            task_count,
            FanoutConfig { max_connections: Some(100_000), ..FanoutConfig::new(self.dialer()) },
        )
    }

    pub(crate) async fn open_connection(&self, host: usize) -> Connection {
        self.dialer()
            .connect(&format!("h{host}:2222").parse().unwrap(), Duration::from_secs(3))
            .await
            .unwrap()
    }

    async fn forward_bytes(
        self,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        mut fault: watch::Receiver<Fault>,
    ) {
        let mut buffer = vec![0; 4096];
        loop {
            let byte_count = reader.read(&mut buffer).await.unwrap_or(0);
            let latency = self.state().latency;
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            let _ = fault.wait_for(|fault| *fault == Fault::None).await.is_ok();
            self.state().transferred_bytes += byte_count;
            if byte_count == 0 || writer.write_all(&buffer[..byte_count]).await.is_err() {
                return drop(writer.shutdown().await);
            }
        }
    }
}

impl Network for SimulatedNetwork {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let mut state = self.state();
        state.lookup_count += 1;
        Box::pin(std::future::ready(
            state.dns_records.get(host).cloned().ok_or(io::ErrorKind::NotFound.into()),
        ))
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            let (server, fault, client_ip) = {
                let mut state = self.state();
                state.dial_count += 1;
                let client_ip = state.client_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
                let host = state.hosts.entry(address.ip()).or_default();
                (host.server.clone(), host.fault.subscribe(), client_ip)
            };
            if *fault.borrow() == Fault::Partitioned {
                drop(server);
                return std::future::pending().await;
            }
            let ((client_io, client_proxy), (server_proxy, server_io)) =
                (duplex(1 << 16), duplex(1 << 16));
            server.ok_or(io::ErrorKind::ConnectionRefused)?.serve_connection(server_io, client_ip);
            let ((client_reader, client_writer), (server_reader, server_writer)) =
                (split(client_proxy), split(server_proxy));
            tokio::spawn(self.clone().forward_bytes(client_reader, server_writer, fault.clone()));
            tokio::spawn(self.clone().forward_bytes(server_reader, client_writer, fault));
            Ok(Box::new(client_io) as Box<dyn Io>)
        })
    }
}
