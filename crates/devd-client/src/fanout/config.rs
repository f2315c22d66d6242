//! The settings of a fan-out engine.

use std::sync::Arc;
use std::time::Duration;

use devd_core::Listing;
use devd_proto::v1::{InventoryReply, InventoryRequest};
use devd_transport::Dialer;
use devd_transport::allowlist::IpNet;
use futures_util::future::BoxFuture;

/// The runtime on which fan-outs run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeMode {
    /// The current runtime.
    Shared,
    /// A runtime of their own, started at first use, so that incoming requests never queue behind them.
    Dedicated,
}

/// This process's own task, which is queried without the network.
pub trait LocalInventorySource: Send + Sync {
    /// Replies as this task's `GetStatus` would.
    fn fetch_inventory(&self, request: InventoryRequest) -> BoxFuture<'_, InventoryReply>;
}

/// Receives the listing and the duration of each completed fan-out.
pub type FanoutObserver = Box<dyn Fn(&Listing, Duration) + Send + Sync>;

/// How an engine connects to its peers.
pub struct FanoutConfig {
    /// Opens the connections.
    pub dialer: Dialer,
    /// This process's own task, if it is one.
    pub local_source: Option<Arc<dyn LocalInventorySource>>,
    /// The ranges that must contain every address that an untrusted client sends.
    pub allowlist: Vec<IpNet>,
    /// The runtime to use.
    pub runtime_mode: RuntimeMode,
    /// Whether connections stay open between listings. A one-shot command closes them.
    pub pools_connections: bool,
    /// File descriptors that one connection costs this process.
    pub fds_per_connection: usize,
    /// The maximum number of open connections. By default it follows the file descriptor limit.
    pub max_connections: Option<usize>,
    /// Called after each fan-out.
    pub observer: Option<FanoutObserver>,
}

impl FanoutConfig {
    /// The settings of a client that is not itself a task.
    pub fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            local_source: None,
            allowlist: Vec::new(),
            runtime_mode: RuntimeMode::Shared,
            pools_connections: true,
            fds_per_connection: 1,
            max_connections: None,
            observer: None,
        }
    }
}
