//! The cache of views and peers that all listings of one process share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use devd_core::{Address, Member, limits};
use devd_transport::Tls;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::config::FanoutConfig;
use super::context::{FanoutContext, Reclaimer};
use super::follower::Follower;
use super::peer::Peer;
use super::status_client::StatusClient;
use super::view::{ClusterView, ViewKey, ViewMember};
use crate::error::BusyError;

/// Distinct addresses in all views. Idle views are also evicted beyond this many tasks.
const MAX_PEERS: usize = 4 * limits::MAX_TASKS;
/// Tasks in all views that are in use: enough for 256 watchers with different sets of 5,000.
const MAX_VIEW_TASKS: usize = 20 * limits::MAX_TASKS;
/// The number of views beyond which idle ones are evicted.
const MAX_CACHED_VIEWS: usize = 256;
/// Idle time after which a view drops its listing and its connections.
const VIEW_IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// A handle to the engine. Its tasks end when the last handle is dropped.
#[derive(Clone)]
pub struct FanoutEngine(Arc<EngineState>);

struct EngineState {
    context: Arc<FanoutContext>,
    registry: Mutex<Registry>,
    /// Cancelled when the certificates of the pooled connections have been replaced.
    tls_rotation: Mutex<Option<CancellationToken>>,
    _shutdown: DropGuard,
}

#[derive(Default)]
struct Registry {
    views: HashMap<ViewKey, CachedView>,
    peers: HashMap<PeerKey, Weak<Peer>>,
    is_eviction_running: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct PeerKey {
    address: Address,
    is_restricted: bool,
}

struct CachedView {
    view: Arc<ClusterView>,
    used_at: Instant,
    /// The view's followers, by timeout.
    followers: HashMap<Duration, Weak<Follower>>,
}

impl CachedView {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.view) == 1
    }
}

impl FanoutEngine {
    /// Creates an engine. It starts no task or thread until it is used.
    pub fn new(config: FanoutConfig) -> Self {
        Self(Arc::new_cyclic(|state: &Weak<EngineState>| {
            let tls_rotation = Mutex::new(config.dialer.tls.as_ref().map(Tls::get_rotation_token));
            let context = Arc::new(FanoutContext::new(config, state.clone()));
            let shutdown = context.shutdown.clone().drop_guard();
            EngineState { context, registry: Mutex::default(), tls_rotation, _shutdown: shutdown }
        }))
    }

    /// Closes pooled connections, because this process has run out of file descriptors.
    pub fn close_idle_connections(&self) {
        self.0.context.close_idle_connections();
    }

    /// Reloads this side's certificates, and drops the connections that used earlier ones.
    pub(super) async fn reload_certificates(&self) {
        let Some(tls) = &self.0.context.config.dialer.tls else { return };
        tls.reload().await;
        let previous = self.0.tls_rotation.lock().replace(tls.get_rotation_token());
        if previous.is_some_and(|rotation| rotation.is_cancelled()) {
            self.0.close_pooled_connections();
        }
    }

    pub(super) fn get_view(&self, key: &ViewKey) -> Result<Arc<ClusterView>, BusyError> {
        self.with_view(key, |cached| cached.view.clone())
    }

    pub(super) fn get_follower(
        &self,
        key: &ViewKey,
        timeout: Duration,
    ) -> Result<Arc<Follower>, BusyError> {
        self.with_view(key, |cached| {
            cached.followers.get(&timeout).and_then(Weak::upgrade).unwrap_or_else(|| {
                let follower = Arc::new(Follower::new(cached.view.clone(), timeout));
                cached.followers.retain(|_, follower| follower.strong_count() > 0);
                cached.followers.insert(timeout, Arc::downgrade(&follower));
                follower
            })
        })
    }

    fn with_view<T>(
        &self,
        key: &ViewKey,
        use_view: impl FnOnce(&mut CachedView) -> T,
    ) -> Result<T, BusyError> {
        let EngineState { context, registry, .. } = &*self.0;
        let mut registry = registry.lock();
        let now = Instant::now();
        if let Some(cached) = registry.views.get_mut(key) {
            cached.used_at = now;
            return Ok(use_view(cached));
        }
        let view = Arc::new(registry.create_view(context, key)?);
        if !std::mem::replace(&mut registry.is_eviction_running, true) {
            context.spawn(evict_idle_views(Arc::downgrade(&self.0)));
        }
        let cached = CachedView { view, used_at: now, followers: HashMap::new() };
        Ok(use_view(registry.views.entry(key.clone()).or_insert(cached)))
    }
}

