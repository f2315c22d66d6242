//! Listing through a master, devd or TensorFlow.

mod client;
mod health;
mod list;
mod lister;
mod tensorflow;
mod watch;

pub use client::MasterLister;
pub use health::check_health;
