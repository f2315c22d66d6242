//! Serves connections: connection limits, the TLS handshake, HTTP/2 settings and shutdown.
//!
//! A denied client still gets a short-lived HTTP/2 connection on which every call fails with the
//! reason, so that it can distinguish `denied` from a network fault.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use devd_transport::{Io, Tls, describe_tls_error};
use futures_util::future::OptionFuture;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use crate::cork::Corked;
use crate::grpc::ClientInfo;
use crate::layer::{Allowlist, SendTimeoutExecutor};
use crate::stack::Stack;

const MAX_STREAMS_PER_CONNECTION: u32 = 256;
/// The limit on denied connections, and on overflow connections. Further ones are closed at once.
const MAX_REJECTED_CONNECTIONS: usize = 64;
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The lifetime of a denied or overflow connection.
const REJECTED_CONNECTION_LIFETIME: Duration = Duration::from_secs(2);
/// How long a connection without calls stays open for GOAWAY to be sent and acknowledged.
const GOAWAY_TIMEOUT: Duration = Duration::from_millis(250);
/// The interval of the pings that detect a client that is gone.
const KEEPALIVE_INTERVAL: Duration = Duration::from_mins(1);
/// The first byte of a TLS connection.
const TLS_HANDSHAKE_RECORD_TYPE: u8 = 0x16;

