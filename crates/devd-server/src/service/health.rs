//! `grpc.health.v1.Health`. tonic's implementation ends a `Watch` of an unknown service with
//! NOT_FOUND, where the protocol requires SERVICE_UNKNOWN and an open stream.

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tonic::{Request, Response};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::grpc::{HandlerResult, MessageStream, RequestError};

/// The services that have a health status. The empty name, for the whole server, has one too.
pub(super) const APPLICATION_SERVICES: [&str; 4] = [
    "devd.v1.DeviceService",
    "tensorflow.MasterService",
    "tensorflow.WorkerService",
    "tensorflow.eager.EagerService",
];

/// The state of the server, which all of its services share.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Lifecycle {
    /// The first probe is still running.
    #[default]
    Starting,
    Serving,
    Stopping,
}

#[derive(Clone, Default)]
pub(crate) struct HealthService {
    lifecycle: watch::Sender<Lifecycle>,
}

impl HealthService {
    pub(crate) fn set_lifecycle(&self, lifecycle: Lifecycle) {
        self.lifecycle.send_replace(lifecycle);
    }

    pub(crate) fn is_serving(&self) -> bool {
        *self.lifecycle.borrow() == Lifecycle::Serving
    }
}

fn get_serving_status(service_name: &str, lifecycle: Lifecycle) -> ServingStatus {
    match lifecycle {
        _ if !service_name.is_empty() && !APPLICATION_SERVICES.contains(&service_name) => {
            ServingStatus::ServiceUnknown
        }
        Lifecycle::Serving => ServingStatus::Serving,
        Lifecycle::Starting | Lifecycle::Stopping => ServingStatus::NotServing,
    }
}

/// The state of one `Watch` stream.
struct StatusWatch {
    service_name: String,
    lifecycle: watch::Receiver<Lifecycle>,
    last_status: Option<ServingStatus>,
}

impl StatusWatch {
    /// The next status that differs from the last one. `None` once the server is stopping.
    async fn next_status(&mut self) -> Option<ServingStatus> {
        loop {
            let lifecycle = *self.lifecycle.borrow_and_update();
            let status = get_serving_status(&self.service_name, lifecycle);
            if self.last_status.replace(status) != Some(status) {
                return Some(status);
            }
            if lifecycle == Lifecycle::Stopping {
                return None;
            }
            self.lifecycle.changed().await.ok()?;
        }
    }
}

#[tonic::async_trait]
impl Health for HealthService {
    type WatchStream = MessageStream<HealthCheckResponse>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> HandlerResult<HealthCheckResponse> {
        match get_serving_status(&request.get_ref().service, *self.lifecycle.borrow()) {
            ServingStatus::ServiceUnknown => Err(RequestError::UnknownHealthService.into()),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> HandlerResult<Self::WatchStream> {
        let watch = StatusWatch {
            service_name: request.into_inner().service,
            lifecycle: self.lifecycle.subscribe(),
            last_status: None,
        };
        let responses = stream::unfold(watch, async |mut watch| {
            let status = watch.next_status().await?.into();
            Some((Ok(HealthCheckResponse { status }), watch))
        });
        Ok(Response::new(responses.boxed()))
    }
}
