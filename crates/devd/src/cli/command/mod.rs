//! The subcommands.

mod certs;
mod check;
mod cluster;
mod definition;
mod health;
mod join;
mod list;
mod local;
mod manual;
mod name;
mod place;
mod serve;
mod topo;
mod watch;

pub(super) use definition::{Cli, build_definition};
