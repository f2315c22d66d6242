//! The server: one task's worker and master services on one port, and its HTTP endpoints.
//!
//! A connection goes from `listener` to `acceptor`, and each of its requests through `stack` to
//! `router` and a `service`.

mod acceptor;
mod config;
mod cork;
mod grpc;
mod join_server;
mod layer;
mod listener;
mod local_cluster;
mod lru;
mod metrics;
mod query;
mod response_cache;
mod router;
mod server;
mod service;
mod sessions;
mod stack;
mod state;
mod web;
mod worker;

pub use acceptor::ConnectionHandle;
pub use config::{HttpConfig, Listen, ServerConfig};
pub use join_server::JoinServer;
pub use listener::{bind_listener, run_accept_loop};
pub use local_cluster::LocalCluster;
pub use server::Server;
pub use worker::check_own_host_name;
