//! The page's server-sent events. One task evaluates, renders and encodes each change, and all
//! viewers share the bytes.
//!
//! | Event | Data (JSON) | Meaning |
//! |---|---|---|
//! | `page` | HTML | Replaces the cluster. Sent first, and when no patch applies. |
//! | `patch` | A `PagePatch` | Edits the cluster. |
//! | `failure` | A message | The cluster cannot be listed. A `page` or a `patch` ends that state. |
//! | `heartbeat` | `null` | Nothing has changed. |

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use devd_client::{Error, ListingStream, offload};
use devd_core::Listing;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::view::{ClusterPage, render_template};

/// The minimum time between two updates.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(250);
/// Findings such as an expired certificate depend on the time as well as on the listing.
const REEVALUATION_INTERVAL: Duration = Duration::from_mins(1);
/// The page reports a lost connection after three of these without an event.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The limits on the updates that are kept for slow viewers, besides the latest one.
const MAX_HISTORY_BYTES: usize = 1 << 20;
const MAX_HISTORY_LENGTH: usize = 64;

/// JSON contains no line break, so `data` is a single line.
fn encode_event(name: &str, data: &impl serde::Serialize) -> Bytes {
    let data = serde_json::to_string(data).expect("the data has only strings as map keys");
    format!("event: {name}\ndata: {data}\n\n").into()
}

pub(super) fn encode_failure(error: &Error) -> Bytes {
    encode_event("failure", &error.to_string())
}

/// A page, and its `page` event once a viewer has needed that.
struct SharedPage {
    page: Arc<ClusterPage>,
    event: OnceCell<Bytes>,
}

impl SharedPage {
    async fn get_event(&self) -> Bytes {
        let page = self.page.clone();
        let encode = || {
            offload(page.listing.tasks.len(), move || {
                Ok(encode_event("page", &render_template(&*page)?))
            })
        };
        self.event
            .get_or_try_init(encode)
            .await
            .map_or_else(|error| encode_failure(&error), Bytes::clone)
    }
}

/// The latest update.
#[derive(Clone, Default)]
struct FeedState {
    /// The number of updates so far.
    version: usize,
    /// The page of the last successful listing.
    page: Option<Arc<SharedPage>>,
    /// The `failure` event, if the latest update is an error.
    failure: Option<Bytes>,
    /// The events of the most recent updates, oldest first.
    history: VecDeque<Bytes>,
}

impl FeedState {
    /// Adds an update. With no `event`, every viewer needs the whole page.
    fn push_update(&mut self, event: Option<Bytes>) {
        self.version += 1;
        while self.history.len() > MAX_HISTORY_LENGTH
            || self.history.iter().map(Bytes::len).sum::<usize>() > MAX_HISTORY_BYTES
        {
            self.history.pop_front();
        }
        match event {
            Some(event) => self.history.push_back(event),
            None => self.history.clear(),
        }
    }

    async fn apply_listing(&mut self, listing: Arc<Listing>) -> Result<(), Error> {
        let previous = self.page.as_ref().map(|shared| shared.page.clone());
        let (page, event) = offload(listing.tasks.len(), move || {
            let page = ClusterPage::new(listing)?;
            let patch = previous.map(|previous| page.diff_from(&previous)).transpose()?.flatten();
            Ok((page, patch.map(|patch| encode_event("patch", &patch))))
        })
        .await?;
        self.page = Some(Arc::new(SharedPage { page: page.into(), event: OnceCell::new() }));
        self.failure = None;
        // An empty patch is sent too: the devices of the selected task may have changed.
        self.push_update(event);
        Ok(())
    }

    fn apply_error(&mut self, error: &Error) {
        self.failure = Some(encode_failure(error));
        self.push_update(self.failure.clone());
    }

    /// The events that bring a viewer from `viewer_version`, or from nothing, to this state.
    async fn get_events_since(&self, viewer_version: Option<usize>) -> Vec<Bytes> {
        let start_index = viewer_version
            .and_then(|version| self.history.len().checked_sub(self.version - version));
        match (start_index, &self.page) {
            (Some(start_index), _) => self.history.range(start_index..).cloned().collect(),
            (None, Some(page)) => {
                [page.get_event().await].into_iter().chain(self.failure.clone()).collect()
            }
            (None, None) => self.failure.clone().into_iter().collect(),
        }
    }
}

async fn publish_updates(mut listings: ListingStream, sender: watch::Sender<FeedState>) {
    let mut state = FeedState::default();
    let Some(mut latest) = listings.next().await else { return };
    loop {
        let result = async { state.apply_listing(latest.clone()?).await }.await;
        if let Err(error) = result {
            state.apply_error(&error);
        }
        sender.send_replace(state.clone());
        sleep(MIN_UPDATE_INTERVAL).await;
        match timeout(REEVALUATION_INTERVAL, listings.next()).await {
            Ok(Some(next)) => latest = next,
            Ok(None) => return,
            Err(_) => {}
        }
    }
}

/// Runs for as long as a viewer holds it.
struct Publisher {
    receiver: watch::Receiver<FeedState>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct PageFeed {
    publisher: Mutex<Weak<Publisher>>,
}

impl PageFeed {
    /// The events for one viewer. `follow_cluster` is called only if there is no other viewer.
    pub(super) fn subscribe(
        &self,
        follow_cluster: impl FnOnce() -> ListingStream,
    ) -> BoxStream<'static, Bytes> {
        let mut slot = self.publisher.lock();
        let publisher = slot.upgrade().unwrap_or_else(|| {
            let (sender, receiver) = watch::channel(FeedState::default());
            let task = tokio::spawn(publish_updates(follow_cluster(), sender));
            Arc::new(Publisher { receiver, _task: AbortOnDropHandle::new(task) })
        });
        *slot = Arc::downgrade(&publisher);
        let mut receiver = publisher.receiver.clone();
        receiver.mark_changed();
        let viewer = Viewer { receiver, version: None, _publisher: publisher };
        stream::unfold(viewer, async |mut viewer| Some((viewer.next_events().await?, viewer)))
            .flat_map(stream::iter)
            .boxed()
    }

    /// The listing that viewers currently see, if there is a viewer and no failure.
    pub(super) fn get_current_listing(&self) -> Option<Arc<Listing>> {
        let publisher = self.publisher.lock().upgrade()?;
        let state = publisher.receiver.borrow();
        Some(state.page.as_ref().filter(|_| state.failure.is_none())?.page.listing.clone())
    }
}

struct Viewer {
    receiver: watch::Receiver<FeedState>,
    /// The version of the last update that was sent to it.
    version: Option<usize>,
    _publisher: Arc<Publisher>,
}

impl Viewer {
    async fn next_events(&mut self) -> Option<Vec<Bytes>> {
        let Ok(result) = timeout(HEARTBEAT_INTERVAL, self.receiver.changed()).await else {
            return Some(vec![encode_event("heartbeat", &())]);
        };
        result.ok()?;
        let state = self.receiver.borrow_and_update().clone();
        Some(state.get_events_since(self.version.replace(state.version)).await)
    }
}

#[cfg(test)]
mod tests;
