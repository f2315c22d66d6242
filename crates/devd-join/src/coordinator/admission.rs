//! Bounds the number and the lifetime of connections that have not authenticated.
//!
//! At the limit the oldest one is closed, not the newest, so that idle connections cannot keep a
//! rank out.

use std::collections::BTreeMap;
use std::time::Duration;

use devd_server::ConnectionHandle;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// How long a connection may stay open without authenticating.
pub(super) const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);

struct PendingConnection {
    task: AbortHandle,
    accepted_at: Instant,
    has_stream: bool,
}

pub(super) struct PendingConnections {
    max_count: usize,
    /// By id, and so in order of age.
    connections: Mutex<BTreeMap<u64, PendingConnection>>,
}

impl PendingConnections {
    pub(super) fn new(max_count: usize) -> Self {
        Self { max_count, connections: Mutex::default() }
    }

    /// Tracks the connection that `accept` returns. The lock is held during that call, so that
    /// the connection's task cannot open a stream first.
    pub(super) fn track_connection(&self, accept: impl FnOnce() -> Option<ConnectionHandle>) {
        let mut connections = self.connections.lock();
        if let Some(ConnectionHandle { id, task }) = accept() {
            let accepted_at = Instant::now();
            connections.insert(id, PendingConnection { task, accepted_at, has_stream: false });
        }
        drop(connections);
        self.close_expired_connections();
    }

    /// Closes the connections that are too old or over the limit.
    pub(super) fn close_expired_connections(&self) {
        let mut connections = self.connections.lock();
        while let count = connections.len()
            && let Some(oldest) = connections.first_entry()
            && (count > self.max_count
                || oldest.get().accepted_at.elapsed() >= AUTHENTICATION_TIMEOUT)
        {
            oldest.remove().task.abort();
        }
    }

    pub(super) fn close_all_connections(&self) {
        let connections = std::mem::take(&mut *self.connections.lock());
        connections.into_values().for_each(|connection| connection.task.abort());
    }

    /// Returns whether this is the connection's first stream. No other is served.
    pub(super) fn claim_stream(&self, connection_id: u64) -> bool {
        let mut connections = self.connections.lock();
        let connection = connections.get_mut(&connection_id);
        connection.is_some_and(|connection| !std::mem::replace(&mut connection.has_stream, true))
    }

    pub(super) fn mark_authenticated(&self, connection_id: u64) {
        self.connections.lock().remove(&connection_id);
    }
}
