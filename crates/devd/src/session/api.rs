//! [`Session`]: the source to query, and the operations on it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devd_client::cluster::Source;
use devd_client::{Error, ListOptions, apply_query, offload, wait_until};
use devd_core::address::DEFAULT_PORT;
use devd_core::check::{Check, Report};
use devd_core::event::{Event, ListingDiffer};
use devd_core::placement::{Placement, Request};
use devd_core::{Address, DeviceQuery, Filters, InputError, Listing};
use devd_probe::Discovery;
use devd_transport::Tls;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::route::{Route, RouteConfig};
use crate::context::Context;
use devd_core::duration::check_timeout;

/// A longer `wait` is clamped to this, so that time arithmetic cannot overflow.
const MAX_WAIT: Duration = Duration::from_hours(365 * 24);

/// A cluster to query. It opens no connection until it is first used.
///
/// | Built with | It queries |
/// |---|---|
/// | nothing | this machine |
/// | [`target`](Self::target) | that master's own cluster |
/// | [`cluster`](Self::cluster) | each task, directly |
/// | both | that master, with the cluster propagated to it |
/// | [`inventory`](Self::inventory) | a saved listing |
#[derive(Default)]
pub struct Session {
    config: RouteConfig,
    query: DeviceQuery,
    /// Opened from `config` at first use.
    route: OnceCell<Route>,
}

impl Session {
    /// A session for this machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes the settings, and discards any route that was opened with the old ones.
    fn reconfigure(mut self, update: impl FnOnce(&mut RouteConfig)) -> Self {
        update(&mut self.config);
        Self { route: OnceCell::new(), ..self }
    }

    /// Queries the master at `HOST[:PORT]`, which may be devd or TensorFlow.
    pub fn target(self, target: &str) -> Result<Self, InputError> {
        let target = Address::parse_with_default_port(target, Some(DEFAULT_PORT))?;
        Ok(self.reconfigure(|config| config.target = Some(target)))
    }

    /// Queries this cluster.
    #[must_use]
    pub fn cluster(self, cluster: impl Into<Source>) -> Self {
        self.reconfigure(|config| config.cluster = Some(cluster.into()))
    }

    /// Reads a saved listing instead of sending any request.
    #[must_use]
    pub fn inventory(self, listing: Arc<Listing>) -> Self {
        self.reconfigure(|config| config.inventory = Some(listing))
    }

    /// Probes this machine with these settings.
    #[must_use]
    pub fn discovery(self, discovery: Discovery) -> Self {
        self.reconfigure(|config| config.discovery = Some(discovery))
    }

    /// Uses mutual TLS, with the certificates in `directory`.
    pub fn tls(self, directory: impl AsRef<Path>) -> Result<Self, InputError> {
        let tls = Tls::load(directory.as_ref())?;
        Ok(self.reconfigure(|config| config.tls = Some(tls)))
    }

    /// Sets the timeout for each task.
    pub fn timeout(self, timeout: Duration) -> Result<Self, InputError> {
        let timeout = check_timeout(timeout)?;
        Ok(self.reconfigure(|config| config.timeout = Some(timeout)))
    }

    /// Keeps only devices that match one of these partial names. Other tasks are not contacted.
    pub fn filters(mut self, filters: &[impl AsRef<str>]) -> Result<Self, InputError> {
        self.query.filters = Filters::parse(filters)?;
        Ok(self)
    }

    /// Keeps only devices for which this CEL expression holds. A check ignores it.
    pub fn selector(mut self, selector: &str) -> Result<Self, InputError> {
        self.query.selector = Some(selector.parse()?);
        Ok(self)
    }

    /// Uses this context's scope and settings.
    #[must_use]
    pub fn context(self, context: Context) -> Self {
        self.reconfigure(|config| config.context = context)
    }

    /// Closes each connection as soon as its task has replied, for a session that sends one request.
    #[must_use]
    pub fn once(self) -> Self {
        self.reconfigure(|config| config.is_one_shot = true)
    }

    async fn get_route(&self) -> Result<&Route, Error> {
        self.route.get_or_try_init(|| Route::open(&self.config)).await
    }

    async fn fetch_listing(&self, query: DeviceQuery) -> Result<Arc<Listing>, Error> {
        let (lister, remaining_query) = self.get_route().await?.create_lister(query);
        apply_query(lister.list(ListOptions::default()).await?, remaining_query).await
    }

