//! A cluster spec that follows its file or its DNS name.
//!
//! The source is reloaded only on demand, so an idle server reads nothing. An invalid or empty
//! spec never replaces a valid one: the error is reported beside the last valid spec.

use std::sync::Arc;
use std::time::Duration;

use devd_core::text::sanitize_text;
use devd_core::{ClusterSpec, TaskId, Text, bail_input};
use devd_transport::{Network, RETRY_INTERVAL};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::locate::Identity;
use super::source::Source;
use crate::error::Error;
use crate::lister::{DEFAULT_TIMEOUT, ListingStream, MAX_RESULT_AGE};
use crate::timestamp::Timestamp;

/// How long a check waits for a reload. It exceeds the timeout of a DNS lookup.
const RELOAD_TIMEOUT: Duration = DEFAULT_TIMEOUT.saturating_add(Duration::from_secs(1));

/// The last valid cluster spec.
#[derive(Clone, Debug)]
pub struct ClusterSnapshot {
    /// The spec. An unchanged one keeps its allocation.
    pub spec: Arc<ClusterSpec>,
    /// Why the latest reload failed, if it did.
    pub reload_error: Option<Text>,
}

impl ClusterSnapshot {
    fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spec, &other.spec) && self.reload_error == other.reload_error
    }
}

/// The current spec of one cluster.
pub struct ClusterWatcher {
    /// `None` for a spec that never changes.
    loader: Option<SpecLoader>,
    state: watch::Sender<WatcherState>,
}

struct SpecLoader {
    source: Source,
    network: Arc<dyn Network>,
    /// Set for a server, whose own entry is located again in each new spec.
    identity: Option<Identity>,
}

struct WatcherState {
    current: Result<ClusterSnapshot, Error>,
    /// When the last completed load started.
    loaded_at: Timestamp,
    /// When `current` becomes too old for a listing.
    expires_at: Instant,
    /// When the reload in flight started, if there is one.
    reloading_since: Option<Instant>,
}

impl WatcherState {
    fn new(current: Result<ClusterSnapshot, Error>, loaded_at: Timestamp) -> Self {
        let max_age = if current.is_ok() { MAX_RESULT_AGE } else { RETRY_INTERVAL };
        Self { current, loaded_at, expires_at: Instant::now() + max_age, reloading_since: None }
    }
}

impl ClusterWatcher {
    /// A watcher of a spec that never changes.
    pub fn fixed(spec: ClusterSpec) -> Arc<Self> {
        Self::new(None, Ok(spec), Timestamp::now())
    }

    fn new(
        loader: Option<SpecLoader>,
        spec: Result<ClusterSpec, Error>,
        loaded_at: Timestamp,
    ) -> Arc<Self> {
        let current = spec.map(|spec| ClusterSnapshot { spec: Arc::new(spec), reload_error: None });
        Arc::new(Self { loader, state: watch::Sender::new(WatcherState::new(current, loaded_at)) })
    }

    /// Loads `source`. With an `identity`, the spec's `own` is this process's entry; without one
    /// it is taken from the source. A DNS name need not resolve yet.
    pub async fn open(
        source: Source,
        network: Arc<dyn Network>,
        identity: Option<Identity>,
    ) -> Result<Arc<Self>, Error> {
        let loader = SpecLoader { source, network, identity };
        let loaded_at = Timestamp::now();
        let spec = loader.load_spec(None).await;
        if let Err(error @ Error::Input(_)) = spec {
            return Err(error);
        }
        for warning in spec.iter().flat_map(|spec| &spec.warnings) {
            tracing::warn!("{warning}");
        }
        let loader = Some(loader).filter(|loader| !matches!(loader.source, Source::Fixed(_)));
        Ok(Self::new(loader, spec, loaded_at))
    }

    /// Whether task indices come from DNS records.
    pub fn is_dynamic(&self) -> bool {
        matches!(&self.loader, Some(SpecLoader { source: Source::Dns(..), .. }))
    }

    /// The last valid spec, without a reload.
    pub fn get_cached_spec(&self) -> Result<Arc<ClusterSpec>, Error> {
        Ok(self.state.borrow().current.clone()?.spec)
    }

    /// The spec, from a load that started after `read_after`. Without `read_after`, a spec that is
    /// a second old is reloaded, and the cached one is returned if that exceeds `RETRY_INTERVAL`.
    pub async fn get_current(
        self: &Arc<Self>,
        read_after: Option<Timestamp>,
    ) -> Result<ClusterSnapshot, Error> {
        let mut has_timed_out = false;
        if let Some(read_after) = read_after {
            let reload = Box::pin(self.reload_after(read_after));
            has_timed_out = tokio::time::timeout(RELOAD_TIMEOUT, reload).await.is_err();
        } else if self.loader.is_some() && Instant::now() >= self.state.borrow().expires_at {
            let deadline = self.start_reload() + RETRY_INTERVAL;
            let _ = Box::pin(timeout_at(deadline, self.wait_for_reload())).await;
        }
        let mut snapshot = self.state.borrow().current.clone()?;
        if has_timed_out {
            let message = format!("reloading the spec did not finish within {RELOAD_TIMEOUT:?}");
            snapshot.reload_error = Some(message.into());
        }
        Ok(snapshot)
    }

    /// Completes once a load that started after `read_after` has ended. Concurrent calls share one.
    pub async fn reload_after(self: &Arc<Self>, read_after: Timestamp) {
        while self.loader.is_some() && self.state.borrow().loaded_at < read_after {
            self.start_reload();
            self.wait_for_reload().await;
        }
    }

