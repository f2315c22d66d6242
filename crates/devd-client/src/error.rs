//! The errors of listing, checking and placing.

use std::sync::Arc;
use std::time::Duration;

use devd_core::placement::PlacementError;
use devd_core::text::format_list;
use devd_core::{Address, InputError, Listing, Text};
use devd_transport::PeerFailure;

/// Why a request has no result. A missing task alone is not an error: it is a row of the listing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An argument or a file is invalid.
    #[error(transparent)]
    Input(#[from] InputError),
    /// The master or the cluster spec is unavailable.
    #[error(transparent)]
    Unavailable(#[from] UnavailableError),
    /// This process or its master is overloaded. No task is at fault, and a retry may succeed.
    #[error(transparent)]
    Busy(#[from] BusyError),
    /// A complete listing was required, but only this partial one is available.
    #[error("{}", describe_incomplete(.0))]
    Incomplete(Arc<Listing>),
    /// No device satisfies the placement request.
    #[error(transparent)]
    Refused(#[from] PlacementError),
    /// devd itself, or the operating system, failed.
    #[error(transparent)]
    Internal(#[from] InternalError),
}

/// Why the master or the cluster spec is unavailable.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UnavailableError {
    /// The target did not reply.
    #[error("the target is {}: {}", .0.state, .0.detail)]
    Target(#[source] PeerFailure),
    /// The master replied with an error status.
    #[error("{target} replied: {message}")]
    Master {
        /// The master's address.
        target: Address,
        /// The status message, sanitized.
        message: Text,
    },
    /// The target's health status is not `SERVING`.
    #[error("{0} is not serving: it is starting or stopping")]
    NotServing(Address),
    /// The master closed a watch stream without an error status.
    #[error("{0} ended the watch")]
    WatchEnded(Address),
    /// A TensorFlow master did not reply, as it does while any of its tasks is missing.
    #[error(
        "{target} is a TensorFlow master and did not reply within {timeout:?}: it waits for a missing task without reporting which. Use --cluster without --target to identify the task"
    )]
    TensorFlowTimeout {
        /// The master's address.
        target: Address,
        /// The timeout that expired.
        timeout: Duration,
    },
    /// The DNS name of a `JOB=dns:NAME` cluster has no address.
    #[error("the cluster's name '{0}' does not resolve")]
    UnresolvedCluster(Text),
    /// A signal ended `check --join`.
    #[error("stopped before the verdict")]
    Interrupted,
}

/// Which resource is exhausted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BusyError {
    /// One of this process's limits is reached.
    #[error("the limit of {limit} {resource} is reached; try again")]
    Limit {
        /// What is counted, as a plural noun phrase.
        resource: &'static str,
        /// The maximum count.
        limit: usize,
    },
    /// This machine has no file descriptor or buffer for a connection.
    #[error("this machine cannot open a socket: {0}")]
    Socket(#[source] Arc<std::io::Error>),
    /// The deadline passed while requests to some tasks were still queued.
    #[error("the deadline passed before a request was sent to every task")]
    Deadline,
    /// The master replied with `RESOURCE_EXHAUSTED`.
    #[error("{target} replied: {message}")]
    Master {
        /// The master's address.
        target: Address,
        /// The status message, sanitized.
        message: Text,
    },
}

/// A failure that is not caused by the input, a peer or overload.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation}: {source}")]
pub struct InternalError {
    /// The operation that failed, as a verb phrase.
    pub operation: &'static str,
    /// The underlying error.
    pub source: Arc<dyn std::error::Error + Send + Sync>,
}

impl Error {
    /// An [`InternalError`] for `operation`, which is a verb phrase such as `render the page`.
    pub fn internal(
        operation: &'static str,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        InternalError { operation, source: source.into().into() }.into()
    }
}

fn describe_incomplete(listing: &Listing) -> String {
    if listing.missing_tasks().next().is_some() {
        return listing.describe_missing();
    }
    let problems = listing.tasks.iter().flat_map(|task| {
        task.inventory.problems.iter().map(|problem| format!("{} ({problem})", task.id))
    });
    format!("discovery had a problem: {}", format_list(problems, 3))
}
