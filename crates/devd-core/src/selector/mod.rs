//! Selectors: CEL expressions over a device and its task.

mod bind;
mod compile;
mod evaluate;
mod field;
mod variable;

pub use compile::Selector;
