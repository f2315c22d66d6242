//! Why a task did not reply. Status messages of services other than devd are never forwarded.

use std::error::Error as _;
use std::fmt::Display;
use std::time::Duration;

use devd_core::text::sanitize_text;
use devd_core::{Address, State, Text};
use tonic::{Code, Status};

/// Marks an error status as devd's own, so that its message may be shown.
pub const REFUSAL_HEADER: &str = "devd-refusal";

/// A task's state when it is not up, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct PeerFailure {
    /// The category of the failure.
    pub state: State,
    /// The cause, as a message.
    pub detail: Text,
}

impl PeerFailure {
    /// A failure whose detail is safe to print.
    pub fn new(state: State, detail: impl AsRef<str>) -> Self {
        Self { state, detail: sanitize_text(detail.as_ref()) }
    }

    /// No reply within `timeout` on a connection to `address`.
    pub fn silent(address: &Address, timeout: Duration) -> Self {
        Self::new(State::Silent, format!("connected to {address}, but no reply within {timeout:?}"))
    }

    /// A reply from `address` that cannot be decoded.
    pub fn malformed(address: &Address, reason: impl Display) -> Self {
        Self::new(State::Invalid, format!("{address} sent a malformed reply: {reason}"))
    }

    /// Classifies the status of a failed request to `address`.
    pub fn from_status(address: &Address, status: &Status) -> Self {
        let code = status.code();
        let is_from_devd = status.metadata().contains_key(REFUSAL_HEADER);
        let (state, cause) = match code {
            _ if is_connection_lost(status) => {
                (State::Invalid, "closed the connection without a reply".into())
            }
            _ if get_transport_error(status).is_some() => {
                (State::Invalid, "does not speak gRPC".into())
            }
            Code::PermissionDenied if is_from_devd => {
                (State::Denied, format!("replied: {}", status.message()))
            }
            Code::PermissionDenied | Code::Unauthenticated => {
                (State::Denied, "denies this client".into())
            }
            Code::Unimplemented if is_from_devd => {
                (State::Invalid, format!("replied: {}", status.message()))
            }
            Code::Unimplemented => (State::Invalid, "is neither devd nor TensorFlow".into()),
            Code::ResourceExhausted => (State::Silent, "is too busy to reply".into()),
            Code::OutOfRange => (State::Invalid, "sent a reply that is over the size limit".into()),
            Code::Internal | Code::Unknown => (State::Invalid, "sent a malformed reply".into()),
            _ => (State::Invalid, format!("replied with the gRPC status {code:?}")),
        };
        Self::new(state, format!("{address} {cause}"))
    }
}

/// The HTTP/2 error behind `status`, if the server did not send it.
pub fn get_transport_error(status: &Status) -> Option<&h2::Error> {
    status.source()?.downcast_ref()
}

/// Whether the connection ended during the request, so that a new one may succeed.
pub fn is_connection_lost(status: &Status) -> bool {
    get_transport_error(status).is_some_and(|error| !error.is_library() || error.is_io())
}
