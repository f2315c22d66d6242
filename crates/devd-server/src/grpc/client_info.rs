//! The access control result for a connection's client.

use std::sync::Arc;

/// A request extension, equal for all requests of a connection.
#[derive(Clone)]
pub(crate) struct ClientInfo {
    /// Unique among the connections of one acceptor.
    pub(crate) connection_id: u64,
    /// Whether the client is on loopback or is authenticated by TLS.
    pub(crate) is_trusted: bool,
    /// Whether the connection exceeds the connection limit, and serves only health checks.
    pub(crate) is_overflow: bool,
    /// Why the client is denied access, if it is.
    pub(crate) denial_reason: Option<Arc<str>>,
}

/// Whether the client of `request` is neither on loopback nor authenticated by TLS.
pub(crate) fn is_untrusted<T>(request: &tonic::Request<T>) -> bool {
    request.extensions().get::<ClientInfo>().is_none_or(|client| !client.is_trusted)
}
