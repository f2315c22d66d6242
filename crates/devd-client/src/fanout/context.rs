//! State shared by all peers of one engine: budgets, the runtime and the change counter.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};

use devd_transport::FdBudget;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::config::{FanoutConfig, RuntimeMode};
use crate::error::BusyError;

/// Encoded bytes of all cached inventories: 8 KiB for each of 65,536 tasks.
const MAX_INVENTORY_BYTES: usize = 512 << 20;

/// Frees cached resources when a budget is exhausted.
pub(super) trait Reclaimer: Send + Sync {
    /// Drops the least recently used idle view, and returns whether there was one.
    fn evict_idle_view(&self) -> bool;

    /// Drops every pooled connection. One that carries a request closes after the reply.
    fn close_pooled_connections(&self);
}

pub(super) struct FanoutContext {
    pub(super) config: FanoutConfig,
    pub(super) fd_budget: FdBudget,
    /// Incremented whenever any peer's result changes.
    pub(super) version: watch::Sender<u64>,
    /// Followed peers whose last request failed.
    pub(super) failing_peer_count: AtomicUsize,
    /// Cancelled when the engine is dropped, to end its tasks.
    pub(super) shutdown: CancellationToken,
    inventory_permits: Arc<Semaphore>,
    reclaimer: Weak<dyn Reclaimer>,
    runtime: OnceLock<DedicatedRuntime>,
}

/// A runtime that may be dropped from async code. `None` means the current runtime.
struct DedicatedRuntime(Option<Runtime>);

impl Drop for DedicatedRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn build_runtime() -> std::io::Result<Runtime> {
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads((core_count / 2).clamp(1, 4))
        .thread_name("fan-out")
        .enable_all()
        .build()
}

impl FanoutContext {
    pub(super) fn new(config: FanoutConfig, reclaimer: Weak<dyn Reclaimer>) -> Self {
        Self {
            fd_budget: FdBudget::new(config.fds_per_connection, config.max_connections),
            config,
            version: watch::Sender::new(0),
            failing_peer_count: AtomicUsize::new(0),
            shutdown: CancellationToken::new(),
            inventory_permits: Arc::new(Semaphore::new(MAX_INVENTORY_BYTES)),
            reclaimer,
            runtime: OnceLock::new(),
        }
    }

    /// Runs `task` on the engine's runtime until it ends or the engine is dropped.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let task = self.shutdown.clone().run_until_cancelled_owned(task);
        let runtime = self.runtime.get_or_init(|| match self.config.runtime_mode {
            RuntimeMode::Dedicated => DedicatedRuntime(build_runtime().ok()),
            RuntimeMode::Shared => DedicatedRuntime(None),
        });
        match &runtime.0 {
            Some(runtime) => runtime.spawn(task),
            None => Handle::current().spawn(task),
        }
    }

    pub(super) fn notify_change(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    /// Reserves memory for an inventory of `byte_count` encoded bytes, evicting idle views if needed.
    pub(super) fn reserve_inventory(
        &self,
        byte_count: usize,
    ) -> Result<OwnedSemaphorePermit, BusyError> {
        loop {
            let permits = self.inventory_permits.clone();
            if let Ok(permit) = permits.try_acquire_many_owned(byte_count as u32) {
                return Ok(permit);
            }
            if !self.reclaimer.upgrade().is_some_and(|reclaimer| reclaimer.evict_idle_view()) {
                let resource = "bytes of cached inventories";
                return Err(BusyError::Limit { resource, limit: MAX_INVENTORY_BYTES });
            }
        }
    }

    /// Records that file descriptors ran out, and closes pooled connections at the first occurrence.
    pub(super) fn close_idle_connections(&self) {
        if self.fd_budget.record_exhaustion()
            && let Some(reclaimer) = self.reclaimer.upgrade()
        {
            reclaimer.close_pooled_connections();
        }
    }
}
