//! Polling with a timeout.

use std::time::{Duration, Instant};

/// Long enough that only a hang, not a slow machine, exceeds it.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `poll` until it returns a value. Panics after [`TEST_TIMEOUT`], naming `condition`.
pub(crate) fn wait_until<T>(condition: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "timed out waiting for: {condition}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
