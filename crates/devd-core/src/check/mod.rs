//! Rules that decide whether a cluster is complete, healthy and homogeneous.
//!
//! Each rule is a pure function of a listing. `evaluate` runs them all.

mod baseline;
mod certificate;
mod coverage;
mod evaluate;
mod expectation;
mod finding;
#[cfg(test)]
mod fixtures;
mod hardware;
mod health;
mod majority;
mod membership;
mod options;
mod outlier;
mod pairing;
mod report;
mod sharing;

pub use finding::{Finding, Kind};
pub use options::Check;
pub use report::Report;
