//! The mapping from errors to gRPC statuses.

use std::time::Duration;

use devd_client::Error;
use devd_core::placement::PlacementError;
use devd_core::text::{format_size, truncate_text};
use devd_transport::REFUSAL_HEADER;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// `grpc-message` is a percent-encoded header, and standard clients reject headers over 8 KiB.
const MAX_MESSAGE_CHARS: usize = 3_500;

/// Why a request is rejected before, or instead of, its handler.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("{reason}")]
    AccessDenied { reason: String },
    #[error("the content type must begin with application/grpc")]
    UnsupportedContentType,
    #[error("the server is at its limit of {resource}; try again")]
    Overloaded { resource: &'static str },
    #[error("a request of {} is over the limit of {}", format_size(*size_bytes), format_size(*limit_bytes))]
    TooLarge { size_bytes: u64, limit_bytes: u64 },
    #[error("the request was not received completely within {timeout:?}")]
    ReceiveTimeout { timeout: Duration },
    #[error("the request is not one uncompressed gRPC message")]
    MalformedFraming,
    #[error(transparent)]
    MalformedMessage(#[from] prost::DecodeError),
    /// `operation` is a verb phrase, such as `run graphs`.
    #[error(
        "this task is devd, which only lists a cluster's devices: it cannot {operation}. Use a TensorFlow server for that"
    )]
    ComputeUnsupported { operation: String },
    #[error("this is a devd server, not the coordinator of `devd check --join`")]
    NotACoordinator,
    #[error("this is the coordinator of `devd check --join`, which serves only its job's ranks")]
    NotAServer,
    #[error("devd has no such method")]
    UnknownMethod,
    #[error("the server has no service of that name")]
    UnknownHealthService,
    #[error("the server is stopping")]
    ShuttingDown,
}

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        use RequestError::*;
        let code = match error {
            AccessDenied { .. } => Code::PermissionDenied,
            UnsupportedContentType => Code::InvalidArgument,
            Overloaded { .. } => Code::ResourceExhausted,
            TooLarge { .. } => Code::OutOfRange,
            ReceiveTimeout { .. } => Code::DeadlineExceeded,
            MalformedFraming | MalformedMessage(_) => Code::Internal,
            ComputeUnsupported { .. } | UnknownMethod => Code::Unimplemented,
            NotACoordinator | NotAServer => Code::Unimplemented,
            UnknownHealthService => Code::NotFound,
            ShuttingDown => Code::Unavailable,
        };
        let mut status = Self::new(code, error.to_string());
        // A devd client shows a peer's message to its user only if this header is present.
        if let AccessDenied { .. } | Overloaded { .. } | NotACoordinator | NotAServer = error {
            status.metadata_mut().insert(REFUSAL_HEADER, MetadataValue::from_static("1"));
        }
        status
    }
}

/// The status for the error of a handler.
pub(crate) fn to_status(error: impl Into<Error>) -> Status {
    let error = error.into();
    let code = match &error {
        Error::Input(_) => Code::InvalidArgument,
        Error::Unavailable(_) | Error::Refused(PlacementError::Undecided(_)) => Code::Unavailable,
        Error::Busy(_) => Code::ResourceExhausted,
        Error::Internal(_) => Code::Internal,
        // TensorFlow's client would send an UNAVAILABLE call eleven times, and wait each time.
        Error::Incomplete(_) => Code::DeadlineExceeded,
        Error::Refused(PlacementError::NoMatch(_)) => Code::NotFound,
        Error::Refused(PlacementError::Conflict(_)) => Code::FailedPrecondition,
    };
    let message = error.to_string();
    let max_chars = if message.is_ascii() { MAX_MESSAGE_CHARS } else { MAX_MESSAGE_CHARS / 6 };
    Status::new(code, truncate_text(&message, max_chars))
}
