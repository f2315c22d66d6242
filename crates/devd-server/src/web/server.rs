//! The HTTP/1 listener and its connection limits.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::{from_fn_with_state, map_response};
use devd_core::{InputError, bail_input};
use devd_transport::allowlist;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, ServiceExt};

use super::access::{ClientIp, add_security_headers, authorize_request};
use super::{api, page};
use crate::config::HttpConfig;
use crate::listener;
use crate::service::HealthService;
use crate::state::ServerState;

const MAX_CONNECTIONS: usize = 512;
/// The time to receive a request's headers, including the idle time before it.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BUFFER_BYTES: usize = 16 << 10;
/// `TCP_USER_TIMEOUT`. It closes the connection of a client that is gone or has stopped reading,
/// which would otherwise hold its connection permit and its watcher permit indefinitely.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct HttpServer {
    pub(crate) address: SocketAddr,
    socket: TcpListener,
    config: Arc<HttpConfig>,
}

impl HttpServer {
    pub(crate) fn bind(config: HttpConfig) -> Result<Self, InputError> {
        if !config.listen.ip().to_canonical().is_loopback() && config.allow.is_empty() {
            bail_input!(
                "unguarded",
                "--http {} would expose the cluster to any client; specify --http-allow CIDR, or a loopback address",
                config.listen
            );
        }
        let socket = listener::bind_listener(config.listen)?;
        Ok(Self { address: listener::get_local_address(&socket)?, socket, config: config.into() })
    }

    /// Never returns. Cancelling `closed` closes every connection.
    pub(crate) async fn serve(
        self,
        state: Arc<ServerState>,
        health: HealthService,
        closed: CancellationToken,
    ) {
        let middleware = ServiceBuilder::new()
            .layer(map_response(add_security_headers))
            .layer(from_fn_with_state(self.config.clone(), authorize_request));
        let router = api::create_router(state.clone(), health)
            .merge(page::create_router(state.clone()))
            .layer(middleware);
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let serve_connection = |stream: TcpStream, client_ip| {
            // A denied client gets one 403 response, and only while half of the permits are free.
            let is_allowed = allowlist::is_allowed(&self.config.allow, client_ip);
            let Ok(permit) = permits.clone().try_acquire_owned() else { return };
            if !is_allowed && permits.available_permits() <= MAX_CONNECTIONS / 2 {
                return;
            }
            let _ = rustix::net::sockopt::set_tcp_user_timeout(
                &stream,
                SEND_TIMEOUT.as_millis() as u32,
            );
            let router = router.clone();
            let service =
                hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
                    request.extensions_mut().insert(ClientIp(client_ip));
                    router.clone().oneshot(request)
                });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_READ_TIMEOUT)
                .max_buf_size(MAX_BUFFER_BYTES)
                .keep_alive(is_allowed)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
                let _ = connection.await;
                drop(permit);
            }));
        };
        let close_idle_connections = || state.engine.close_idle_connections();
        listener::run_accept_loop(self.socket, serve_connection, close_idle_connections).await;
    }
}
