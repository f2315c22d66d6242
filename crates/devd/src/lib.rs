//! Lists a cluster's devices, their names and its missing tasks.
//!
//! ```
//! use devd::{Check, Cluster, Server, Session};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), devd::Error> {
//! let first = Server::create_local_server().await?;
//! let second = Server::create_local_server().await?;
//! let cluster = Cluster::of([("worker", [first.target(), second.target()])])?;
//! let session = Session::new().target(&first.target())?.cluster(cluster);
//!
//! for device in session.list_devices().await?.devices() {
//!     println!("{device} has {:?} bytes", device.memory_bytes);
//! }
//! let placement = session.place("/job:worker/task:1/cpu:0").await?;
//! assert_eq!(placement.device.to_string(), "/job:worker/replica:0/task:1/device:CPU:0");
//!
//! let report = session.check(Check { expect_tasks: Some(3), ..Check::default() }).await?;
//! assert!(!report.ok);
//! # Ok(())
//! # }
//! ```

#[doc(hidden)]
pub mod cli;
mod context;
mod listing_file;
mod session;

pub use context::Context;
pub use devd_client::cluster::{Source, SourceOptions};
pub use devd_client::{BusyError, Error, InternalError, UnavailableError};
pub use devd_core::check::{Check, Finding, Kind, Report};
pub use devd_core::event::{Change, Event, EventKind};
pub use devd_core::placement::{Placement, PlacementError, Request};
pub use devd_core::policy::{Decision, Input, Policy};
pub use devd_core::{
    Address, Cluster, ClusterSpec, Device, DeviceSpec, Filters, Health, Hidden, InputError,
    Inventory, Listing, NamedDevice, Selector, State, Task, TaskId, Text, Value,
};
pub use devd_probe::{Discovery, Sampler};
pub use devd_server::{HttpConfig, Listen, LocalCluster, Server, ServerConfig};
pub use devd_transport::{Dialer, Tls, create_certificates};
pub use listing_file::read_listing;
pub use session::Session;

/// This machine's devices, as `/job:localhost/replica:0/task:0`.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), devd::Error> {
/// let listing = devd::list_local_devices().await?;
/// assert_eq!(listing.device(0)?.to_string(), "/job:localhost/replica:0/task:0/device:CPU:0");
/// # Ok(())
/// # }
/// ```
pub async fn list_local_devices() -> Result<std::sync::Arc<Listing>, Error> {
    Session::new().list_devices().await
}
