//! The budget of file descriptors for connections to peers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// How long after an exhaustion connections are closed instead of pooled.
const EXHAUSTION_COOLDOWN: Duration = Duration::from_secs(2);
/// The size to which the kernel's descriptor table is grown at startup.
const INITIAL_FD_TABLE_SIZE: usize = 16_384;

/// Raises the soft limit on open files to the hard one. Call it before starting any thread.
pub fn raise_fd_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // Once there are threads, each doubling of the table blocks for milliseconds.
    let last_fd = get_fd_limit().min(INITIAL_FD_TABLE_SIZE) as i32 - 1;
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), last_fd);
}

/// The soft limit on open files.
pub fn get_fd_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize).min(1 << 20)
}

/// The number of unused descriptors, minus a reserve for clients, lookups and probes.
fn count_available_fds() -> usize {
    let open_count = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let unused_count = get_fd_limit().saturating_sub(open_count);
    unused_count - (unused_count / 8).min(256)
}

/// Permits for outgoing connections, sized at first use.
pub struct FdBudget {
    /// More than one if this process also serves the peers.
    fds_per_connection: usize,
    permits: OnceLock<Arc<Semaphore>>,
    waiter_count: AtomicUsize,
    exhausted_at: Mutex<Option<Instant>>,
}

impl FdBudget {
    /// A budget of `max_connections`, or else of what the descriptor limit allows.
    pub fn new(fds_per_connection: usize, max_connections: Option<usize>) -> Self {
        let permits = max_connections
            .map_or_else(OnceLock::new, |count| Arc::new(Semaphore::new(count)).into());
        let (waiter_count, exhausted_at) = Default::default();
        Self { fds_per_connection, permits, waiter_count, exhausted_at }
    }

    fn get_permits(&self) -> Arc<Semaphore> {
        let count_permits = || (count_available_fds() / self.fds_per_connection).max(1);
        self.permits.get_or_init(|| Arc::new(Semaphore::new(count_permits()))).clone()
    }

    /// A permit for one connection, if one is free.
    pub fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        self.get_permits().try_acquire_owned().ok()
    }

    /// Queues for a permit.
    pub async fn acquire(&self) -> OwnedSemaphorePermit {
        struct WaiterGuard<'a>(&'a FdBudget);
        impl Drop for WaiterGuard<'_> {
            fn drop(&mut self) {
                *self.0.exhausted_at.lock() = Some(Instant::now());
                self.0.waiter_count.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiter_count.fetch_add(1, Ordering::Relaxed);
        let _guard = WaiterGuard(self);
        self.get_permits().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Records that descriptors ran out, and returns whether they were available until now.
    pub fn record_exhaustion(&self) -> bool {
        let was_exhausted = self.is_exhausted();
        *self.exhausted_at.lock() = Some(Instant::now());
        !was_exhausted
    }

    /// Whether descriptors ran out recently, so that connections should not be pooled.
    pub fn is_exhausted(&self) -> bool {
        self.waiter_count.load(Ordering::Relaxed) > 0
            || self.exhausted_at.lock().is_some_and(|time| time.elapsed() < EXHAUSTION_COOLDOWN)
    }
}
