//! Starting and stopping a server.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use devd_client::Error;
use devd_client::cluster::{ClusterWatcher, Source};
use devd_client::fanout::{FanoutConfig, FanoutEngine, RuntimeMode};
use devd_core::{Address, Cluster, ClusterSpec, Member, TaskId, bail_input};
use devd_probe::{Discovery, Sampler};
use devd_transport::{Io, get_fd_limit};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::acceptor::ConnectionAcceptor;
use crate::config::{Listen, ServerConfig};
use crate::layer::{Allowlist, CallLimits};
use crate::listener;
use crate::metrics::Metrics;
use crate::service::{HealthService, Lifecycle, create_router};
use crate::stack::build_stack;
use crate::state::ServerState;
use crate::web::HttpServer;
use crate::worker::Worker;

/// The limit on gRPC connections, unless half of the file descriptor limit is lower.
const MAX_CONNECTIONS: usize = 8_192;
/// The limit on long-lived streams, over all connections.
const MAX_STREAMS: usize = 8_192;
/// How long shutdown waits for connections to close.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(1_500);

/// One task of a cluster: the worker and master services on one port. Dropping it closes all of
/// its connections immediately.
pub struct Server {
    name: TaskId,
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    acceptor: Arc<ConnectionAcceptor>,
    health: HealthService,
    /// Cancelled to end streams and long polls.
    shutdown: CancellationToken,
    accept_task: Option<AbortOnDropHandle<()>>,
    _http_task: Option<AbortOnDropHandle<()>>,
    _drop_guards: [DropGuard; 2],
}

impl Server {
    /// Starts a server named `/job:local/task:0` on a free loopback port.
    pub async fn create_local_server() -> Result<Self, Error> {
        Self::start(ServerConfig { job: Some("local".into()), port: 0, ..ServerConfig::default() })
            .await
    }

    /// Binds the listeners, and returns once the first probe has finished or timed out.
    pub async fn start(mut config: ServerConfig) -> Result<Self, Error> {
        if let Some(tls) = &config.dialer.tls {
            tls.check_validity()?;
        }
        let sampler = config
            .sampler
            .take()
            .map_or_else(|| Sampler::start(&Discovery::default(), None), Ok)?;
        let identity = config.identity();
        let configured_cluster = match config.cluster.clone() {
            Some(source) => Some(
                ClusterWatcher::open(source, config.dialer.network.clone(), Some(identity.clone()))
                    .await?,
            ),
            None => None,
        };
        let cluster_spec =
            configured_cluster.as_ref().and_then(|watcher| watcher.get_cached_spec().ok());
        let own_member =
            cluster_spec.as_ref().and_then(|spec| spec.cluster.get(spec.own.as_ref()?));
        let name = match (own_member, &config.cluster) {
            (Some(member), _) => member.id.clone(),
            (None, Some(Source::Dns(job, _))) => identity.get_fallback_id(job)?,
            (None, _) => identity.get_fallback_id("localhost")?,
        };
        let own_address = own_member.map(|member| &member.address);

        let bind_address = config.select_bind_address(own_address)?;
        let socket = match std::mem::take(&mut config.listen) {
            Listen::Bound(socket) => Some(socket),
            Listen::InMemory => None,
            _ if !bind_address.ip().to_canonical().is_loopback()
                && !config.has_access_control() =>
            {
                bail_input!(
                    "unguarded",
                    "listening on {bind_address} would allow any client. Specify either\n  --tls DIR      for mutual TLS (`devd certs DIR` creates the directory), or\n  --allow CIDR   to allow plaintext clients from that range, such as 10.0.0.0/8"
                )
            }
            _ => Some(listener::bind_listener(bind_address)?),
        };
        let address = socket.as_ref().map_or(Ok(bind_address), listener::get_local_address)?;
        let http_server = config.http.take().map(HttpServer::bind).transpose()?;

        let worker = Worker::new(
            sampler.clone(),
            name.clone(),
            configured_cluster.clone(),
            config.dialer.tls.clone(),
        );
        worker.check_host_name(own_address, config.dialer.network.clone());
        let metrics = http_server.is_some().then(|| Arc::new(Metrics::new()));
        let engine = FanoutEngine::new(FanoutConfig {
            local_source: Some(worker.clone()),
            allowlist: config.allow.clone(),
            runtime_mode: if config.dedicated_fanout_runtime {
                RuntimeMode::Dedicated
            } else {
                RuntimeMode::Shared
            },
            fds_per_connection: config.fds_per_connection,
            observer: metrics.clone().map(Metrics::into_fanout_observer),
            ..FanoutConfig::new(config.dialer.clone())
        });
        let cluster =
            configured_cluster.map_or_else(|| create_single_task_cluster(&name, address), Ok)?;
        let state = Arc::new(ServerState::new(worker.clone(), engine.clone(), cluster, metrics));
        let health = HealthService::default();
        let router = create_router(state.clone(), health.clone());
        let acceptor = ConnectionAcceptor::new(
            build_stack(router, CallLimits::new(MAX_STREAMS), state.metrics.clone()),
            Allowlist(config.allow),
            config.dialer.tls,
            MAX_CONNECTIONS.min(get_fd_limit() / 2),
            listener::warn_rate_limited,
        );

        let accept_task = socket.map(|socket| {
            let acceptor = acceptor.clone();
            AbortOnDropHandle::new(tokio::spawn(listener::run_accept_loop(
                socket,
                move |stream, client_ip| {
                    _ = acceptor.accept_connection(Box::new(stream), client_ip)
                },
                move || engine.close_idle_connections(),
            )))
        });
        let server = Self {
            name,
            address,
            http_address: http_server.as_ref().map(|http_server| http_server.address),
            accept_task,
            _http_task: http_server.map(|http_server| {
                let task = http_server.serve(state, health.clone(), acceptor.closed.clone());
                AbortOnDropHandle::new(tokio::spawn(task))
            }),
            _drop_guards: [&acceptor.closed, &worker.stopping]
                .map(|token| token.clone().drop_guard()),
            shutdown: worker.stopping.clone(),
            acceptor,
            health,
        };
        sampler.get_snapshot().await;
        server.health.set_lifecycle(Lifecycle::Serving);
        Ok(server)
    }

