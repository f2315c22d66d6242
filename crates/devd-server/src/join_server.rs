//! The daemon's acceptor and request stack, serving only `JoinService`.

use std::net::IpAddr;
use std::sync::Arc;

use devd_proto::v1::join_service_server::{JoinService, JoinServiceServer};
use devd_transport::allowlist::IpNet;
use devd_transport::{Io, Tls};
use tonic::service::Routes;

use crate::acceptor::{ConnectionAcceptor, ConnectionHandle};
use crate::grpc::{ClientInfo, JOIN_SERVICE_PREFIX, RequestError};
use crate::layer::{Allowlist, CallLimits};
use crate::router::Router;
use crate::stack::build_stack;

/// The server of a `check --join` coordinator. Dropping it closes all of its connections.
pub struct JoinServer(Arc<ConnectionAcceptor>);

impl JoinServer {
    /// Serves `service` to clients that pass `allow`, unless it is empty, and `tls`.
    pub fn new(
        service: Arc<impl JoinService>,
        allow: Vec<IpNet>,
        tls: Option<Tls>,
        max_connections: usize,
    ) -> Self {
        let check_path =
            |path: &str| path.starts_with(JOIN_SERVICE_PREFIX).ok_or(RequestError::NotAServer);
        let router =
            Router::new(check_path, None, || Routes::new(JoinServiceServer::from_arc(service)));
        let stack = build_stack(router, CallLimits::new(max_connections), None);
        // Ranks of other jobs try this port routinely, so a denial is not a warning.
        Self(ConnectionAcceptor::new(stack, Allowlist(allow), tls, max_connections, |message| {
            tracing::debug!("{message}")
        }))
    }

    /// Serves `io` in a new task. Returns `None`, and closes `io`, at the connection limit.
    pub fn accept_connection(
        &self,
        io: Box<dyn Io>,
        client_ip: IpAddr,
    ) -> Option<ConnectionHandle> {
        self.0.accept_connection(io, client_ip)
    }

    /// Returns the [`ConnectionHandle::id`] of the connection that carries `request`.
    pub fn get_connection_id<T>(request: &tonic::Request<T>) -> Option<u64> {
        Some(request.extensions().get::<ClientInfo>()?.connection_id)
    }

    /// Completes when no connection is open.
    pub async fn wait_until_idle(&self) {
        self.0.wait_until_idle().await;
    }

    /// Closes every connection, and completes when their sockets are closed.
    pub async fn close_connections(&self) {
        self.0.closed.cancel();
        self.wait_until_idle().await;
    }
}

impl Drop for JoinServer {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}
