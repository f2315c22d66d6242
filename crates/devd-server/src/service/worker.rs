//! TensorFlow's `WorkerService`. Masters leak worker sessions, so none is stored.

use devd_proto::tensorflow as tf;
use tonic::{Request, Response, Status};

use crate::grpc::{Encoded, HandlerResult};
use crate::worker::Worker;

impl Worker {
    pub(crate) async fn get_encoded_status(
        &self,
        request: tf::GetStatusRequest,
    ) -> Result<Encoded, Status> {
        let reply = self.reply(request.devd).await;
        reply.map(Encoded).map_err(|error| Status::failed_precondition(error.to_string()))
    }
}

#[tonic::async_trait]
impl tf::worker_service_server::WorkerService for Worker {
    async fn get_status(
        &self,
        request: Request<tf::GetStatusRequest>,
    ) -> HandlerResult<tf::GetStatusResponse> {
        let reply = self.get_encoded_status(request.into_inner()).await?;
        Ok(reply.into_response_with(tf::GetStatusResponse::default()))
    }

    async fn create_worker_session(
        &self,
        request: Request<tf::CreateWorkerSessionRequest>,
    ) -> HandlerResult<tf::CreateWorkerSessionResponse> {
        if request.get_ref().session_handle.is_empty() {
            return Err(Status::invalid_argument("the session handle is empty"));
        }
        Ok(Response::new(tf::CreateWorkerSessionResponse {}))
    }

    async fn delete_worker_session(
        &self,
        _: Request<tf::DeleteWorkerSessionRequest>,
    ) -> HandlerResult<tf::DeleteWorkerSessionResponse> {
        Ok(Response::new(tf::DeleteWorkerSessionResponse {}))
    }

    async fn cleanup_all(
        &self,
        _: Request<tf::CleanupAllRequest>,
    ) -> HandlerResult<tf::CleanupAllResponse> {
        Ok(Response::new(tf::CleanupAllResponse {}))
    }
}