    /// Every task, each with its devices or the reason that it is missing. A task's result may be
    /// up to a second old.
    pub async fn listing(&self) -> Result<Arc<Listing>, Error> {
        self.fetch_listing(self.query.clone()).await
    }

    /// The listing, or [`Error::Incomplete`] with it if a task is missing or discovery failed.
    pub async fn list_devices(&self) -> Result<Arc<Listing>, Error> {
        let listing = self.listing().await?;
        if listing.is_complete() { Ok(listing) } else { Err(Error::Incomplete(listing)) }
    }

    /// Chooses a device for a partial name, in the context's scope and under its settings.
    pub async fn place(&self, spec: &str) -> Result<Placement, Error> {
        self.place_request(&self.config.context.request(spec)?).await
    }

    /// Chooses a device, and applies the device policy to the operation's inputs.
    pub async fn place_request(&self, request: &Request) -> Result<Placement, Error> {
        let listing = self.listing().await?;
        let placement = request.place(&listing)?;
        if request.verify_references(&placement, &listing).is_err() {
            // The filters or the selector may have removed an input's device.
            let filters = request.create_reference_filters(&placement);
            let references = self.fetch_listing(DeviceQuery { filters, selector: None }).await?;
            request.verify_references(&placement, &references)?;
        }
        if self.config.context.log_device_placement() {
            let suffix = if placement.relaxed { " (soft placement)" } else { "" };
            eprintln!("devd: placed '{}' on {}{suffix}", request.spec, placement.device);
        }
        Ok(placement)
    }

    /// Checks the cluster, using only data that is read after this call.
    pub async fn check(&self, check: Check) -> Result<Report, Error> {
        self.check_after(check, Duration::ZERO, |_| {}).await
    }

    /// Checks the cluster once every task is up, or after `wait`. `on_progress` receives a summary of
    /// the tasks that are still missing.
    pub async fn check_after(
        &self,
        mut check: Check,
        wait: Duration,
        mut on_progress: impl FnMut(&str) + Send,
    ) -> Result<Report, Error> {
        check.validate()?;
        let options = ListOptions::for_check(None);
        let wait =
            if self.config.inventory.is_some() { Duration::ZERO } else { wait.min(MAX_WAIT) };
        let wait_deadline = Instant::now() + wait;
        if check.filters.specs().is_empty() {
            check.filters = self.query.filters.clone();
        }
        let query = DeviceQuery { filters: check.filters.without_devices(), selector: None };
        let (lister, _) = self.get_route().await?.create_lister(query);
        let is_ready = |listing: &Listing| check.has_all_tasks(listing);
        let report_progress = |result: &Result<Arc<Listing>, Error>| match result {
            Ok(listing) => on_progress(&listing.describe_pending()),
            Err(error) => on_progress(&error.to_string()),
        };
        let listing =
            wait_until(&*lister, options, wait_deadline, is_ready, report_progress).await?;
        Ok(Report { checked_at: Some(SystemTime::now()), ..check.evaluate_rules(&listing)? })
    }

    /// A snapshot, then each change. A master that is unavailable at the start is an error. One
    /// that is lost later is retried, and the stream then reports what changed meanwhile.
    pub async fn watch(&self) -> Result<BoxStream<'static, Result<Event, Error>>, Error> {
        let (lister, remaining_query) = self.get_route().await?.create_lister(self.query.clone());
        let (mut has_started, mut is_lost) = (false, false);
        let listings = lister.follow().filter(move |result| {
            let was_lost = std::mem::replace(&mut is_lost, result.is_err());
            has_started |= result.is_ok();
            let is_retried = has_started && matches!(result, Err(Error::Unavailable(_)));
            if let Err(error) = result
                && is_retried
                && !was_lost
            {
                tracing::warn!("{error}; trying again");
            }
            std::future::ready(!is_retried)
        });
        let task_count = if remaining_query.selector.is_some() { usize::MAX } else { 0 };
        let differ = Arc::new(parking_lot::Mutex::new(ListingDiffer::new(remaining_query)));
        let batches = listings.then(move |listing| {
            let differ = differ.clone();
            offload(task_count, move || Ok(differ.lock().advance(listing?)?))
        });
        let events = batches.flat_map(|changes| {
            let time = SystemTime::now();
            stream::iter(match changes {
                Ok(changes) => {
                    changes.into_iter().map(|change| Ok(Event { time, change })).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        Ok(events.boxed())
    }
}
