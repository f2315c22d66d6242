//! One cluster's peers, and listings as snapshots of their results.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use devd_core::{Cluster, Filters, Listing, Task, TaskId, Text, limits};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::context::FanoutContext;
use super::peer::Peer;
use super::peer_state::{AcceptedResult, Outcome, PollResult, Purpose, Requirement};
use crate::error::{BusyError, Error};
use crate::lister::{ListOptions, MAX_RESULT_AGE};
use crate::timestamp::Timestamp;

/// Requests started between two yields. Pacing by work done, not by replies, means that no hung
/// task delays another, and that no task's timeout runs while this process is backlogged.
const REQUEST_BATCH_SIZE: usize = 32;

/// The cache key of a view: the inputs that determine its tasks and their names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ViewKey {
    pub(super) cluster: Cluster,
    pub(super) is_dynamic: bool,
    pub(super) own_task: Option<TaskId>,
    pub(super) cluster_error: Option<Text>,
    /// Tasks that these cannot match are not contacted.
    pub(super) filters: Filters,
    /// For an untrusted client, the only addresses that it may name outside the allowlist.
    pub(super) trusted_cluster: Option<Cluster>,
}

pub(super) struct ViewMember {
    pub(super) id: TaskId,
    pub(super) peer: Arc<Peer>,
}

/// The result of waiting for every peer.
pub(super) struct WaitSummary {
    /// The oldest of the accepted results.
    oldest_timestamp: Timestamp,
    /// Outcomes that apply only to this waiter's timeout, by member index.
    timeouts: HashMap<usize, Outcome>,
    /// Whether any request was needed.
    has_waited: bool,
    /// Whether the deadline ended the wait.
    is_truncated: bool,
}

/// A member that has no acceptable result yet.
struct PendingMember {
    index: usize,
    /// `None` until its request is sent.
    timeout_start: Option<Instant>,
}

struct CachedListing {
    listing: Arc<Listing>,
    /// `FanoutContext::version` before it was built.
    version: u64,
    oldest_timestamp: Timestamp,
    purpose: Purpose,
    /// The waiter's timeout, if it expired for any task.
    expired_timeout: Option<Duration>,
}

impl CachedListing {
    fn satisfies(&self, requirement: &Requirement) -> bool {
        self.oldest_timestamp >= requirement.oldest_timestamp
            && match requirement.purpose {
                Purpose::Check => self.purpose == Purpose::Check && self.expired_timeout.is_none(),
                _ => self.expired_timeout.is_none_or(|timeout| {
                    self.purpose != Purpose::Check && timeout >= requirement.timeout
                }),
            }
    }
}

/// A cluster's peers, shared by every request that lists that cluster.
pub struct ClusterView {
    pub(super) context: Arc<FanoutContext>,
    key: ViewKey,
    pub(super) members: Vec<ViewMember>,
    cached_listing: Mutex<Option<CachedListing>>,
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// Creates the requirement of a waiter that starts now.
pub(super) fn create_requirement(
    purpose: Purpose,
    read_after: Option<Timestamp>,
    timeout: Duration,
) -> Requirement {
    let started_at = Instant::now();
    let oldest_timestamp = read_after.unwrap_or(Timestamp::after(started_at - MAX_RESULT_AGE));
    Requirement { purpose, oldest_timestamp, started_at, timeout }
}

impl ClusterView {
    pub(super) fn new(context: Arc<FanoutContext>, key: ViewKey, members: Vec<ViewMember>) -> Self {
        Self { context, key, members, cached_listing: Mutex::default(), extension: OnceLock::new() }
    }

    /// The names of the jobs that have tasks in this view.
    pub fn job_names(&self) -> impl Iterator<Item = &str> {
        self.members.chunk_by(|a, b| a.id.job() == b.id.job()).map(|job| job[0].id.job())
    }

    /// A value that lives as long as the view, such as a cache of encoded responses. A view holds
    /// one, so this is `None` if another type was requested first.
    pub fn get_extension<T: Default + Any + Send + Sync>(&self) -> Option<&T> {
        self.extension.get_or_init(|| Box::new(T::default())).downcast_ref()
    }

