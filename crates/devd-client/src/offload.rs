//! Computations that are too long for the thread that serves requests.

use std::sync::Arc;

use devd_core::{DeviceQuery, Listing};
use tokio::sync::Semaphore;

use crate::error::Error;

/// Below this task count, processing a listing is cheaper than switching threads.
const MAX_INLINE_TASKS: usize = 100;

static THREAD_PERMITS: Semaphore = Semaphore::const_new(4);

/// Runs `compute`, whose cost is proportional to `task_count`, on a blocking thread if it is large.
/// Work whose cost a client controls, such as a selector, passes `usize::MAX`.
pub async fn offload<T: Send + 'static>(
    task_count: usize,
    compute: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if task_count < MAX_INLINE_TASKS {
        return compute();
    }
    // The permit moves to the thread, since the work continues if this future is dropped.
    let permit = THREAD_PERMITS.acquire().await;
    let result = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        compute()
    });
    result.await.map_err(|error| Error::internal("finish a background computation", error))?
}

/// Applies `query` to `listing`, on a blocking thread if it has a selector.
pub async fn apply_query(listing: Arc<Listing>, query: DeviceQuery) -> Result<Arc<Listing>, Error> {
    let task_count = if query.selector.is_some() { usize::MAX } else { 0 };
    offload(task_count, move || Ok(query.apply(listing)?)).await
}
