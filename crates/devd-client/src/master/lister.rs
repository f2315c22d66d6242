//! [`Lister`] for a master.

use std::sync::Arc;

use devd_core::{ClusterSpec, Listing};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::client::MasterLister;
use crate::cluster::ClusterWatcher;
use crate::error::Error;
use crate::lister::{ListOptions, Lister, ListingStream};

impl Lister for MasterLister {
    fn list(&self, options: ListOptions) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(async move {
            let cluster = match &self.cluster {
                Some(cluster) => Some(cluster.get_current(options.read_after).await?),
                None => None,
            };
            let timeout = options.deadline.map_or(self.timeout, |deadline| {
                self.timeout.min(deadline.saturating_duration_since(Instant::now()))
            });
            self.fetch_listing(cluster.as_ref(), timeout, options.read_after.is_some()).await
        })
    }

    fn follow(&self) -> ListingStream {
        let master = self.clone();
        // Without a cluster to propagate, an empty one still reopens the stream when it ends.
        let watcher =
            self.cluster.clone().unwrap_or_else(|| ClusterWatcher::fixed(ClusterSpec::default()));
        watcher.follow(move |cluster| {
            master.clone().open_watch(master.cluster.is_some().then(|| cluster.clone()))
        })
    }
}