    /// Lists the cluster, giving each task `timeout` to reply.
    pub async fn list(
        self: &Arc<Self>,
        timeout: Duration,
        options: ListOptions,
    ) -> Result<Arc<Listing>, Error> {
        let purpose = if options.read_after.is_some() { Purpose::Check } else { Purpose::Listing };
        let requirement = create_requirement(purpose, options.read_after, timeout);
        if let Some(listing) = self.get_cached_listing(&requirement) {
            return Ok(listing);
        }
        let view = self.clone();
        self.run_on_engine(async move {
            // Results that are about to expire are renewed too. They would otherwise expire one by
            // one, and each would cost a new listing.
            let renewal_bound = Timestamp::after(requirement.started_at - MAX_RESULT_AGE / 2);
            let oldest_timestamp = options.read_after.unwrap_or(renewal_bound);
            let wait_requirement = Requirement { oldest_timestamp, ..requirement };
            let summary = view.wait_for_results(&wait_requirement, options.deadline).await?;
            match view.get_cached_listing(&requirement) {
                Some(listing) => Ok(listing),
                None => view.build_and_cache_listing(&requirement, &summary),
            }
        })
        .await
    }

    /// Runs `future` on the engine's runtime, and cancels it if this future is dropped.
    pub(super) async fn run_on_engine<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let operation = "finish the fan-out";
        match AbortOnDropHandle::new(self.context.spawn(future)).await {
            Ok(Some(result)) => result,
            Ok(None) => Err(Error::internal(operation, "the engine has stopped")),
            Err(error) => Err(Error::internal(operation, error)),
        }
    }

    fn get_cached_listing(&self, requirement: &Requirement) -> Option<Arc<Listing>> {
        let version = *self.context.version.borrow();
        let cached = self.cached_listing.lock();
        let cached = cached.as_ref()?;
        (cached.version == version && cached.satisfies(requirement)).then(|| cached.listing.clone())
    }

    /// Waits until every peer has a result that satisfies `requirement`, or until `deadline`.
    pub(super) async fn wait_for_results(
        &self,
        requirement: &Requirement,
        deadline: Option<Instant>,
    ) -> Result<WaitSummary, Error> {
        let mut summary = WaitSummary {
            oldest_timestamp: Timestamp::after(requirement.started_at + limits::MAX_TIMEOUT),
            timeouts: HashMap::new(),
            has_waited: false,
            is_truncated: false,
        };
        let mut pending: Vec<PendingMember> = Vec::new();
        let mut now = Instant::now();
        for index in 0..self.members.len() {
            if let Some(member) = self.poll_member(index, requirement, now, &mut summary) {
                pending.push(member);
                if pending.len().is_multiple_of(REQUEST_BATCH_SIZE) {
                    tokio::task::yield_now().await;
                    now = Instant::now();
                }
            }
        }
        summary.has_waited = !pending.is_empty();

        while !pending.is_empty() {
            if deadline.is_some_and(|deadline| now >= deadline) {
                self.expire_at_deadline(&pending, requirement, now, &mut summary)?;
                break;
            }
            let earliest_timeout_start =
                pending.iter().filter_map(|member| member.timeout_start).fold(now, Ord::min);
            // Timeouts that expire close together share one pass over the pending members.
            let min_scan_interval = Duration::from_millis(pending.len() as u64 / 1_000);
            let wake_at =
                (earliest_timeout_start + requirement.timeout).max(now + min_scan_interval);
            let wait_for_pending = async {
                while let Some(&PendingMember { index, .. }) = pending.last() {
                    let request_ended = self.members[index].peer.request_ended.notified();
                    match self.poll_member(index, requirement, Instant::now(), &mut summary) {
                        Some(_) => request_ended.await,
                        None => _ = pending.pop(),
                    }
                }
            };
            let _ =
                timeout_at(deadline.into_iter().fold(wake_at, Ord::min), wait_for_pending).await;
            now = Instant::now();
            pending.retain_mut(|member| {
                let still_pending = self.poll_member(member.index, requirement, now, &mut summary);
                still_pending.map(|updated| *member = updated).is_some()
            });
        }
        Ok(summary)
    }

