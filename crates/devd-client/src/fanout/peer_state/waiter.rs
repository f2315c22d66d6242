//! Transitions for waiters and followers: accepting a result, timing out, and queueing a request.

use std::sync::Arc;
use std::time::Duration;

use devd_core::text::{format_list, sanitize_text};
use devd_core::{Inventory, InventorySnapshot};
use devd_transport::{PeerFailure, RETRY_INTERVAL};
use tokio::time::Instant;

use super::state::{Outcome, PeerState, Refresh};
use crate::lister::MAX_RESULT_AGE;
use crate::timestamp::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Listing,
    /// The peer must also rerun its probes.
    Check,
    /// The first listing of a watch, which accepts a timeout that is still in effect.
    Watch,
}

/// What one waiter needs from every peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Requirement {
    pub(crate) purpose: Purpose,
    /// The oldest acceptable result.
    pub(crate) oldest_timestamp: Timestamp,
    pub(crate) started_at: Instant,
    pub(crate) timeout: Duration,
}

pub(crate) struct AcceptedResult {
    pub(crate) outcome: Outcome,
    /// The latest `Requirement::oldest_timestamp` that it satisfies.
    pub(crate) observed_at: Timestamp,
    /// Whether `outcome` results from this waiter's timeout instead of from a completed request.
    pub(crate) is_timeout: bool,
}

pub(crate) enum PollResult {
    Ready(AcceptedResult),
    /// The waiter's timeout runs from this instant, or not yet if the request is not sent.
    Pending(Option<Instant>),
}

/// In each method, `describe_timeout` gives the cause of a timeout from the request's phase.
impl PeerState {
    pub(crate) fn add_follower(&mut self, timeout: Duration) {
        self.follower_count += 1;
        self.follower_timeout = self.follower_timeout.max(timeout);
        if let Some(request) = &mut self.request {
            request.timeout = request.timeout.max(timeout);
        }
    }

    pub(crate) fn remove_follower(&mut self) {
        self.follower_count -= 1;
        if self.follower_count == 0 {
            self.follower_timeout = Duration::ZERO;
            self.effects.wake_task = true;
        }
    }

    /// The result that satisfies `requirement`. If there is none, queues a request if needed.
    pub(crate) fn poll(
        &mut self,
        requirement: &Requirement,
        now: Instant,
        describe_timeout: impl FnOnce(Duration) -> PeerFailure,
    ) -> PollResult {
        if self.is_followed() {
            self.ensure_running();
        }
        if let Some(result) = self.get_accepted_result(requirement) {
            return PollResult::Ready(result);
        }
        let timeout_start = self.get_timeout_start(requirement);
        if timeout_start.is_some_and(|start| now >= start + requirement.timeout) {
            let outcome = self.get_timeout_outcome(requirement, now, describe_timeout);
            if let Outcome::Down(failure) = &outcome
                && self.awaiting_reply_since.is_some_and(|since| now >= since + requirement.timeout)
            {
                self.record_timeout(requirement.timeout, failure.clone(), now);
            }
            let observed_at = Timestamp::now();
            return PollResult::Ready(AcceptedResult { outcome, observed_at, is_timeout: true });
        }
        self.register_waiter(requirement);
        PollResult::Pending(timeout_start)
    }

    /// The outcome for a follower, and the time at which its `timeout` would change that.
    pub(crate) fn poll_followed(
        &mut self,
        timeout: Duration,
        now: Instant,
        describe_timeout: impl FnOnce(Duration) -> PeerFailure,
    ) -> (Option<Outcome>, Option<Instant>) {
        let expiry = self.request.as_ref().and_then(|request| request.get_expiry(timeout));
        if expiry.is_some_and(|expiry| now >= expiry) {
            // Another waiter's longer timeout keeps the request in flight.
            self.schedule_redial(now - timeout, now);
            if self.expired_timeout.as_ref().is_none_or(|expired| expired.timeout < timeout) {
                self.record_timeout(timeout, describe_timeout(timeout), now);
            }
        }
        match &self.expired_timeout {
            Some(expired) if expired.timeout >= timeout => {
                (Some(Outcome::Down(expired.failure.clone())), None)
            }
            _ => (self.get_latest_outcome(), expiry),
        }
    }

    pub(crate) fn get_latest_outcome(&self) -> Option<Outcome> {
        self.latest_result.as_ref().map(|latest_result| latest_result.outcome.clone())
    }

