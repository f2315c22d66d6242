//! Counts calls by method and final status, and measures the time to their response headers.

use std::sync::Arc;
use std::time::Instant;

use tonic::{Code, Status};

use super::observe::{CallObserver, MakeObserver};
use crate::grpc::{Method, RequestError};
use crate::metrics::Metrics;

/// Records nothing if the server has no `--http` listener to export metrics from.
#[derive(Clone)]
pub(crate) struct CallMetrics(Option<Arc<Metrics>>);

impl CallMetrics {
    pub(crate) fn new(metrics: Option<Arc<Metrics>>) -> Self {
        Self(metrics)
    }

    /// Counts a call that an outer layer rejects, and returns its response.
    pub(super) fn reject_call<B: Default>(
        &self,
        path: &str,
        error: RequestError,
    ) -> http::Response<B> {
        let status = Status::from(error);
        tracing::debug!(method = Method::from_path(path).name(), code = ?status.code(), "call rejected");
        if let Some(observer) = self.start_call(path) {
            observer.on_response_headers();
            observer.on_end(status.code());
        }
        status.into_http()
    }
}

impl MakeObserver for CallMetrics {
    type Observer = MetricsObserver;

    fn start_call(&self, path: &str) -> Option<MetricsObserver> {
        let metrics = self.0.clone()?;
        Some(MetricsObserver { metrics, method: Method::from_path(path), start: Instant::now() })
    }
}

pub(crate) struct MetricsObserver {
    metrics: Arc<Metrics>,
    method: &'static Method,
    start: Instant,
}

impl CallObserver for MetricsObserver {
    fn on_response_headers(&self) {
        self.metrics.record_call_latency(self.method.name(), self.start.elapsed());
    }

    fn on_end(self, code: Code) {
        self.metrics.count_call(self.method.name(), code);
    }
}
