//! The fan-out engine that every API uses.
//!
//! Each peer has one latest result with its timestamp, and one request in flight at most. A listing
//! is a snapshot of the results that are fresh enough for it, and a watch is the stream of their
//! changes. No peer's result waits for another peer.

mod config;
mod context;
mod engine;
mod follower;
mod identity;
mod lister;
mod peer;
mod peer_state;
mod status_client;
mod view;

pub use config::{FanoutConfig, FanoutObserver, LocalInventorySource, RuntimeMode};
pub use engine::FanoutEngine;
pub use lister::DirectLister;
pub use view::ClusterView;