    fn get_accepted_result(&self, requirement: &Requirement) -> Option<AcceptedResult> {
        let Requirement { purpose, oldest_timestamp, timeout, started_at } = *requirement;
        if let Some(expired) =
            self.expired_timeout.as_ref().filter(|expired| expired.timeout >= timeout)
        {
            let observed_at = expired.expired_at;
            let is_fresh = match purpose {
                Purpose::Listing => started_at < observed_at.instant + MAX_RESULT_AGE,
                Purpose::Check => expired.requested_at >= oldest_timestamp,
                Purpose::Watch => true,
            };
            if is_fresh {
                let outcome = Outcome::Down(expired.failure.clone());
                return Some(AcceptedResult { outcome, observed_at, is_timeout: true });
            }
        }
        let latest_result = self.latest_result.as_ref()?;
        let observed_at = match (&latest_result.outcome, purpose) {
            (Outcome::Up(_), Purpose::Check) => self.refreshed_at?,
            _ => latest_result.observed_at,
        };
        (observed_at >= oldest_timestamp).then(|| AcceptedResult {
            outcome: latest_result.outcome.clone(),
            observed_at,
            is_timeout: false,
        })
    }

    /// A reply restarts the timeout, so time queued behind another waiter's request does not count.
    fn get_timeout_start(&self, requirement: &Requirement) -> Option<Instant> {
        let start = match &self.refresh {
            Some(Refresh { pending: Some(_), timeout_start, .. })
                if requirement.purpose == Purpose::Check =>
            {
                *timeout_start
            }
            _ => self.awaiting_reply_since,
        };
        Some(start?.max(requirement.started_at))
    }

    /// The outcome for a waiter whose timeout has expired.
    pub(crate) fn get_timeout_outcome(
        &self,
        requirement: &Requirement,
        now: Instant,
        describe_timeout: impl FnOnce(Duration) -> PeerFailure,
    ) -> Outcome {
        let timeout = requirement.timeout;
        let is_replying =
            self.awaiting_reply_since.is_none_or(|since| now < since + MAX_RESULT_AGE);
        if let Some(Refresh { pending: Some(pending), .. }) = &self.refresh
            && let Some(Outcome::Up(snapshot)) = self.get_latest_outcome()
            && requirement.purpose == Purpose::Check
            && is_replying
        {
            let probes = format_list(&pending.probes, 4);
            let problem =
                format!("{probes}: the probe did not finish within --timeout {timeout:?}");
            let mut inventory = Inventory::clone(&snapshot.inventory);
            // The worker has its own problem for a probe that it counts as stuck.
            let is_reported =
                |probe: &String| inventory.problems.iter().any(|p| p.starts_with(probe));
            if !pending.probes.iter().all(is_reported) {
                inventory.problems.push(sanitize_text(&problem));
            }
            return Outcome::Up(InventorySnapshot { inventory: Arc::new(inventory), ..snapshot });
        }
        // The phase of a request that has just replaced an expired one is not yet meaningful.
        let has_phase = (self.request.as_ref().and_then(|request| request.due_at))
            .is_some_and(|due_at| now >= due_at + RETRY_INTERVAL.min(timeout));
        Outcome::Down(match &self.expired_timeout {
            Some(expired) if !has_phase => expired.failure.clone(),
            _ => describe_timeout(timeout),
        })
    }

    fn register_waiter(&mut self, requirement: &Requirement) {
        let Requirement { purpose, oldest_timestamp, timeout, started_at } = *requirement;
        self.ensure_running();
        let mut is_served_by_request = false;
        if let Some(request) = &mut self.request {
            if !request.is_long_poll {
                request.timeout = request.timeout.max(timeout);
                is_served_by_request = request.created_at >= oldest_timestamp;
            }
            let timeout_start = request.due_at.map_or(started_at, |due_at| due_at.max(started_at));
            self.schedule_redial(oldest_timestamp.instant, timeout_start + timeout / 3);
        }
        if purpose == Purpose::Check {
            let refresh =
                self.refresh.as_mut().filter(|refresh| refresh.created_at >= oldest_timestamp);
            is_served_by_request = refresh.is_some() && self.request.is_some();
            if let Some(refresh) = refresh {
                refresh.timeout = refresh.timeout.max(timeout);
            }
        }
        if !is_served_by_request {
            self.effects.wake_task |= self.queued_request.is_none();
            let queued_request = self.queued_request.get_or_insert_default();
            queued_request.timeout = queued_request.timeout.max(timeout);
            queued_request.is_refresh |= purpose == Purpose::Check;
        }
    }

    /// Schedules a redial for `redial_at`, unless there has been a dial since `oldest_dial`.
    fn schedule_redial(&mut self, oldest_dial: Instant, redial_at: Instant) {
        let Some(request) = self.request.as_mut().filter(|request| request.due_at.is_some()) else {
            return;
        };
        let redial_at = match request.dialed_at {
            Some(dialed_at) if dialed_at >= oldest_dial => return,
            Some(dialed_at) => redial_at.max(dialed_at + RETRY_INTERVAL),
            None => redial_at,
        };
        if request.redial_at.is_none_or(|scheduled| redial_at < scheduled) {
            request.redial_at = Some(redial_at);
            self.effects.wake_task = true;
        }
    }

    fn ensure_running(&mut self) {
        if !std::mem::replace(&mut self.is_running, true) {
            self.expired_timeout = None;
            self.effects.spawn_task = true;
        }
    }
}
