//! The coordinator. `machine` decides, `evaluate` builds the report, and the rest does the I/O.

mod absence;
mod admission;
mod driver;
mod evaluate;
mod machine;
mod process;
mod service;

pub(crate) use driver::{BoundPort, run_coordinator};
