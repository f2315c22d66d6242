//! The interface of every source of listings.

use std::sync::Arc;
use std::time::Duration;

use devd_core::Listing;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::time::Instant;

use crate::error::Error;
use crate::timestamp::Timestamp;

/// The timeout for each task, unless the request gives another.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// The age at which a listing no longer accepts a task's cached result.
pub const MAX_RESULT_AGE: Duration = Duration::from_secs(1);

pub(crate) type ListResult = Result<Arc<Listing>, Error>;

/// The current listing, then a new one after each change. A slow reader skips to the latest. An
/// error does not end the stream: the source is retried.
pub type ListingStream = BoxStream<'static, Result<Arc<Listing>, Error>>;

/// Options for one listing.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListOptions {
    /// The time at which tasks that have not replied count as missing.
    pub deadline: Option<Instant>,
    /// If set, the cluster spec, every reply and every probe result must be read after this time.
    /// Otherwise replies may be up to [`MAX_RESULT_AGE`] old, and workers may use cached probes.
    pub read_after: Option<Timestamp>,
}

impl ListOptions {
    /// The options of a check that begins now.
    pub fn for_check(deadline: Option<Instant>) -> Self {
        Self { deadline, read_after: Some(Timestamp::now()) }
    }

    /// The options of a listing that must end by `deadline`.
    pub fn with_deadline(deadline: Option<Instant>) -> Self {
        Self { deadline, read_after: None }
    }
}

/// A source of listings: a cluster's tasks, a master, this machine or a saved file.
pub trait Lister: Send + Sync {
    /// Lists the cluster.
    fn list(&self, options: ListOptions) -> BoxFuture<'_, Result<Arc<Listing>, Error>>;

    /// Follows the cluster until the stream is dropped.
    fn follow(&self) -> ListingStream;
}
