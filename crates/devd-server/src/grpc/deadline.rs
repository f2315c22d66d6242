//! The deadline that the deadline layer passes to handlers.

use tokio::time::Instant;

/// A request extension: the latest time at which a response still reaches the client.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(pub(crate) Instant);

/// The [`Deadline`] of `request`, if its client set a timeout.
pub(crate) fn get_deadline<T>(request: &tonic::Request<T>) -> Option<Instant> {
    request.extensions().get().map(|&Deadline(deadline)| deadline)
}
