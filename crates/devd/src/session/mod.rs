//! The client API that the CLI and the Rust and Python libraries share.

mod api;
mod local;
mod route;
mod saved;

pub use api::Session;
