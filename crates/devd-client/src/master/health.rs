//! The health check behind `devd health`.

use std::time::Duration;

use devd_core::Address;
use devd_proto::tensorflow::GetStatusRequest;
use devd_proto::tensorflow::worker_service_client::WorkerServiceClient;
use devd_transport::{Connection, Dialer, PeerFailure};
use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::client::is_unknown_method;
use crate::error::{Error, UnavailableError};

async fn is_serving(connection: Connection) -> Result<bool, Status> {
    match HealthClient::new(connection.clone()).check(HealthCheckRequest::default()).await {
        Ok(response) => Ok(response.get_ref().status() == ServingStatus::Serving),
        Err(status) if is_unknown_method(&status) => {
            WorkerServiceClient::new(connection).get_status(GetStatusRequest::default()).await?;
            Ok(true)
        }
        Err(status) => Err(status),
    }
}

/// Succeeds if the server at `target` is serving. For TensorFlow, `GetStatus` must succeed.
pub async fn check_health(
    dialer: &Dialer,
    target: &Address,
    timeout: Duration,
) -> Result<(), Error> {
    let deadline = Instant::now() + timeout;
    let connection = dialer.connect(target, timeout).await?;
    match timeout_at(deadline, is_serving(connection)).await {
        Ok(Ok(true)) => Ok(()),
        Ok(Ok(false)) => Err(UnavailableError::NotServing(target.clone()).into()),
        Ok(Err(status)) => Err(PeerFailure::from_status(target, &status).into()),
        Err(_) => Err(PeerFailure::silent(target, timeout).into()),
    }
}
