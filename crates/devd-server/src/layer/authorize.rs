//! Rejects requests that are not gRPC, and requests from clients that are denied access.
//!
//! The acceptor evaluates the [`Allowlist`] once for each connection, because the result also
//! decides the connection's limits. This layer enforces that result on each request.

use std::future::{Ready, ready};
use std::net::IpAddr;
use std::task::{Context, Poll};

use devd_transport::allowlist::{self, IpNet};
use futures_util::future::Either;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response, StatusCode};
use tower::Service;

use super::metrics::CallMetrics;
use crate::grpc::{ClientInfo, RequestError};

/// The `--allow` ranges. If there are none, every address is allowed.
pub(crate) struct Allowlist(pub(crate) Vec<IpNet>);

impl Allowlist {
    /// Returns the reason if `client_ip` is denied.
    pub(crate) fn check_client_address(&self, client_ip: IpAddr) -> Result<(), String> {
        (self.0.is_empty() || allowlist::is_allowed(&self.0, client_ip))
            .ok_or_else(|| format!("{client_ip} is not in this server's --allow ranges"))
    }
}

#[derive(Clone)]
pub(crate) struct Authorize<S> {
    inner: S,
    metrics: CallMetrics,
}

impl<S> Authorize<S> {
    pub(crate) fn new(inner: S, metrics: CallMetrics) -> Self {
        Self { inner, metrics }
    }
}

fn has_grpc_content_type(headers: &HeaderMap) -> bool {
    const PREFIX: &[u8] = b"application/grpc";
    let prefix = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..PREFIX.len()));
    prefix.is_some_and(|prefix| prefix.eq_ignore_ascii_case(PREFIX))
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for Authorize<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
    ResponseBody: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let path = request.uri().path();
        if !has_grpc_content_type(request.headers()) {
            // A gRPC error has the HTTP status 200, which any other client reads as success.
            let mut response = self.metrics.reject_call(path, RequestError::UnsupportedContentType);
            *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Either::Right(ready(Ok(response)));
        }
        let reason = match request.extensions().get::<ClientInfo>() {
            Some(ClientInfo { denial_reason: None, .. }) => {
                return Either::Left(self.inner.call(request));
            }
            Some(ClientInfo { denial_reason: Some(reason), .. }) => reason.to_string(),
            None => "the client's address is unknown".to_owned(),
        };
        Either::Right(ready(Ok(self
            .metrics
            .reject_call(path, RequestError::AccessDenied { reason }))))
    }
}
