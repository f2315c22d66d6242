//! The gRPC services of the daemon.

mod device_request;
mod devices;
mod eager;
mod health;
mod master;
mod reflection;
mod routes;
mod shutdown;
mod watch;
mod worker;

pub(crate) use health::{HealthService, Lifecycle};
pub(crate) use routes::create_router;