impl Registry {
    fn create_view(
        &mut self,
        context: &Arc<FanoutContext>,
        key: &ViewKey,
    ) -> Result<ClusterView, BusyError> {
        let trusted_addresses: Option<HashSet<&Address>> = (key.trusted_cluster.as_ref())
            .map(|cluster| cluster.members().iter().map(|member| &member.address).collect());
        let create_member = |Member { id, address }: &Member| {
            let is_restricted =
                trusted_addresses.as_ref().is_some_and(|trusted| !trusted.contains(address));
            let create_peer = |local_source| {
                let client = StatusClient::new(address.clone(), is_restricted, local_source);
                Peer::new(context.clone(), client)
            };
            let peer = match &context.config.local_source {
                Some(source) if key.own_task.as_ref() == Some(id) => {
                    create_peer(Some(source.clone()))
                }
                _ => {
                    let peer_key = PeerKey { address: address.clone(), is_restricted };
                    let shared = self.peers.entry(peer_key).or_default();
                    shared.upgrade().unwrap_or_else(|| {
                        let peer = create_peer(None);
                        *shared = Arc::downgrade(&peer);
                        peer
                    })
                }
            };
            ViewMember { id: id.clone(), peer }
        };
        let members: Vec<ViewMember> = (key.cluster.members().iter())
            .filter(|member| key.filters.matches_task(&member.id))
            .map(create_member)
            .collect();

        // Evicting only now keeps the connections that the new view shares with an old one.
        let count_tasks = |registry: &Self| {
            let cached = registry.views.values().map(|cached| cached.view.members.len());
            members.len() + cached.sum::<usize>()
        };
        while (self.views.len() >= MAX_CACHED_VIEWS || count_tasks(self) > MAX_PEERS)
            && self.evict_least_recently_used()
        {}
        if self.peers.len() > MAX_PEERS {
            self.remove_dropped_peers();
        }
        let (resource, limit) = match () {
            () if self.peers.len() > MAX_PEERS => ("addresses in listings", MAX_PEERS),
            () if count_tasks(self) > MAX_VIEW_TASKS => ("tasks in listings", MAX_VIEW_TASKS),
            () => return Ok(ClusterView::new(context.clone(), key.clone(), members)),
        };
        drop(members);
        self.remove_dropped_peers();
        Err(BusyError::Limit { resource, limit })
    }

    fn evict_least_recently_used(&mut self) -> bool {
        let idle_views = self.views.iter().filter(|(_, cached)| cached.is_idle());
        let oldest_timestamp =
            idle_views.min_by_key(|(_, cached)| cached.used_at).map(|(key, _)| key.clone());
        oldest_timestamp.and_then(|key| self.views.remove(&key)).is_some()
    }

    fn remove_dropped_peers(&mut self) {
        self.peers.retain(|_, peer| peer.strong_count() > 0);
    }
}

/// Evicts views after `VIEW_IDLE_TIMEOUT`. It ends with the last view, so an idle server runs no timer.
async fn evict_idle_views(engine: Weak<EngineState>) {
    loop {
        tokio::time::sleep(VIEW_IDLE_TIMEOUT / 4).await;
        let Some(engine) = engine.upgrade() else { return };
        let mut registry = engine.registry.lock();
        registry
            .views
            .retain(|_, cached| !cached.is_idle() || cached.used_at.elapsed() < VIEW_IDLE_TIMEOUT);
        registry.remove_dropped_peers();
        if registry.views.is_empty() {
            *registry = Registry::default();
            return;
        }
    }
}

impl Reclaimer for EngineState {
    fn evict_idle_view(&self) -> bool {
        self.registry.lock().evict_least_recently_used()
    }

    fn close_pooled_connections(&self) {
        for peer in self.registry.lock().peers.values().filter_map(Weak::upgrade) {
            peer.client.disconnect();
        }
    }
}
