//! The lister that queries each task of a cluster directly.

use std::sync::Arc;
use std::time::Duration;

use devd_core::{Cluster, Filters, Listing, bail_input};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};

use super::engine::FanoutEngine;
use super::view::{ClusterView, ViewKey};
use crate::cluster::{ClusterSnapshot, ClusterWatcher};
use crate::error::Error;
use crate::lister::{ListOptions, Lister, ListingStream};
use crate::timestamp::Timestamp;

/// Lists a cluster by sending `GetStatus` to each task. Tasks come with all their devices.
#[derive(Clone)]
pub struct DirectLister {
    /// The engine that sends the requests.
    pub engine: FanoutEngine,
    /// The cluster spec, which may change.
    pub cluster: Arc<ClusterWatcher>,
    /// Tasks that these cannot match are omitted, and never contacted.
    pub filters: Filters,
    /// Set for an untrusted client: the addresses that it may name outside the allowlist.
    pub trusted_cluster: Option<Cluster>,
    /// The timeout for each task.
    pub timeout: Duration,
}

impl DirectLister {
    /// The view of the current cluster spec, reloaded with the certificates for `read_after`.
    pub async fn get_view(&self, read_after: Option<Timestamp>) -> Result<Arc<ClusterView>, Error> {
        if read_after.is_some() {
            Box::pin(self.engine.reload_certificates()).await;
        }
        let key = self.create_view_key(&self.cluster.get_current(read_after).await?)?;
        Ok(self.engine.get_view(&key)?)
    }

    fn create_view_key(&self, snapshot: &ClusterSnapshot) -> Result<ViewKey, Error> {
        let ClusterSnapshot { spec, reload_error } = snapshot;
        let members = spec.cluster.members();
        if members.is_empty() {
            bail_input!("no_tasks", "the cluster has no tasks");
        }
        // Filters that exclude no task share the unfiltered view.
        let excludes_tasks = !self.filters.specs().is_empty()
            && !members.iter().all(|member| self.filters.matches_task(&member.id));
        Ok(ViewKey {
            cluster: spec.cluster.clone(),
            is_dynamic: spec.dynamic,
            own_task: spec.own.clone(),
            cluster_error: reload_error.clone(),
            filters: if excludes_tasks {
                self.filters.without_devices()
            } else {
                Filters::default()
            },
            trusted_cluster: self.trusted_cluster.clone(),
        })
    }
}

impl Lister for DirectLister {
    fn list(&self, options: ListOptions) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(async move {
            self.get_view(options.read_after).await?.list(self.timeout, options).await
        })
    }

    fn follow(&self) -> ListingStream {
        let lister = self.clone();
        self.cluster.follow(move |snapshot| {
            let key = lister.create_view_key(snapshot);
            match key.and_then(|key| Ok(lister.engine.get_follower(&key, lister.timeout)?)) {
                Ok(follower) => follower.into_stream(),
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        })
    }
}
