//! The intervals and timeouts on which the coordinator and the participants must agree.

use std::time::Duration;

/// The idle time after which the coordinator sends a heartbeat on a stream.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// How long a participant tries to reconnect after losing its stream, even beyond `--wait`.
pub(crate) const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The idle time after which a participant treats its stream as lost, given `--timeout`.
pub(crate) fn compute_idle_timeout(timeout: Duration) -> Duration {
    timeout + 2 * HEARTBEAT_INTERVAL
}
