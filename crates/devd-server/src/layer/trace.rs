//! A span for each call, and a log line when it ends. Both are at the debug level.

use std::time::Instant;

use tonic::Code;
use tracing::{Level, Span};

use super::observe::{CallObserver, MakeObserver};
use crate::grpc::Method;

#[derive(Clone, Copy)]
pub(crate) struct CallTracing;

impl MakeObserver for CallTracing {
    type Observer = TraceObserver;

    fn start_call(&self, path: &str) -> Option<TraceObserver> {
        tracing::enabled!(Level::DEBUG).then(|| TraceObserver {
            span: tracing::debug_span!("call", method = Method::from_path(path).name()),
            start: Instant::now(),
        })
    }
}

pub(crate) struct TraceObserver {
    span: Span,
    start: Instant,
}

impl CallObserver for TraceObserver {
    fn in_scope<T>(&self, poll: impl FnOnce() -> T) -> T {
        self.span.in_scope(poll)
    }

    fn on_end(self, code: Code) {
        tracing::debug!(parent: &self.span, ?code, duration = ?self.start.elapsed(), "call ended");
    }
}
