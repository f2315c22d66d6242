//! `devd check --join`.

mod admission;
mod command;
mod faults;
mod identity;
mod job;
mod network;
mod verdict;