    /// The server's task name.
    pub fn name(&self) -> &TaskId {
        &self.name
    }

    /// The bound address, with the actual port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address of the status page and the metrics, if they are enabled.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// The `HOST:PORT` at which a client on this machine reaches the server.
    pub fn target(&self) -> String {
        let ip = Some(self.address.ip())
            .filter(|ip| !ip.is_unspecified())
            .unwrap_or(Ipv4Addr::LOCALHOST.into());
        SocketAddr::new(ip, self.address.port()).to_string()
    }

    /// Serves a connection from `client_ip` that did not come from the server's listener.
    pub fn serve_connection(&self, io: impl Io, client_ip: IpAddr) {
        self.acceptor.accept_connection(Box::new(io), client_ip);
    }

    /// Reports NOT_SERVING, ends all streams, and waits up to 1.5 s for calls in flight.
    pub async fn shutdown(mut self) {
        self.health.set_lifecycle(Lifecycle::Stopping);
        if let Some(accept_task) = self.accept_task.take() {
            accept_task.abort();
            let _ = accept_task.await;
        }
        self.shutdown.cancel();
        self.acceptor.start_draining();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.acceptor.wait_until_idle()).await;
    }
}

/// The cluster of a server that has no cluster spec: only the server itself.
fn create_single_task_cluster(
    name: &TaskId,
    bound_address: SocketAddr,
) -> Result<Arc<ClusterWatcher>, Error> {
    let address =
        Address::parse_with_default_port(&devd_probe::get_host_name(), Some(bound_address.port()))
            .ok()
            .filter(|_| bound_address.ip().is_unspecified())
            .unwrap_or(bound_address.into());
    let cluster = Cluster::new(vec![Member { id: name.clone(), address }])?;
    Ok(ClusterWatcher::fixed(ClusterSpec { own: Some(name.clone()), ..cluster.into() }))
}
