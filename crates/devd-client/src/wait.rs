//! Waiting for a cluster to reach a state.

use devd_core::Listing;
use devd_transport::RETRY_INTERVAL;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout_at};

use crate::error::Error;
use crate::lister::ListResult;
use crate::lister::{ListOptions, Lister};
use crate::timestamp::Timestamp;

/// Lists until `is_ready` accepts the listing or `wait_deadline` passes, and returns the last
/// result. `on_progress` receives each result that is not accepted.
///
/// The stream of changes only triggers another listing: it takes seconds to detect a hung task,
/// and it never refreshes probes. So every task that is up in the result satisfies `options`.
pub async fn wait_until(
    lister: &dyn Lister,
    options: ListOptions,
    wait_deadline: Instant,
    is_ready: impl Fn(&Listing) -> bool + Send,
    mut on_progress: impl FnMut(&ListResult) + Send,
) -> ListResult {
    let is_final = move |result: &ListResult| match result {
        Ok(listing) => is_ready(listing),
        Err(error) => matches!(error, Error::Input(_)),
    };
    let list_again = || {
        let read_after = options.read_after.map(|_| Timestamp::now());
        lister.list(ListOptions { read_after, ..options })
    };
    let mut listed = lister.list(options).await;
    let mut latest = listed.clone();
    let mut changes = None;
    while !is_final(&latest) && Instant::now() < wait_deadline {
        on_progress(&latest);
        let next_change = changes.get_or_insert_with(|| lister.follow()).next();
        let Ok(Some(followed)) = timeout_at(wait_deadline, next_change).await else { break };
        if followed.is_err() || !is_final(&followed) {
            latest = followed;
            continue;
        }
        let is_near_deadline =
            options.deadline.is_some_and(|deadline| Instant::now() + RETRY_INTERVAL >= deadline);
        let confirmed = list_again().await;
        if is_near_deadline && !is_final(&confirmed) {
            // The deadline left tasks too little time to reply, so discard `confirmed`.
            return latest;
        }
        (listed, latest) = (confirmed.clone(), confirmed);
        if !is_final(&latest) {
            // The stream may not have seen the fault, and so would not report the recovery.
            changes = None;
            let _ = timeout_at(wait_deadline, sleep(RETRY_INTERVAL)).await;
        }
    }
    match &latest {
        Ok(listing) if options.read_after.is_some() && has_new_task(listing, &listed) => {
            list_again().await
        }
        _ => latest,
    }
}

/// Whether a task is up in `listing` that was not up at the same address in `earlier`.
fn has_new_task(listing: &Listing, earlier: &ListResult) -> bool {
    listing.tasks.iter().filter(|task| task.is_up()).any(|task| {
        let earlier_task = earlier.as_ref().ok().and_then(|earlier| earlier.task(&task.id));
        !earlier_task.is_some_and(|earlier| earlier.is_up() && earlier.address == task.address)
    })
}
