//! Transitions for the peer's task: choosing the next request, and recording how it ended.

use std::sync::LazyLock;
use std::time::Duration;

use devd_core::{ServerKind, limits};
use devd_transport::PeerFailure;
use tokio::time::Instant;

use super::state::{Outcome, PeerResult, PeerState, Refresh, Request, get_long_poll_timeout};
use crate::fanout::status_client::{RequestOptions, StatusReply};
use crate::lister::MAX_RESULT_AGE;
use crate::timestamp::Timestamp;

/// The maximum long-poll duration. With half the default timeout added, a hung peer is detected
/// within 4.5 s.
const LONG_POLL_DURATION: Duration = Duration::from_secs(3);
/// Keeps a peer that ignores long polls from being polled in a tight loop.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The longest that a peer can extend one refresh for its plug-ins: a run in progress, and a rerun.
const MAX_REFRESH_DURATION: Duration = limits::MAX_TIMEOUT.saturating_mul(2);

/// Long polls end at whole seconds after this instant, so that their replies share one wakeup.
static EPOCH: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

/// What the peer's task does next.
#[derive(Debug, PartialEq)]
pub(crate) enum NextStep {
    Send(RequestOptions),
    SleepUntil(Instant),
    Stop,
}

/// What the peer's task does with the request in flight.
#[derive(Debug, PartialEq)]
pub(crate) enum RequestAction {
    WaitUntil(Instant),
    /// Resend it on a new connection, since the pooled one may be to the task's previous IP address.
    Redial,
    /// The long poll has no follower left, or a waiter needs a reply before it ends.
    Cancel,
    Expire,
}

impl PeerState {
    /// Creates the next request: a pending refresh, then a waiter's, then a follower's.
    pub(crate) fn take_next_step(
        &mut self,
        now: Instant,
        can_long_poll: impl FnOnce() -> bool,
    ) -> NextStep {
        let created_at = Timestamp::now();
        let mut options =
            RequestOptions { keeps_connection: self.is_followed(), ..RequestOptions::default() };
        let mut timeout = self.follower_timeout;
        if let Some(refresh) = &self.refresh
            && let (Some(pending), Some(timeout_start)) = (&refresh.pending, refresh.timeout_start)
            && now < timeout_start + refresh.timeout
        {
            options.refresh_id = Some(pending.id);
            timeout = timeout.max(refresh.timeout);
        } else if let Some(queued_request) = self.queued_request.take() {
            timeout = timeout.max(queued_request.timeout);
            if queued_request.is_refresh {
                options.refresh_id = Some(0);
                let timeout = queued_request.timeout;
                self.refresh =
                    Some(Refresh { created_at, timeout, timeout_start: None, pending: None });
            }
        } else if !self.is_followed() {
            (self.is_running, self.awaiting_reply_since) = (false, None);
            return NextStep::Stop;
        } else if let Some(next_follow_at) = self.next_follow_at.filter(|&next| now < next) {
            return NextStep::SleepUntil(next_follow_at);
        } else if self.expired_timeout.is_none() && self.is_devd_server() && can_long_poll() {
            let subsecond_nanos = now.into_std().saturating_duration_since(*EPOCH).subsec_nanos();
            options.long_poll_duration = LONG_POLL_DURATION - Duration::new(0, subsecond_nanos);
        }
        self.request = Some(Request {
            created_at,
            timeout,
            is_long_poll: !options.long_poll_duration.is_zero(),
            is_refresh: options.refresh_id.is_some(),
            due_at: None,
            dialed_at: None,
            redial_at: None,
        });
        NextStep::Send(options)
    }

    fn is_devd_server(&self) -> bool {
        matches!(&self.latest_result, Some(PeerResult { outcome: Outcome::Up(snapshot), .. })
            if snapshot.inventory.server == ServerKind::Devd)
    }

    /// Suspends the waiters' timeouts while the request waits for a file descriptor.
    pub(crate) fn mark_queued(&mut self) {
        self.awaiting_reply_since = None;
        if let Some(request) = &mut self.request {
            request.due_at = None;
        }
    }

