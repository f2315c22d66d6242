//! The request path of the daemon and of `devd check --join`.

use std::sync::Arc;

use tower::ServiceBuilder;

use crate::layer::{
    Authorize, CallLimits, CallMetrics, CallTracing, Limit, Observe, PropagateDeadline,
};
use crate::metrics::Metrics;
use crate::router::Router;

pub(crate) type Stack =
    Authorize<Limit<PropagateDeadline<Observe<CallMetrics, Observe<CallTracing, Router>>>>>;

/// Wraps `router` in the layers, outermost first. A request that one of the first two rejects
/// never reaches the metrics layer, so they count their own rejections.
pub(crate) fn build_stack(
    router: Router,
    limits: CallLimits,
    metrics: Option<Arc<Metrics>>,
) -> Stack {
    let (limits, metrics) = (Arc::new(limits), CallMetrics::new(metrics));
    ServiceBuilder::new()
        .layer_fn(|inner| Authorize::new(inner, metrics.clone()))
        .layer_fn(|inner| Limit::new(inner, limits.clone(), metrics.clone()))
        .layer_fn(PropagateDeadline::new)
        .layer_fn(|inner| Observe::new(inner, metrics.clone()))
        .layer_fn(|inner| Observe::new(inner, CallTracing))
        .service(router)
}
