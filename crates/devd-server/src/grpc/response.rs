//! The return types of gRPC handlers.

use futures_util::stream::BoxStream;
use tonic::{Response, Status};

/// The result of a handler.
pub(crate) type HandlerResult<T> = Result<Response<T>, Status>;
/// The messages of a server-streaming response.
pub(crate) type MessageStream<T> = BoxStream<'static, Result<T, Status>>;
