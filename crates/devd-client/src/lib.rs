//! The gRPC client that lists a cluster's tasks, used by both the master and the CLI.

pub mod cluster;
mod error;
pub mod fanout;
mod lister;
mod master;
mod offload;
mod timestamp;
mod wait;

pub use devd_transport::RETRY_INTERVAL;
pub use error::{BusyError, Error, InternalError, UnavailableError};
pub use lister::{DEFAULT_TIMEOUT, ListOptions, Lister, ListingStream, MAX_RESULT_AGE};
pub use master::{MasterLister, check_health};
pub use offload::{apply_query, offload};
pub use timestamp::Timestamp;
pub use wait::wait_until;
