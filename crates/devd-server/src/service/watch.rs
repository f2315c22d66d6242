//! The messages of one `WatchDevices` stream.
//!
//! A watcher compares the latest shared listing with the last one that it sent, when its client is
//! ready for more. It then filters and encodes the difference a few tasks at a time. So a slow
//! client holds one shared listing and one message, and delays no other client.

use std::time::SystemTime;

use devd_client::{Error, ListingStream, offload};
use devd_core::DeviceQuery;
use devd_core::event::ListingDiffer;
use devd_proto::convert::listing::encode_changes;
use devd_proto::v1::WatchDevicesResponse;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

/// The approximate number of devices that one step filters and encodes.
const DEVICES_PER_STEP: usize = 128;

struct Watcher {
    listings: ListingStream,
    differ: ListingDiffer,
    has_selector: bool,
    /// Whether the last message had `more` set.
    is_batch_open: bool,
    _permit: OwnedSemaphorePermit,
}

impl Watcher {
    /// The messages of the next step, which may be none. `None` when the listings end.
    async fn next_messages(mut self) -> Result<Option<(Vec<WatchDevicesResponse>, Self)>, Error> {
        if self.differ.has_pending_tasks() {
            // Other requests run between the steps of a large batch.
            tokio::task::yield_now().await;
        } else {
            let Some(listing) = self.listings.next().await else { return Ok(None) };
            if !self.differ.start_batch(listing?) {
                return Ok(Some((Vec::new(), self)));
            }
        }
        offload(if self.has_selector { usize::MAX } else { 0 }, move || {
            let changes = self.differ.take_changes(DEVICES_PER_STEP)?;
            let has_more = self.differ.has_pending_tasks();
            if changes.is_empty() && (has_more || !self.is_batch_open) {
                return Ok(Some((Vec::new(), self)));
            }
            self.is_batch_open = has_more;
            Ok(Some((encode_changes(changes, SystemTime::now(), has_more), self)))
        })
        .await
    }
}

/// A snapshot and then the changes of `listings` under `query`, until the first error.
pub(super) fn stream_changes(
    listings: ListingStream,
    query: DeviceQuery,
    permit: OwnedSemaphorePermit,
) -> impl Stream<Item = Result<WatchDevicesResponse, Error>> {
    let watcher = Watcher {
        listings,
        has_selector: query.selector.is_some(),
        differ: ListingDiffer::new(query),
        is_batch_open: false,
        _permit: permit,
    };
    stream::try_unfold(watcher, Watcher::next_messages)
        .map_ok(|messages| stream::iter(messages).map(Ok))
        .try_flatten()
}
