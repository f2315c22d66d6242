//! Selects a session's lister from its settings.

use std::sync::Arc;
use std::time::Duration;

use devd_client::cluster::{ClusterWatcher, Source};
use devd_client::fanout::{DirectLister, FanoutConfig, FanoutEngine};
use devd_client::{Error, Lister, MasterLister};
use devd_core::{Address, DeviceQuery, Filters, Listing, bail_input};
use devd_probe::Discovery;
use devd_transport::{Dialer, Tls};

use super::local::LocalLister;
use super::saved::SavedLister;
use crate::context::Context;

/// The settings that decide a session's route.
#[derive(Default)]
pub(super) struct RouteConfig {
    pub(super) target: Option<Address>,
    pub(super) cluster: Option<Source>,
    pub(super) inventory: Option<Arc<Listing>>,
    pub(super) discovery: Option<Discovery>,
    pub(super) tls: Option<Tls>,
    pub(super) timeout: Option<Duration>,
    pub(super) context: Context,
    pub(super) is_one_shot: bool,
}

pub(super) enum Route {
    Local(LocalLister),
    Direct(DirectLister),
    Master(MasterLister),
    Saved(SavedLister),
}

impl Route {
    pub(super) async fn open(config: &RouteConfig) -> Result<Self, Error> {
        let discovery =
            config.context.apply_startup_settings(config.discovery.clone().unwrap_or_default());
        let timeout = config.timeout.unwrap_or(config.context.operation_timeout());
        let is_remote = config.target.is_some() || config.cluster.is_some();
        if config.discovery.is_some() && (is_remote || config.inventory.is_some()) {
            bail_input!(
                "usage",
                "device counts, simulated devices, plug-ins and other discovery settings apply to this machine only; give them to each task's server"
            );
        }
        if let Some(listing) = &config.inventory {
            if is_remote {
                bail_input!(
                    "wrong_shape",
                    "a saved listing cannot be combined with a target or a cluster"
                );
            }
            if listing.tasks.is_empty() {
                bail_input!("no_tasks", "the saved listing has no tasks");
            }
            return Ok(Self::Saved(SavedLister(listing.clone())));
        }
        let dialer = Dialer::new(config.tls.clone());
        let cluster = match config.cluster.clone() {
            Some(source) => Some(ClusterWatcher::open(source, dialer.network.clone(), None).await?),
            None => None,
        };
        Ok(match (config.target.clone(), cluster) {
            (Some(target), cluster) => {
                let (query, pooled_connection) = Default::default();
                Self::Master(MasterLister {
                    dialer,
                    target,
                    cluster,
                    query,
                    timeout,
                    pooled_connection,
                })
            }
            (None, Some(cluster)) => {
                let pools_connections = !config.is_one_shot;
                let engine = FanoutEngine::new(FanoutConfig {
                    pools_connections,
                    ..FanoutConfig::new(dialer)
                });
                let filters = Filters::default();
                Self::Direct(DirectLister {
                    engine,
                    cluster,
                    filters,
                    trusted_cluster: None,
                    timeout,
                })
            }
            (None, None) => Self::Local(LocalLister::start(&discovery, timeout)?),
        })
    }

    /// A lister for `query`, and the query that must still be applied to its listings.
    pub(super) fn create_lister(&self, query: DeviceQuery) -> (Box<dyn Lister>, DeviceQuery) {
        match self {
            Self::Master(lister) => {
                (Box::new(MasterLister { query, ..lister.clone() }), DeviceQuery::default())
            }
            Self::Direct(lister) => {
                (Box::new(DirectLister { filters: query.filters.clone(), ..lister.clone() }), query)
            }
            Self::Local(lister) => (Box::new(lister.clone()), query),
            Self::Saved(lister) => (Box::new(lister.clone()), query),
        }
    }
}
