//! Types that the layers and the services share: methods, request extensions and responses.

mod client_info;
mod deadline;
mod encoded;
mod method;
mod response;
mod status;

pub(crate) use client_info::{ClientInfo, is_untrusted};
pub(crate) use deadline::{Deadline, get_deadline};
pub(crate) use encoded::Encoded;
pub(crate) use method::{CallClass, GET_STATUS_PATH, JOIN_SERVICE_PREFIX, Method};
pub(crate) use response::{HandlerResult, MessageStream};
pub(crate) use status::{RequestError, to_status};