    /// Starts a reload unless one is in flight, and returns when that one started.
    fn start_reload(self: &Arc<Self>) -> Instant {
        let mut started_at = Instant::now();
        self.state.send_if_modified(|state| {
            if state.reloading_since.is_none() {
                tokio::spawn(self.clone().reload());
            }
            started_at = *state.reloading_since.get_or_insert(started_at);
            false
        });
        started_at
    }

    /// Completes when the reload in flight ends, even if another starts at once.
    async fn wait_for_reload(&self) {
        let mut states = self.state.subscribe();
        if states.borrow_and_update().reloading_since.is_some() {
            let _ = states.changed().await;
        }
    }

    async fn reload(self: Arc<Self>) {
        let Some(loader) = &self.loader else { return };
        let previous = self.state.borrow().current.clone().ok();
        let loaded_at = Timestamp::now();
        let loaded = loader.load_spec(previous.as_ref().map(|previous| &*previous.spec)).await;
        let current = match (loaded, previous) {
            (Ok(spec), Some(previous)) if spec == *previous.spec => {
                Ok(ClusterSnapshot { reload_error: None, ..previous })
            }
            (Ok(spec), _) => {
                tracing::info!(
                    tasks = spec.cluster.members().len(),
                    "the cluster spec has changed"
                );
                Ok(ClusterSnapshot { spec: Arc::new(spec), reload_error: None })
            }
            (Err(error), Some(previous)) => {
                let reload_error = Some(sanitize_text(&error.to_string()));
                if reload_error != previous.reload_error {
                    tracing::warn!("keeping the last valid cluster spec: {error}");
                }
                Ok(ClusterSnapshot { reload_error, ..previous })
            }
            (Err(error), None) => Err(error),
        };
        self.state.send_replace(WatcherState::new(current, loaded_at));
    }

    /// Follows `open_stream(spec)`, and opens it again when the spec changes or the stream ends.
    pub(crate) fn follow(
        self: &Arc<Self>,
        open_stream: impl Fn(&ClusterSnapshot) -> ListingStream + Send + 'static,
    ) -> ListingStream {
        let reopening = ReopeningStream {
            watcher: self.clone(),
            open_stream,
            snapshot: None,
            stream: None,
            replaced_stream: None,
        };
        stream::unfold(reopening, |mut reopening| async move {
            Some((reopening.next_item().await, reopening))
        })
        .boxed()
    }

    async fn wait_for_change(self: &Arc<Self>, known: Option<&ClusterSnapshot>) {
        if self.loader.is_none() {
            return std::future::pending().await;
        }
        loop {
            match (self.get_current(None).await, known) {
                (Ok(current), Some(known)) if current.is_same(known) => {}
                (Err(_), None) => {}
                _ => return,
            }
            // All followers wake together. While a reload hangs, the spec stays expired.
            let expires_at = self.state.borrow().expires_at;
            sleep_until(expires_at.max(Instant::now() + RETRY_INTERVAL)).await;
        }
    }
}

struct ReopeningStream<F> {
    watcher: Arc<ClusterWatcher>,
    open_stream: F,
    snapshot: Option<ClusterSnapshot>,
    stream: Option<ListingStream>,
    /// The previous stream, kept until the new one yields so that shared peers stay followed.
    replaced_stream: Option<ListingStream>,
}

impl<F: Fn(&ClusterSnapshot) -> ListingStream> ReopeningStream<F> {
    async fn next_item(&mut self) -> <ListingStream as futures_util::Stream>::Item {
        loop {
            let stream = match &mut self.stream {
                Some(stream) => stream,
                unopened => {
                    let snapshot = self.watcher.get_current(None).await;
                    self.snapshot = snapshot.clone().ok();
                    unopened.insert(match snapshot {
                        Ok(snapshot) => (self.open_stream)(&snapshot),
                        Err(error) => stream::iter([Err(error)]).boxed(),
                    })
                }
            };
            tokio::select! {
                item = stream.next() => match item {
                    Some(item) => {
                        self.replaced_stream = None;
                        return item;
                    }
                    None => {
                        self.stream = None;
                        sleep(RETRY_INTERVAL).await;
                    }
                },
                () = self.watcher.wait_for_change(self.snapshot.as_ref()) => {
                    self.replaced_stream = self.stream.take();
                }
            }
        }
    }
}

impl SpecLoader {
    async fn load_spec(&self, previous: Option<&ClusterSpec>) -> Result<ClusterSpec, Error> {
        let mut spec = self.source.load(&*self.network).await?;
        if spec.cluster.members().is_empty() {
            bail_input!("no_tasks", "the cluster has no tasks");
        }
        let Some(identity) = &self.identity else { return Ok(spec) };
        spec.own = match previous {
            Some(previous) if previous.cluster == spec.cluster => previous.own.clone(),
            Some(previous) if let Some(own_task) = find_same_address(previous, &spec) => own_task,
            None if !spec.dynamic => Some(identity.locate_own_task(&spec, &*self.network).await?),
            // A pod's own DNS record often appears after the pod has started.
            _ => identity.locate_own_task(&spec, &*self.network).await.ok(),
        };
        Ok(spec)
    }
}

/// A running server's address is fixed, so its entry in `spec` is the one with that address, if any.
/// `None` if it had no entry in `previous`.
fn find_same_address(previous: &ClusterSpec, spec: &ClusterSpec) -> Option<Option<TaskId>> {
    let own_member = previous.cluster.get(previous.own.as_ref()?)?;
    let candidates =
        spec.cluster.members().iter().filter(|member| member.address == own_member.address);
    Some(candidates.min_by_key(|member| member.id != own_member.id).map(|member| member.id.clone()))
}
