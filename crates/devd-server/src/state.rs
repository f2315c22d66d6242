//! The state that a server's services share, and the creation of a lister for each query.

use std::sync::Arc;
use std::time::Duration;

use devd_client::cluster::ClusterWatcher;
use devd_client::fanout::{DirectLister, FanoutEngine};
use devd_client::{BusyError, DEFAULT_TIMEOUT, Error};
use devd_core::ClusterSpec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::Metrics;
use crate::query::ListingQuery;
use crate::sessions::Sessions;
use crate::worker::Worker;

/// Concurrent watches, over gRPC and from the page together.
const MAX_WATCHERS: usize = 256;

pub(crate) struct ServerState {
    pub(crate) worker: Arc<Worker>,
    pub(crate) engine: FanoutEngine,
    /// The server's own cluster; without a cluster spec, it has only this server.
    pub(crate) cluster: Arc<ClusterWatcher>,
    pub(crate) sessions: Sessions,
    pub(crate) metrics: Option<Arc<Metrics>>,
    watcher_permits: Arc<Semaphore>,
}

impl ServerState {
    pub(crate) fn new(
        worker: Arc<Worker>,
        engine: FanoutEngine,
        cluster: Arc<ClusterWatcher>,
        metrics: Option<Arc<Metrics>>,
    ) -> Self {
        let watcher_permits = Arc::new(Semaphore::new(MAX_WATCHERS));
        Self { worker, engine, cluster, sessions: Sessions::default(), metrics, watcher_permits }
    }

    pub(crate) fn create_lister(&self, query: ListingQuery, timeout: Duration) -> DirectLister {
        let ListingQuery { cluster, own_task, filters, is_untrusted } = query;
        let trusted_cluster = (is_untrusted && cluster.is_some())
            .then(|| self.cluster.get_cached_spec().map_or_default(|spec| spec.cluster.clone()));
        let cluster = match cluster {
            Some(cluster) => {
                ClusterWatcher::fixed(ClusterSpec { cluster, own: own_task, ..Default::default() })
            }
            None => self.cluster.clone(),
        };
        DirectLister { engine: self.engine.clone(), cluster, filters, trusted_cluster, timeout }
    }

    /// A lister of the server's own cluster.
    pub(crate) fn create_own_cluster_lister(&self) -> DirectLister {
        self.create_lister(ListingQuery::default(), DEFAULT_TIMEOUT)
    }

    pub(crate) fn acquire_watcher_permit(&self) -> Result<OwnedSemaphorePermit, Error> {
        let permit = self.watcher_permits.clone().try_acquire_owned();
        permit.map_err(|_| BusyError::Limit { resource: "watchers", limit: MAX_WATCHERS }.into())
    }
}