    /// Starts the waiters' timeouts. A retry after a lost connection does not restart them.
    pub(crate) fn mark_sent(&mut self, now: Instant, long_poll_duration: Duration, is_dial: bool) {
        let Some(request) = &mut self.request else { return };
        let due_at = now + long_poll_duration;
        let due_at = request.due_at.map_or(due_at, |previous| previous.min(due_at));
        request.is_long_poll = !long_poll_duration.is_zero();
        request.due_at = Some(due_at);
        request.dialed_at = is_dial.then_some(now);
        let redial_delay = match request.is_long_poll {
            true => get_long_poll_timeout(request.timeout) / 3,
            false => request.timeout / 3,
        };
        request.redial_at = (!is_dial).then(|| due_at + redial_delay.min(MAX_RESULT_AGE));
        self.awaiting_reply_since =
            Some(self.awaiting_reply_since.map_or(due_at, |since| since.min(due_at)));
        if let Some(refresh) = self.refresh.as_mut().filter(|refresh| refresh.pending.is_none()) {
            refresh.timeout_start = Some(due_at);
        }
    }

    pub(crate) fn take_request_action(&mut self, now: Instant) -> RequestAction {
        let is_interrupted = self.queued_request.is_some() || !self.is_followed();
        let Some(request) = &mut self.request else { return RequestAction::Cancel };
        let is_early = request.due_at.is_none_or(|due_at| now < due_at);
        if request.is_long_poll && is_early && is_interrupted {
            (self.request, self.awaiting_reply_since) = (None, None);
            return RequestAction::Cancel;
        }
        match request.get_expiry(request.timeout).filter(|&expiry| now < expiry) {
            None => RequestAction::Expire,
            Some(_) if request.redial_at.take_if(|redial_at| now >= *redial_at).is_some() => {
                request.dialed_at = Some(now);
                RequestAction::Redial
            }
            Some(expiry) => {
                RequestAction::WaitUntil(request.redial_at.map_or(expiry, |at| at.min(expiry)))
            }
        }
    }

    /// Ends the request in flight, which got no reply within its timeout.
    pub(crate) fn expire_request(
        &mut self,
        now: Instant,
        describe_timeout: impl FnOnce(Duration) -> PeerFailure,
    ) {
        if let Some(timeout) = self.request.as_ref().map(|request| request.timeout) {
            self.record_timeout(timeout, describe_timeout(timeout), now);
        }
        self.request = None;
        self.refresh.take_if(|refresh| refresh.pending.is_none());
    }

    /// Ends the request in flight with a reply.
    pub(crate) fn record_reply(
        &mut self,
        reply: StatusReply,
        observed_at: Timestamp,
        now: Instant,
        can_long_poll: bool,
    ) {
        if self.request.as_ref().is_some_and(|request| request.is_refresh)
            && let Some(mut refresh) = self.refresh.take()
        {
            match reply.pending_refresh {
                None => self.refreshed_at = Some(refresh.created_at),
                Some(pending) => {
                    let max_end = refresh.created_at.instant + MAX_REFRESH_DURATION;
                    if pending.has_own_timeouts && now < max_end {
                        refresh.timeout_start = Some(now);
                    }
                    self.refresh = Some(Refresh { pending: Some(pending), ..refresh });
                }
            }
        }
        let is_devd = reply.snapshot.inventory.server == ServerKind::Devd;
        let interval = if is_devd && can_long_poll { MIN_POLL_INTERVAL } else { MAX_RESULT_AGE };
        self.record_result(Outcome::Up(reply.snapshot), observed_at, interval);
    }

    /// Ends the request in flight with a failure. Followers retry after `retry_interval`.
    pub(crate) fn record_failure(
        &mut self,
        outcome: Outcome,
        observed_at: Timestamp,
        retry_interval: Duration,
    ) {
        self.refresh = None;
        self.record_result(outcome, observed_at, retry_interval);
    }

    fn record_result(&mut self, outcome: Outcome, observed_at: Timestamp, poll_interval: Duration) {
        let is_same =
            self.latest_result.as_ref().is_some_and(|old| old.outcome.is_equivalent(&outcome));
        self.effects.result_changed |= self.expired_timeout.take().is_some() || !is_same;
        self.next_follow_at =
            self.request.take().map(|request| request.created_at.instant + poll_interval);
        self.awaiting_reply_since = None;
        self.latest_result = Some(PeerResult { outcome, observed_at });
    }
}