/// Logs why a client was denied.
type DenialLogger = fn(std::fmt::Arguments<'_>);

/// An accepted connection.
pub struct ConnectionHandle {
    /// Unique among the connections of one server.
    pub id: u64,
    /// Aborting the task closes the connection.
    pub task: AbortHandle,
}

pub(crate) struct ConnectionAcceptor {
    stack: Stack,
    allowlist: Allowlist,
    tls: Option<Tls>,
    log_denial: DenialLogger,
    next_connection_id: AtomicU64,
    allowed_permits: Arc<Semaphore>,
    denied_permits: Arc<Semaphore>,
    /// Separate from `denied_permits`, so that denied clients cannot starve health checks.
    overflow_permits: Arc<Semaphore>,
    connections: TaskTracker,
    /// Cancelled to send GOAWAY on every connection.
    draining: CancellationToken,
    /// Cancelled to close every connection immediately.
    pub(crate) closed: CancellationToken,
}

impl ConnectionAcceptor {
    pub(crate) fn new(
        stack: Stack,
        allowlist: Allowlist,
        tls: Option<Tls>,
        max_connections: usize,
        log_denial: DenialLogger,
    ) -> Arc<Self> {
        let closed = CancellationToken::new();
        Arc::new(Self {
            stack,
            allowlist,
            log_denial,
            next_connection_id: AtomicU64::new(0),
            tls,
            allowed_permits: Arc::new(Semaphore::new(max_connections)),
            denied_permits: Arc::new(Semaphore::new(MAX_REJECTED_CONNECTIONS)),
            overflow_permits: Arc::new(Semaphore::new(MAX_REJECTED_CONNECTIONS)),
            connections: TaskTracker::new(),
            draining: closed.child_token(),
            closed,
        })
    }

    /// Spawns a task that serves `io`, or drops `io` if no connection permit is available.
    pub(crate) fn accept_connection(
        self: &Arc<Self>,
        mut io: Box<dyn Io>,
        client_ip: IpAddr,
    ) -> Option<ConnectionHandle> {
        let id = self.next_connection_id.fetch_add(1, Ordering::Relaxed);
        let mut client = ClientInfo {
            connection_id: id,
            is_trusted: client_ip.is_loopback() || self.tls.is_some(),
            is_overflow: false,
            denial_reason: self.allowlist.check_client_address(client_ip).err().map(Arc::from),
        };
        let permit = self.try_acquire_permit(&mut client)?;
        let acceptor = self.clone();
        let task = self.connections.spawn(async move {
            if let Some(tls) = &acceptor.tls {
                let handshake = accept_tls(tls, io, client_ip, &mut client, acceptor.log_denial);
                // Boxed, so that a plaintext connection's task has no space for the TLS state.
                match Box::pin(acceptor.draining.run_until_cancelled(handshake)).await.flatten() {
                    Some(negotiated) => io = negotiated,
                    None => return,
                }
            }
            if let Some(reason) = &client.denial_reason {
                (acceptor.log_denial)(format_args!("refused {client_ip}: {reason}"));
            }
            acceptor.serve_connection(io, client).await;
            drop(permit);
        });
        Some(ConnectionHandle { id, task: task.abort_handle() })
    }

    /// Sends GOAWAY on every connection. Calls in flight continue.
    pub(crate) fn start_draining(&self) {
        self.draining.cancel();
    }

    pub(crate) async fn wait_until_idle(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    /// Sets `client.is_overflow` if an allowed client exceeds the connection limit.
    fn try_acquire_permit(&self, client: &mut ClientInfo) -> Option<OwnedSemaphorePermit> {
        let try_acquire = |permits: &Arc<Semaphore>| permits.clone().try_acquire_owned().ok();
        if client.denial_reason.is_some() {
            return try_acquire(&self.denied_permits);
        }
        try_acquire(&self.allowed_permits).or_else(|| {
            client.is_overflow = true;
            try_acquire(&self.overflow_permits)
        })
    }

    async fn serve_connection(&self, io: Box<dyn Io>, client: ClientInfo) {
        let is_rejected = client.denial_reason.is_some() || client.is_overflow;
        let received_request = AtomicBool::new(false);
        let is_established = || !is_rejected && received_request.load(Ordering::Relaxed);
        let service = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
            received_request.store(true, Ordering::Relaxed);
            request.extensions_mut().insert(client.clone());
            self.stack.clone().oneshot(request)
        });
        let connection = http2::Builder::new(SendTimeoutExecutor)
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(KEEPALIVE_INTERVAL)
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            // A client may cancel all of its calls at once.
            .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize)
            .serve_connection(TokioIo::new(Corked::new(io)), service);
        let mut connection = std::pin::pin!(connection);
        // Completes after `duration`, unless the connection is established by then.
        let expire_after = async |duration| {
            sleep(duration).await;
            if is_established() {
                std::future::pending().await
            }
        };
        let lifetime =
            if is_rejected { REJECTED_CONNECTION_LIFETIME } else { FIRST_REQUEST_TIMEOUT };
        let rotation = self.tls.as_ref().map(|tls| tls.get_rotation_token().cancelled_owned());
        tokio::select! {
            biased;
            () = self.draining.cancelled() => {}
            Some(()) = OptionFuture::from(rotation) => {}
            _ = &mut connection => return,
            () = expire_after(lifetime) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            biased;
            () = self.closed.cancelled() => {}
            _ = connection => {}
            () = expire_after(GOAWAY_TIMEOUT) => {}
        }
    }
}

/// Returns the TLS stream, or `None` if the handshake fails. A plaintext client gets its stream
/// back unchanged, with `client.denial_reason` set.
async fn accept_tls(
    tls: &Tls,
    io: Box<dyn Io>,
    client_ip: IpAddr,
    client: &mut ClientInfo,
    log_denial: DenialLogger,
) -> Option<Box<dyn Io>> {
    let handshake = async {
        let mut io = BufReader::with_capacity(1, io);
        match io.fill_buf().await.unwrap_or_default().first().copied() {
            None => Ok(None),
            Some(TLS_HANDSHAKE_RECORD_TYPE) => tls.accept(Box::new(io)).await.map(Some),
            Some(_) => {
                let reason = "this server requires TLS; give the client --tls DIR";
                client.denial_reason.get_or_insert_with(|| reason.into());
                Ok(Some(Box::new(io) as Box<dyn Io>))
            }
        }
    };
    let reason = match timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(io)) => return io,
        Ok(Err(error)) => describe_tls_error(&error),
        Err(_) => format!("its TLS handshake did not finish within {TLS_HANDSHAKE_TIMEOUT:?}"),
    };
    log_denial(format_args!("refused {client_ip}: {reason}"));
    None
}
