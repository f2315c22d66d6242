//! Converts the `grpc-timeout` header to a [`Deadline`] extension.
//!
//! The layer cancels nothing: at the deadline a handler responds with its partial result.

use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, HeaderName, Request};
use tokio::time::Instant;
use tower::Service;

use crate::grpc::Deadline;

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// The time reserved for the response to reach the client, up to a fifth of the timeout.
const RESPONSE_MARGIN: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct PropagateDeadline<S> {
    inner: S,
}

impl<S> PropagateDeadline<S> {
    pub(crate) fn new(inner: S) -> Self {
        Self { inner }
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for PropagateDeadline<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        if let Some(deadline) = compute_deadline(request.headers()) {
            request.extensions_mut().insert(Deadline(deadline));
        }
        self.inner.call(request)
    }
}

fn compute_deadline(headers: &HeaderMap) -> Option<Instant> {
    let timeout = parse_timeout(headers.get(&GRPC_TIMEOUT)?.to_str().ok()?)?;
    Instant::now().checked_add(timeout - RESPONSE_MARGIN.min(timeout / 5))
}

fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let count: u64 = digits.parse().ok().filter(|_| digits.len() <= 8)?;
    Some(match unit {
        "H" => Duration::from_hours(count),
        "M" => Duration::from_mins(count),
        "S" => Duration::from_secs(count),
        "m" => Duration::from_millis(count),
        "u" => Duration::from_micros(count),
        "n" => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_unit_and_ignores_a_malformed_header() {
        let milliseconds = ["1H", "2M", "3S", "4m", "5000u", "6000000n"]
            .map(|header| parse_timeout(header).unwrap().as_millis());
        assert_eq!(milliseconds, [3_600_000, 120_000, 3_000, 4, 5, 6]);
        assert_eq!(["", "S", "1", "1s", "123456789S"].map(parse_timeout), [None; 5]);
    }
}
