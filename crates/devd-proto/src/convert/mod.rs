//! Conversions between wire messages and the model. Everything that is decoded is validated here.

pub mod cluster;
mod encoding;
pub mod listing;
pub mod report;
pub mod task;
pub mod tensorflow;

pub use encoding::{encode_frame, from_unix_ms, to_unix_ms};
