//! The state of one peer's state machine.

use std::sync::Arc;
use std::time::Duration;

use devd_core::InventorySnapshot;
use devd_proto::v1::PendingRefresh;
use devd_transport::PeerFailure;
use tokio::time::Instant;

use crate::error::BusyError;
use crate::lister::{DEFAULT_TIMEOUT, MAX_RESULT_AGE};
use crate::timestamp::Timestamp;

/// The outcome of a request to a peer.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Up(InventorySnapshot),
    Down(PeerFailure),
    /// This process lacked the resources to complete the request.
    Busy(BusyError),
}

impl Outcome {
    pub(super) fn is_equivalent(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Up(a), Self::Up(b)) => Arc::ptr_eq(&a.inventory, &b.inventory),
            (Self::Down(a), Self::Down(b)) => a.state == b.state,
            (a, b) => matches!((a, b), (Self::Busy(_), Self::Busy(_))),
        }
    }
}

pub(super) struct PeerResult {
    pub(super) outcome: Outcome,
    pub(super) observed_at: Timestamp,
}

/// A timeout that has expired since the last result.
pub(super) struct ExpiredTimeout {
    pub(super) failure: PeerFailure,
    pub(super) timeout: Duration,
    pub(super) requested_at: Timestamp,
    pub(super) expired_at: Timestamp,
}

pub(super) struct Request {
    pub(super) created_at: Timestamp,
    pub(super) timeout: Duration,
    pub(super) is_long_poll: bool,
    pub(super) is_refresh: bool,
    /// When the reply is due. `None` while the request waits for a file descriptor.
    pub(super) due_at: Option<Instant>,
    /// When its newest connection was dialed. `None` for a pooled one.
    pub(super) dialed_at: Option<Instant>,
    pub(super) redial_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct QueuedRequest {
    pub(super) timeout: Duration,
    pub(super) is_refresh: bool,
}

/// A rerun of the peer's probes. It spans several short requests, so a slow probe delays no listing.
pub(super) struct Refresh {
    pub(super) created_at: Timestamp,
    pub(super) timeout: Duration,
    /// When it was sent, or when the peer last replied that its probes have their own timeouts.
    pub(super) timeout_start: Option<Instant>,
    pub(super) pending: Option<PendingRefresh>,
}

#[derive(Default)]
pub(crate) struct PeerState {
    pub(super) latest_result: Option<PeerResult>,
    pub(super) expired_timeout: Option<ExpiredTimeout>,
    /// When the first of the consecutive requests with no reply was due.
    pub(super) awaiting_reply_since: Option<Instant>,
    /// When the last completed refresh was requested.
    pub(super) refreshed_at: Option<Timestamp>,
    pub(super) refresh: Option<Refresh>,
    pub(super) request: Option<Request>,
    pub(super) queued_request: Option<QueuedRequest>,
    pub(super) follower_count: usize,
    pub(super) follower_timeout: Duration,
    /// The earliest time of the next request that only followers need.
    pub(super) next_follow_at: Option<Instant>,
    pub(super) is_running: bool,
    /// Side effects that the owner performs after each call.
    pub(crate) effects: Effects,
}

#[derive(Default)]
pub(crate) struct Effects {
    pub(crate) spawn_task: bool,
    pub(crate) wake_task: bool,
    pub(crate) result_changed: bool,
}

/// How late a long poll's reply may be. Up to the default, half the timeout keeps the detection of
/// a frozen peer under 5 s.
pub(super) fn get_long_poll_timeout(timeout: Duration) -> Duration {
    if timeout > DEFAULT_TIMEOUT { timeout } else { timeout / 2 }
}

impl Request {
    pub(super) fn get_expiry(&self, timeout: Duration) -> Option<Instant> {
        Some(
            self.due_at? + if self.is_long_poll { get_long_poll_timeout(timeout) } else { timeout },
        )
    }
}

impl PeerState {
    pub(crate) fn is_followed(&self) -> bool {
        self.follower_count > 0
    }

    pub(super) fn record_timeout(&mut self, timeout: Duration, failure: PeerFailure, now: Instant) {
        let Some(request) = &self.request else { return };
        if let Some(previous) = &self.expired_timeout {
            let is_in_use =
                self.is_followed() || now < previous.expired_at.instant + MAX_RESULT_AGE;
            if previous.timeout > timeout && is_in_use {
                return;
            }
        }
        self.effects.result_changed |= self.expired_timeout.as_ref().is_none_or(|previous| {
            previous.timeout != timeout || previous.failure.state != failure.state
        });
        let (requested_at, expired_at) = (request.created_at, Timestamp::now());
        self.expired_timeout = Some(ExpiredTimeout { failure, timeout, requested_at, expired_at });
    }
}
