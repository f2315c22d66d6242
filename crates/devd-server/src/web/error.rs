//! The mapping from errors to HTTP responses.

use axum::response::{IntoResponse, Response};
use devd_client::Error;
use http::StatusCode;

/// The error of an HTTP handler. Its response is the message as plain text.
pub(super) struct HttpError(Error);

impl<E: Into<Error>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

pub(super) fn get_status_code(error: &Error) -> StatusCode {
    match error {
        Error::Input(_) => StatusCode::BAD_REQUEST,
        Error::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (get_status_code(&self.0), format!("{}\n", self.0)).into_response()
    }
}
