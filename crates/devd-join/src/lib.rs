//! `devd check --join`: a check among a job's own ranks, with no daemon.
//!
//! One rank is the coordinator, and the only one that listens. Each other rank is a participant:
//! it opens one stream, authenticates, sends its report and receives the verdict.

mod auth;
mod config;
mod coordinator;
mod identify;
mod listener;
mod messages;
mod node_address;
mod participant;
mod ports;
mod rank;
mod reporter;
mod run;
mod stream;
mod timing;

pub use auth::Token;
pub use config::{JoinConfig, JoinOutcome};
pub use identify::{RankFlags, resolve_identity};
pub use listener::{Binder, ConnectionHandler, Listener, SystemBinder};
pub use messages::Verdict;
pub use node_address::SlurmNetwork;
pub use run::join;
