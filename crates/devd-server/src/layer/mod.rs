//! The tower middleware of the gRPC request path. `stack` composes it.

mod authorize;
mod deadline;
mod limit;
mod metrics;
mod observe;
mod request_body;
mod send_timeout;
mod trace;

pub(crate) use authorize::{Allowlist, Authorize};
pub(crate) use deadline::PropagateDeadline;
pub(crate) use limit::{CallLimits, Limit};
pub(crate) use metrics::CallMetrics;
pub(crate) use observe::Observe;
pub(crate) use request_body::LimitedBody;
pub(crate) use send_timeout::SendTimeoutExecutor;
pub(crate) use trace::CallTracing;