    /// Adds the member's result to `summary`, or returns the member if it has none yet.
    fn poll_member(
        &self,
        index: usize,
        requirement: &Requirement,
        now: Instant,
        summary: &mut WaitSummary,
    ) -> Option<PendingMember> {
        match self.members[index].peer.poll(requirement, now) {
            PollResult::Pending(timeout_start) => Some(PendingMember { index, timeout_start }),
            PollResult::Ready(AcceptedResult { outcome, observed_at, is_timeout }) => {
                summary.oldest_timestamp = summary.oldest_timestamp.min(observed_at);
                if is_timeout {
                    summary.timeouts.insert(index, outcome);
                }
                None
            }
        }
    }

    /// Counts the pending members as missing, unless one had less than half of the time.
    fn expire_at_deadline(
        &self,
        pending: &[PendingMember],
        requirement: &Requirement,
        now: Instant,
        summary: &mut WaitSummary,
    ) -> Result<(), BusyError> {
        summary.is_truncated = true;
        for &PendingMember { index, timeout_start } in pending {
            let waited = (timeout_start.map(|start| now - start))
                .filter(|waited| *waited * 2 >= now - requirement.started_at)
                .ok_or(BusyError::Deadline)?;
            let peer = &self.members[index].peer;
            let requirement = Requirement { timeout: waited, ..*requirement };
            let outcome = peer.update(|state| {
                state.get_timeout_outcome(&requirement, now, |timeout| {
                    peer.describe_timeout(timeout)
                })
            });
            summary.timeouts.insert(index, outcome);
        }
        Ok(())
    }

    fn build_and_cache_listing(
        &self,
        requirement: &Requirement,
        summary: &WaitSummary,
    ) -> Result<Arc<Listing>, Error> {
        let version = *self.context.version.borrow();
        // A result that has replaced an accepted one is newer, and so is acceptable too.
        let outcomes = self.members.iter().enumerate().map(|(index, member)| {
            let timeout = summary.timeouts.get(&index).cloned();
            timeout.or_else(|| member.peer.update(|state| state.get_latest_outcome()))
        });
        let listing = self.build_listing(outcomes)?;
        if summary.has_waited {
            let duration = requirement.started_at.elapsed();
            let (tasks, missing) = (listing.tasks.len(), listing.missing_tasks().count());
            tracing::debug!(tasks, missing, ?duration, "fan-out");
            if let Some(observer) = &self.context.config.observer {
                observer(&listing, duration);
            }
        }
        if !summary.is_truncated {
            *self.cached_listing.lock() = Some(CachedListing {
                listing: listing.clone(),
                version,
                oldest_timestamp: summary.oldest_timestamp,
                purpose: requirement.purpose,
                expired_timeout: (!summary.timeouts.is_empty()).then_some(requirement.timeout),
            });
        }
        Ok(listing)
    }

    /// The listing that has `outcomes`, one for each member in order.
    pub(super) fn build_listing(
        &self,
        outcomes: impl Iterator<Item = Option<Outcome>>,
    ) -> Result<Arc<Listing>, Error> {
        let mut tasks = Vec::with_capacity(self.members.len());
        for (ViewMember { id, peer }, outcome) in self.members.iter().zip(outcomes) {
            // Port 0 in this process's own entry is not a dialable address.
            let address = Some(peer.address().clone())
                .filter(|address| !peer.client.is_local() || address.port() != 0);
            tasks.push(match outcome {
                Some(Outcome::Up(snapshot)) => Task {
                    probed_at: snapshot.probed_at,
                    ..Task::up(id.clone(), address, snapshot.inventory)
                },
                Some(Outcome::Down(failure)) => {
                    Task::down(id.clone(), address, failure.state, failure.detail)
                }
                Some(Outcome::Busy(error)) => return Err(error.into()),
                None => return Err(Error::internal("build the listing", "a task has no result")),
            });
        }
        if !self.key.is_dynamic {
            super::identity::mark_misplaced_tasks(&self.key.cluster, &mut tasks);
        }
        Ok(Arc::new(Listing {
            tasks,
            dynamic: self.key.is_dynamic,
            own: self.key.own_task.clone(),
            cluster_error: self.key.cluster_error.clone(),
        }))
    }
}
