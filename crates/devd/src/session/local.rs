//! This machine as a lister, with no server and no fan-out.

use std::sync::Arc;
use std::time::Duration;

use devd_client::{Error, ListOptions, Lister, ListingStream, Timestamp};
use devd_core::{InputError, Inventory, InventorySnapshot, Listing, Task, TaskId};
use devd_probe::{Discovery, IncarnationKey, Sampler};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

/// An upper bound on one wait for a change. The sampler ends it sooner, when a refresh is due.
const MAX_UPDATE_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(super) struct LocalLister {
    sampler: Arc<Sampler>,
    incarnation_key: Arc<IncarnationKey>,
    /// Precedes the probes' first runs.
    started_at: Timestamp,
}

impl LocalLister {
    pub(super) fn start(discovery: &Discovery, timeout: Duration) -> Result<Self, InputError> {
        let started_at = Timestamp::now();
        let sampler = Sampler::start(discovery, Some(timeout))?;
        Ok(Self { sampler, incarnation_key: Arc::default(), started_at })
    }

    fn create_listing(&self, snapshot: &InventorySnapshot) -> Arc<Listing> {
        let inventory = Arc::new(self.incarnation_key.assign_incarnations(&snapshot.inventory));
        let task = Task {
            probed_at: snapshot.probed_at,
            ..Task::up(TaskId::localhost(), None, inventory)
        };
        Arc::new(Listing { own: Some(task.id.clone()), tasks: vec![task], ..Listing::default() })
    }

    /// The first snapshot whose inventory is not `known`.
    async fn wait_for_change(&self, known: Option<Arc<Inventory>>) -> InventorySnapshot {
        loop {
            let snapshot = self.sampler.get_snapshot().await;
            let Some(known) =
                known.as_ref().filter(|known| Arc::ptr_eq(known, &snapshot.inventory))
            else {
                return snapshot;
            };
            self.sampler.wait_for_update(known, Instant::now() + MAX_UPDATE_WAIT).await;
        }
    }
}

impl Lister for LocalLister {
    fn list(&self, options: ListOptions) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(async move {
            let snapshot = match options.read_after {
                Some(read_after) if self.started_at < read_after => {
                    let refresh_id = self.sampler.request_refresh();
                    self.sampler.wait_for_refresh(refresh_id, None).await.snapshot
                }
                _ => self.sampler.get_snapshot().await,
            };
            Ok(self.create_listing(&snapshot))
        })
    }

    fn follow(&self) -> ListingStream {
        let advance = |(lister, known): (Self, Option<Arc<Inventory>>)| async move {
            let snapshot = lister.wait_for_change(known).await;
            Some((Ok(lister.create_listing(&snapshot)), (lister, Some(snapshot.inventory))))
        };
        stream::unfold((self.clone(), None), advance).boxed()
    }
}
