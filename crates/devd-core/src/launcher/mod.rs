//! Identifies a rank of `check --join` from its launcher's variables, a cluster spec and flags.

mod detect;
mod identify;
mod identity;
mod launch;
mod mpi;
mod options;
mod platform;
mod slurm;
mod spec;
#[cfg(test)]
mod tests;
mod torch;

pub use identify::identify_rank;
pub use identity::{Coordinator, HostRankCount, PortUse, RankHosts, RankIdentity};
pub use launch::read_master_address;
pub use options::RankOptions;
