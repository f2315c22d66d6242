//! Ends calls and streams in flight when the server shuts down.

use std::time::Duration;

use devd_client::Error;
use futures_util::stream::{self, Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::grpc::{MessageStream, RequestError, to_status};
use crate::state::ServerState;

/// How long a call in flight may continue after shutdown begins.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Ends `messages` with UNAVAILABLE when `shutdown` is cancelled.
pub(super) fn end_on_shutdown<T: Send + 'static>(
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
    shutdown: CancellationToken,
) -> MessageStream<T> {
    let messages = messages.take_until(shutdown.clone().cancelled_owned());
    let final_status = stream::once(async move {
        shutdown.is_cancelled().then(|| Err(RequestError::ShuttingDown.into()))
    });
    messages.chain(final_status.filter_map(std::future::ready)).boxed()
}

impl ServerState {
    /// Runs `handler`, and cancels it [`GRACE_PERIOD`] after shutdown begins.
    pub(super) async fn run_until_shutdown<T>(
        &self,
        handler: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Status> {
        let grace_period_expired = async {
            self.worker.stopping.cancelled().await;
            tokio::time::sleep(GRACE_PERIOD).await;
        };
        tokio::select! {
            biased;
            result = handler => result.map_err(to_status),
            () = grace_period_expired => Err(RequestError::ShuttingDown.into()),
        }
    }
}
