//! devd's model and its rules: names, clusters, listings, checks and placement.
//!
//! Nothing here does I/O, so every rule is a pure function that tests call directly.

pub mod address;
#[cfg(test)]
mod arbitrary;
pub mod check;
pub mod cluster;
pub mod device;
pub mod duration;
pub mod error;
pub mod event;
pub mod hostlist;
pub mod inventory;
pub mod launcher;
pub mod limits;
pub mod listing;
pub mod name;
pub mod placement;
pub mod policy;
mod query;
pub mod selector;
mod string_enum;
pub mod text;

pub use address::Address;
pub use cluster::{Cluster, ClusterSpec, Env, Member};
pub use device::{Attributes, Device, Health, Link, Value};
pub use error::InputError;
pub use inventory::{
    ClusterFingerprint, Hidden, HiddenCause, Inventory, InventorySnapshot, RdmaPort, ServerKind,
};
pub use listing::{Listing, NamedDevice, State, Task};
pub use name::{DeviceSpec, Filters, TaskId};
pub use query::DeviceQuery;
pub use selector::Selector;
pub use text::Text;
