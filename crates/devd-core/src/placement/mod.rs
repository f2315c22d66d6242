//! Resolves a partial device name to one device, by the rules of TensorFlow's session placer.

mod error;
mod request;
#[cfg(test)]
mod tests;

pub use error::{NoMatchError, PlacementError, UndecidedError};
pub use request::{Placement, Request};
