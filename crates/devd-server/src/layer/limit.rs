//! Limits the number of calls in flight, and the size and duration of their transfers.
//!
//! A call holds its permit until its response body ends. [`LimitedBody`] bounds the wait for the
//! request and [`send_timeout`] the wait for the client to read, so a stalled client releases it.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::Either;
use http::{Request, Response};
use http_body::{Body, Frame};
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::Service;

use super::metrics::CallMetrics;
use super::request_body::LimitedBody;
use super::send_timeout;
use crate::grpc::{CallClass, ClientInfo, Method, RequestError};

const MAX_LISTING_CALLS: usize = 1_024;
const MAX_LOCAL_CALLS: usize = 8_192;

/// The permits of each [`CallClass`].
pub(crate) struct CallLimits {
    listing_calls: Arc<Semaphore>,
    local_calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl CallLimits {
    pub(crate) fn new(max_streams: usize) -> Self {
        Self {
            listing_calls: Arc::new(Semaphore::new(MAX_LISTING_CALLS)),
            local_calls: Arc::new(Semaphore::new(MAX_LOCAL_CALLS)),
            streams: Arc::new(Semaphore::new(max_streams)),
        }
    }

    fn try_acquire(
        &self,
        class: CallClass,
        is_overflow: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, RequestError> {
        let (permits, resource) = match class {
            CallClass::Exempt => return Ok(None),
            _ if is_overflow => return Err(RequestError::Overloaded { resource: "connections" }),
            CallClass::Listing => (&self.listing_calls, "listings in progress"),
            CallClass::Local => (&self.local_calls, "calls in progress"),
            CallClass::Stream => (&self.streams, "open streams"),
        };
        let permit = permits.clone().try_acquire_owned();
        permit.map(Some).map_err(|_| RequestError::Overloaded { resource })
    }
}

#[derive(Clone)]
pub(crate) struct Limit<S> {
    inner: S,
    limits: Arc<CallLimits>,
    metrics: CallMetrics,
}

impl<S> Limit<S> {
    pub(crate) fn new(inner: S, limits: Arc<CallLimits>, metrics: CallMetrics) -> Self {
        Self { inner, limits, metrics }
    }
}

impl<S, B> Service<Request<Incoming>> for Limit<S>
where
    S: Service<Request<LimitedBody>, Response = Response<B>>,
    B: Default,
{
    type Response = Response<PermitBody<B>>;
    type Error = S::Error;
    type Future = Either<ResponseFuture<S::Future>, Ready<Result<Self::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let method = Method::from_path(request.uri().path());
        let client = request.extensions().get::<ClientInfo>();
        match self.limits.try_acquire(method.class, client.is_some_and(|client| client.is_overflow))
        {
            Ok(permit) => {
                let inner = self.inner.call(request.map(|body| LimitedBody::new(body, method)));
                Either::Left(ResponseFuture { inner, permit })
            }
            Err(error) => {
                Either::Right(ready(Ok(self.metrics.reject_call(request.uri().path(), error))))
            }
        }
    }
}

pin_project! {
    pub(crate) struct ResponseFuture<F> {
        #[pin]
        inner: F,
        permit: Option<OwnedSemaphorePermit>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ResponseFuture<F> {
    type Output = Result<Response<PermitBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?;
        Poll::Ready(Ok(response.map(|inner| PermitBody { inner, _permit: this.permit.take() })))
    }
}

/// A response body that holds the call's permit and is subject to the send timeout.
#[derive(Default)]
pub(crate) struct PermitBody<B> {
    inner: B,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<B: Body + Unpin> Body for PermitBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let poll = Pin::new(&mut self.inner).poll_frame(cx);
        send_timeout::record_body_poll(poll.is_ready());
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
