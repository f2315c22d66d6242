//! Middleware that reports the start, the response headers and the final status of each call.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use pin_project_lite::pin_project;
use tonic::{Code, Status};
use tower::Service;

/// Creates a [`CallObserver`] for each call.
pub(crate) trait MakeObserver {
    type Observer: CallObserver;

    /// Returns `None` if observation is disabled.
    fn start_call(&self, path: &str) -> Option<Self::Observer>;
}

/// Receives the events of one call.
pub(crate) trait CallObserver: Unpin {
    /// Runs one poll of the handler or of the response body.
    fn in_scope<T>(&self, poll: impl FnOnce() -> T) -> T {
        poll()
    }

    fn on_response_headers(&self) {}

    /// Called exactly once. `code` is CANCELLED if the call was dropped before it sent a status.
    fn on_end(self, code: Code);
}

/// Reports a cancellation when dropped, unless the call has already ended.
struct CallGuard<O: CallObserver>(Option<O>);

impl<O: CallObserver> CallGuard<O> {
    fn in_scope<T>(&self, poll: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(observer) => observer.in_scope(poll),
            None => poll(),
        }
    }

    fn end_with_code(&mut self, code: Code) {
        if let Some(observer) = self.0.take() {
            observer.on_end(code);
        }
    }

    /// Ends the call if `headers` has a status, as trailers and a trailers-only response do.
    fn end_if_status(&mut self, headers: &HeaderMap) {
        if self.0.is_some()
            && let Some(value) = headers.get(Status::GRPC_STATUS)
        {
            self.end_with_code(Code::from_bytes(value.as_bytes()));
        }
    }
}

impl<O: CallObserver> Drop for CallGuard<O> {
    fn drop(&mut self) {
        self.end_with_code(Code::Cancelled);
    }
}

#[derive(Clone)]
pub(crate) struct Observe<M, S> {
    inner: S,
    make_observer: M,
}

impl<M, S> Observe<M, S> {
    pub(crate) fn new(inner: S, make_observer: M) -> Self {
        Self { inner, make_observer }
    }
}

impl<M, S, RequestBody, ResponseBody> Service<Request<RequestBody>> for Observe<M, S>
where
    M: MakeObserver,
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
{
    type Response = Response<ObservedBody<M::Observer, ResponseBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<M::Observer, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let guard = CallGuard(self.make_observer.start_call(request.uri().path()));
        ResponseFuture { inner: self.inner.call(request), guard }
    }
}

pin_project! {
    pub(crate) struct ResponseFuture<O: CallObserver, F> {
        #[pin]
        inner: F,
        guard: CallGuard<O>,
    }
}

impl<O, F, B, E> Future for ResponseFuture<O, F>
where
    O: CallObserver,
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<ObservedBody<O, B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.guard.in_scope(|| this.inner.poll(cx)))?;
        let mut guard = CallGuard(this.guard.0.take().inspect(O::on_response_headers));
        guard.end_if_status(response.headers());
        Poll::Ready(Ok(response.map(|inner| ObservedBody { inner, guard })))
    }
}

pub(crate) struct ObservedBody<O: CallObserver, B> {
    inner: B,
    guard: CallGuard<O>,
}

impl<O: CallObserver, B: Default> Default for ObservedBody<O, B> {
    fn default() -> Self {
        Self { inner: B::default(), guard: CallGuard(None) }
    }
}

impl<O: CallObserver, B: Body + Unpin> Body for ObservedBody<O, B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let Self { inner, guard } = self.get_mut();
        let frame = ready!(guard.in_scope(|| Pin::new(inner).poll_frame(cx)));
        match &frame {
            Some(Ok(frame)) if let Some(trailers) = frame.trailers_ref() => {
                guard.end_if_status(trailers);
            }
            Some(Ok(_)) => {}
            // A stream that ends without a status is INTERNAL to the client.
            Some(Err(_)) | None => guard.end_with_code(Code::Internal),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
