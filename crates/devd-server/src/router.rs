//! The innermost service of the stack: tonic's `Routes`, and responses that are already encoded.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{HeaderName, Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::{Service, ServiceExt};

use crate::grpc::{Encoded, GET_STATUS_PATH, RequestError};
use crate::layer::LimitedBody;
use crate::worker::Worker;

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// Returns the error for a path that is not served. tonic's own UNIMPLEMENTED has no message.
pub(crate) type PathCheck = fn(&str) -> Result<(), RequestError>;

#[derive(Clone)]
pub(crate) struct Router(Arc<RouterState>);

struct RouterState {
    check_path: PathCheck,
    /// Serves `GetStatus`. A join coordinator has none.
    worker: Option<Arc<Worker>>,
    /// Built on first use: `devd local` runs thousands of servers that only serve `GetStatus`.
    routes: LazyLock<Routes, Box<dyn FnOnce() -> Routes + Send>>,
}

impl Router {
    pub(crate) fn new(
        check_path: PathCheck,
        worker: Option<Arc<Worker>>,
        build_routes: impl FnOnce() -> Routes + Send + 'static,
    ) -> Self {
        let routes = LazyLock::new(Box::new(build_routes) as Box<_>);
        Self(Arc::new(RouterState { check_path, worker, routes }))
    }
}

impl Service<Request<LimitedBody>> for Router {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<LimitedBody>) -> Self::Future {
        let path = request.uri().path();
        if let Err(error) = (self.0.check_path)(path) {
            return Box::pin(std::future::ready(Ok(Status::from(error).into_http())));
        }
        // Every listing calls `GetStatus` on every task, so it bypasses `Routes` and the codec.
        // Under the load of `bench/versus.py`, that lowers a call's CPU time from 9.2 µs to 7.4 µs.
        if path == GET_STATUS_PATH
            && !request.headers().contains_key(&GRPC_ENCODING)
            && let Some(worker) = self.0.worker.clone()
        {
            let body = request.into_body();
            return Box::pin(async move {
                let result = async { worker.get_encoded_status(body.decode_unary().await?).await };
                Ok(result.await.map_or_else(Status::into_http, Encoded::into_http))
            });
        }
        let response = self.0.routes.clone().oneshot(request);
        Box::pin(async move {
            let Ok(mut response) = response.await;
            Ok(response.extensions_mut().remove().map_or(response, Encoded::into_http))
        })
    }
}
