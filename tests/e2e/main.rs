//! End-to-end tests. Sockets are on loopback, and timing is tested on a paused clock.
#![allow(clippy::unwrap_used)]

mod blame;
mod checks;
mod cli;
mod cluster_specs;
mod cpu;
mod exit_codes;
mod freshness;
mod grpc_protocol;
mod hardware;
mod harness;
mod hostfiles;
mod hostile_peers;
mod join;
mod large_listings;
mod limits;
mod nvidia;
mod nvidia_faults;
mod nvidia_library;
mod plugins;
mod readme;
mod recordings;
mod selectors;
mod sessions;
mod simulation;
mod stalled_clients;
mod timing;
mod tls;
mod vectors;
mod watch;
mod web;
