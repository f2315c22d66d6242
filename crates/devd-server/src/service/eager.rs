//! TensorFlow's `EagerService`. Clients never close their contexts, so none is stored. A client
//! that reconnects therefore creates a new context, which lists the devices again.

use devd_proto::tensorflow::eager::{self as tf, queue_item::Item};
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::shutdown::end_on_shutdown;
use crate::grpc::{HandlerResult, MessageStream, RequestError};

pub(super) struct Eager {
    /// Cancelled when the server shuts down.
    pub(super) shutdown: CancellationToken,
}

/// Accepts function registrations, because a client registers even its local functions with every
/// worker and logs each error. Rejects operations, because a false success crashes the client.
fn acknowledge_queue(request: &tf::EnqueueRequest) -> Result<tf::EnqueueResponse, Status> {
    let is_computation = |item: &tf::QueueItem| {
        matches!(
            item.item,
            Some(Item::Operation(_) | Item::SendTensor(_) | Item::SendPackedHandle(_)) | None
        )
    };
    if request.queue.iter().any(is_computation) {
        let operation = "run operations or hold tensors".into();
        return Err(RequestError::ComputeUnsupported { operation }.into());
    }
    Ok(tf::EnqueueResponse { queue_response: vec![tf::QueueResponse {}; request.queue.len()] })
}

#[tonic::async_trait]
impl tf::eager_service_server::EagerService for Eager {
    type StreamingEnqueueStream = MessageStream<tf::EnqueueResponse>;

    async fn create_context(
        &self,
        _: Request<tf::CreateContextRequest>,
    ) -> HandlerResult<tf::CreateContextResponse> {
        Ok(Response::new(tf::CreateContextResponse {}))
    }

    async fn update_context(
        &self,
        _: Request<tf::UpdateContextRequest>,
    ) -> HandlerResult<tf::UpdateContextResponse> {
        Ok(Response::new(tf::UpdateContextResponse {}))
    }

    async fn keep_alive(
        &self,
        _: Request<tf::KeepAliveRequest>,
    ) -> HandlerResult<tf::KeepAliveResponse> {
        Ok(Response::new(tf::KeepAliveResponse::default()))
    }

    async fn close_context(
        &self,
        _: Request<tf::CloseContextRequest>,
    ) -> HandlerResult<tf::CloseContextResponse> {
        Ok(Response::new(tf::CloseContextResponse {}))
    }

    async fn enqueue(
        &self,
        request: Request<tf::EnqueueRequest>,
    ) -> HandlerResult<tf::EnqueueResponse> {
        acknowledge_queue(request.get_ref()).map(Response::new)
    }

    async fn streaming_enqueue(
        &self,
        request: Request<Streaming<tf::EnqueueRequest>>,
    ) -> HandlerResult<Self::StreamingEnqueueStream> {
        Ok(Response::new(end_on_shutdown(
            request.into_inner().map(|request| acknowledge_queue(&request?)),
            self.shutdown.clone(),
        )))
    }
}
