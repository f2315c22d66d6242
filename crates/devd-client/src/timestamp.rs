//! Totally ordered points in time, for deciding whether a result is fresh.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::Instant;

/// An instant with a sequence number, so that two events in one clock tick keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub(crate) instant: Instant,
    sequence: u64,
}

impl Timestamp {
    /// A timestamp that is greater than every earlier one.
    pub fn now() -> Self {
        static SEQUENCE: AtomicU64 = AtomicU64::new(0);
        Self { instant: Instant::now(), sequence: SEQUENCE.fetch_add(1, Ordering::Relaxed) }
    }

    /// A timestamp that is greater than every other one at `instant`.
    pub(crate) fn after(instant: Instant) -> Self {
        Self { instant, sequence: u64::MAX }
    }

    /// This timestamp, moved to `instant`.
    pub(crate) fn with_instant(self, instant: Instant) -> Self {
        Self { instant, ..self }
    }
}
