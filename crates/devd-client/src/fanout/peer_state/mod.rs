//! The state machine of one peer: which result satisfies each consumer, and which request is next.
//!
//! A *waiter* is a listing or a check that needs one result. A *follower* is a watch, which needs
//! every change.
//!
//! It does no I/O. Invariants:
//!
//! - A waiter is served either by the request in flight or by `queued_request`, so it gets a
//!   result without being polled again.
//! - A timeout is never stored as `latest_result`, since it does not apply to a waiter with a
//!   longer timeout.
//! - Timeouts run only while a request has been sent and its reply is due.

mod scheduler;
mod state;
mod waiter;

pub(super) use scheduler::{NextStep, RequestAction};
pub(super) use state::{Outcome, PeerState};
pub(super) use waiter::{AcceptedResult, PollResult, Purpose, Requirement};
