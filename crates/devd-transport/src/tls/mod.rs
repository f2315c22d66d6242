//! Mutual TLS from a certificate directory, whose files may be rotated while devd runs.

pub(crate) mod config;
mod handshake_error;
mod store;
pub(crate) mod validity;
mod verifier;

pub use handshake_error::describe_tls_error;
pub use store::Tls;
pub(crate) use verifier::PEER_NAME;
