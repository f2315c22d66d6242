//! Watches as streams of changes to the peers' results.
//!
//! A followed devd peer has a long poll in flight, which fails immediately if the peer exits and
//! times out if it hangs. TensorFlow peers are polled. All watchers of a view share one listing.

use std::sync::Arc;
use std::time::Duration;

use devd_core::Task;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::peer_state::{Outcome, PeerState, Purpose};
use super::view::{ClusterView, create_requirement};
use crate::error::Error;
use crate::lister::ListResult;
use crate::lister::{ListingStream, MAX_RESULT_AGE};

/// Changes within this interval are coalesced. One more interval is added for every 2,000 tasks.
const COALESCE_INTERVAL: Duration = Duration::from_millis(10);

/// Keeps a view's peers followed with one timeout, for as long as any stream holds it.
pub(super) struct Follower {
    view: Arc<ClusterView>,
    timeout: Duration,
    last_scan: Mutex<Option<Scan>>,
}

/// One pass over the peers' results.
#[derive(Clone)]
struct Scan {
    result: ListResult,
    /// Incremented when `result` is replaced.
    revision: u64,
    /// `FanoutContext::version` before the pass.
    version: u64,
    scanned_at: Instant,
    /// When the next timeout may expire.
    valid_until: Instant,
}

impl Follower {
    pub(super) fn new(view: Arc<ClusterView>, timeout: Duration) -> Self {
        for member in &view.members {
            member.peer.update(|state| state.add_follower(timeout));
        }
        Self { view, timeout, last_scan: Mutex::default() }
    }

    /// Yields a listing no older than `MAX_RESULT_AGE`, and then one after each change.
    pub(super) fn into_stream(self: Arc<Self>) -> ListingStream {
        let advance = |(follower, previous): (Arc<Self>, Option<Scan>)| async move {
            let scan = match previous {
                Some(previous) => follower.wait_for_change(previous).await,
                None => match follower.wait_for_first_scan().await {
                    Ok(scan) => scan,
                    Err(error) => return Some((Err(error), (follower, None))),
                },
            };
            Some((scan.result.clone(), (follower, Some(scan))))
        };
        stream::unfold((self, None), advance).boxed()
    }

    async fn wait_for_first_scan(self: &Arc<Self>) -> Result<Scan, Error> {
        let follower = self.clone();
        let requirement = create_requirement(Purpose::Watch, None, self.timeout);
        let first_scan = async move {
            follower.view.wait_for_results(&requirement, None).await?;
            Ok(follower.scan_peers(&mut follower.last_scan.lock(), true))
        };
        self.view.run_on_engine(first_scan).await
    }

    async fn wait_for_change(&self, mut scan: Scan) -> Scan {
        let mut versions = self.view.context.version.subscribe();
        let coalesce_interval = COALESCE_INTERVAL * (1 + self.view.members.len() as u32 / 2_000);
        let known_revision = scan.revision;
        while scan.revision == known_revision {
            let has_changed = versions.wait_for(|version| *version != scan.version);
            let _ = timeout_at(scan.valid_until, has_changed).await;
            sleep_until(scan.scanned_at + coalesce_interval).await;

            let mut last_scan = self.last_scan.lock();
            scan = match &*last_scan {
                // Reuse another stream's scan from within `coalesce_interval`.
                Some(last) if last.scanned_at.elapsed() < coalesce_interval => last.clone(),
                _ => self.scan_peers(&mut last_scan, false),
            };
        }
        scan
    }

    /// Reads every peer's result. The listing keeps its allocation unless one has changed; a new
    /// `probed_at` alone counts only with `includes_probe_times`.
    fn scan_peers(&self, last_scan: &mut Option<Scan>, includes_probe_times: bool) -> Scan {
        let version = *self.view.context.version.borrow();
        let now = Instant::now();
        let mut valid_until = now + MAX_RESULT_AGE;
        let outcomes: Vec<Option<Outcome>> = (self.view.members.iter())
            .map(|member| {
                let describe_timeout = |timeout| member.peer.describe_timeout(timeout);
                let (outcome, expiry) = (member.peer)
                    .update(|state| state.poll_followed(self.timeout, now, describe_timeout));
                valid_until = expiry.into_iter().fold(valid_until, Ord::min);
                outcome
            })
            .collect();
        let is_current = |task: &Task, outcome: &Option<Outcome>| match outcome {
            Some(Outcome::Up(snapshot)) => {
                Arc::ptr_eq(&task.inventory, &snapshot.inventory)
                    && (!includes_probe_times || task.probed_at == snapshot.probed_at)
            }
            Some(Outcome::Down(failure)) => task.state == failure.state,
            _ => false,
        };
        let (result, revision) = match last_scan.take() {
            Some(Scan { result: Ok(listing), revision, .. })
                if listing.tasks.iter().zip(&outcomes).all(|(a, b)| is_current(a, b)) =>
            {
                (Ok(listing), revision)
            }
            last => (
                self.view.build_listing(outcomes.into_iter()),
                last.map_or(0, |last| last.revision + 1),
            ),
        };
        last_scan.insert(Scan { result, revision, version, scanned_at: now, valid_until }).clone()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        for member in &self.view.members {
            member.peer.update(PeerState::remove_follower);
        }
    }
}
