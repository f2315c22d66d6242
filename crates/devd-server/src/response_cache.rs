//! Listings that are encoded once, and shared by every client until they change.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use devd_client::fanout::ClusterView;
use devd_client::{BusyError, Error, offload};
use devd_core::{Filters, Listing, Task};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

/// Responses that a view caches: usually one for each API.
const MAX_RESPONSES_PER_VIEW: usize = 3;
/// Bytes of encoded listings that may be cached or in transit, in the whole process.
const MAX_ENCODED_BYTES: usize = 512 << 20;

static ENCODED_BYTE_PERMITS: Semaphore = Semaphore::const_new(MAX_ENCODED_BYTES);

/// The cache key of a response: every input of its encoding other than the listing.
#[derive(PartialEq)]
pub(crate) enum ResponseFormat {
    Devd { filters: Filters, selector: String },
    TensorFlow { filters: Filters, splits_local_devices: bool },
    Json,
}

impl ResponseFormat {
    /// Whether the two listings encode to the same bytes.
    fn is_equivalent(&self, old: &Arc<Listing>, new: &Arc<Listing>) -> bool {
        let is_same_task = |(old, new): (&Task, &Task)| {
            // TensorFlow's response has no probe times, and exists only while every task is up.
            old.id == new.id
                && Arc::ptr_eq(&old.inventory, &new.inventory)
                && (matches!(self, Self::TensorFlow { .. })
                    || (old.state, &old.detail, old.probed_at, &old.answers_as)
                        == (new.state, &new.detail, new.probed_at, &new.answers_as))
        };
        Arc::ptr_eq(old, new)
            || (old.tasks.len() == new.tasks.len()
                && old.tasks.iter().zip(&new.tasks).all(is_same_task))
    }
}

/// The responses of one view, most recently used first.
#[derive(Default)]
struct ResponseCache(Mutex<VecDeque<CachedResponse>>);

struct CachedResponse {
    format: ResponseFormat,
    listing: Arc<Listing>,
    bytes: Arc<OnceCell<Bytes>>,
}

impl ResponseCache {
    /// The cell for the response, which is empty unless an equivalent one has been encoded.
    fn get_cell(&self, format: ResponseFormat, listing: &Arc<Listing>) -> Arc<OnceCell<Bytes>> {
        let mut responses = self.0.lock();
        let index = responses.iter().position(|response| response.format == format);
        let bytes = (index.and_then(|index| responses.remove(index)))
            .filter(|cached| format.is_equivalent(&cached.listing, listing))
            .map_or_default(|cached| cached.bytes);
        responses.truncate(MAX_RESPONSES_PER_VIEW - 1);
        responses.push_front(CachedResponse {
            format,
            listing: listing.clone(),
            bytes: bytes.clone(),
        });
        bytes
    }
}

/// Bytes that count against `MAX_ENCODED_BYTES` until the last reference is dropped.
struct BudgetedBytes {
    bytes: Bytes,
    _permit: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for BudgetedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// `encode(listing)`, from the cache of `view` if possible.
pub(crate) async fn get_or_encode(
    view: &ClusterView,
    listing: Arc<Listing>,
    format: ResponseFormat,
    encode: impl FnOnce(Arc<Listing>) -> Result<Bytes, Error> + Send + 'static,
) -> Result<Bytes, Error> {
    let task_count = match &format {
        ResponseFormat::Devd { selector, .. } if !selector.is_empty() => usize::MAX,
        _ => listing.tasks.len(),
    };
    let cache = view.get_extension::<ResponseCache>();
    let cell = cache.map_or_default(|cache| cache.get_cell(format, &listing));
    let encode_within_budget = move || {
        let bytes = encode(listing)?;
        let permit = ENCODED_BYTE_PERMITS
            .try_acquire_many(bytes.len().try_into().unwrap_or(u32::MAX))
            .map_err(|_| BusyError::Limit {
                resource: "bytes of encoded responses",
                limit: MAX_ENCODED_BYTES,
            })?;
        Ok(Bytes::from_owner(BudgetedBytes { bytes, _permit: permit }))
    };
    cell.get_or_try_init(|| offload(task_count, encode_within_budget)).await.cloned()
}
