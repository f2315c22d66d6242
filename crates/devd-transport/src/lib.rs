//! DNS, TCP, TLS and HTTP/2 connections between hosts, with a classified cause for each failure.

pub mod allowlist;
mod certificates;
mod connection;
mod dialer;
mod failure;
mod fd_budget;
mod file;
mod listen_address;
mod network;
mod phase;
mod tls;

pub use certificates::create_certificates;
pub use connection::Connection;
pub use dialer::{DialError, Dialer};
pub use failure::{PeerFailure, REFUSAL_HEADER, get_transport_error, is_connection_lost};
pub use fd_budget::{FdBudget, get_fd_limit, raise_fd_limit};
pub use file::read_limited;
pub use listen_address::parse_listen_address;
pub use network::{Io, Network, RETRY_INTERVAL, SystemNetwork, is_resource_exhausted};
pub use phase::{Phase, PhaseCell};
pub use tls::{Tls, describe_tls_error};
