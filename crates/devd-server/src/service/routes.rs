//! The routes of the daemon.

use std::sync::Arc;

use devd_proto::tensorflow::eager::eager_service_server::EagerServiceServer;
use devd_proto::tensorflow::master_service_server::MasterServiceServer;
use devd_proto::tensorflow::worker_service_server::WorkerServiceServer;
use devd_proto::v1::device_service_server::DeviceServiceServer;
use tonic::codec::CompressionEncoding::{Deflate, Gzip};
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tower::{ServiceExt, service_fn};

use super::eager::Eager;
use super::health::HealthService;
use super::reflection::REFLECTION_ROUTES;
use crate::grpc::{JOIN_SERVICE_PREFIX, Method, RequestError};
use crate::router::Router;
use crate::state::ServerState;

/// Enables request compression on a generated server, and limits the decompressed size.
macro_rules! configure_server {
    ($server:expr) => {{
        let server = $server.accept_compressed(Gzip).accept_compressed(Deflate);
        let limit_bytes = get_request_limit(&server);
        server.max_decoding_message_size(limit_bytes)
    }};
}

fn get_request_limit<S: NamedService>(_: &S) -> usize {
    Method::get_service_request_limit(S::NAME)
}

pub(crate) fn create_router(state: Arc<ServerState>, health: HealthService) -> Router {
    Router::new(check_path, Some(state.worker.clone()), move || build_routes(state, health))
}

fn build_routes(state: Arc<ServerState>, health: HealthService) -> Routes {
    let eager = Eager { shutdown: state.worker.stopping.clone() };
    let reflection = service_fn(|request| REFLECTION_ROUTES.clone().oneshot(request));
    Routes::from(axum::Router::new().fallback_service(reflection))
        .add_service(configure_server!(WorkerServiceServer::from_arc(state.worker.clone())))
        .add_service(configure_server!(MasterServiceServer::from_arc(state.clone())))
        .add_service(configure_server!(DeviceServiceServer::from_arc(state)))
        .add_service(configure_server!(EagerServiceServer::new(eager)))
        .add_service(configure_server!(HealthServer::new(health)))
}

fn check_path(path: &str) -> Result<(), RequestError> {
    if path.starts_with(JOIN_SERVICE_PREFIX) {
        Err(RequestError::NotACoordinator)
    } else if Method::from_path(path).is_known() {
        Ok(())
    } else if path.starts_with("/tensorflow.") {
        Err(RequestError::ComputeUnsupported { operation: "run graphs or move tensors".into() })
    } else {
        Err(RequestError::UnknownMethod)
    }
}
