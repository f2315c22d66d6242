//! The command-line interface. It is public only so that the Python package and the tests can run it.

mod args;
mod command;
mod entry_point;
mod exit_code;
mod logs;
mod output;
mod signal;
mod values;

pub use entry_point::run;
