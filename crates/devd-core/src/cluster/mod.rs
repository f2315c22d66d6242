//! Clusters, and the parsers for each cluster spec format.

mod document;
mod env;
mod format;
mod host_entry;
mod hostfile;
mod job_hosts;
mod launcher;
mod members;
mod slurm;
mod spec;
mod value;

pub use document::{from_json, from_tf_config, from_yaml};
pub use env::Env;
pub use format::format_tasks;
pub use hostfile::from_hostfile;
pub use job_hosts::from_host_lists;
pub(crate) use launcher::SPEC_VARIABLES;
pub use launcher::from_env;
pub use members::{Cluster, Member};
pub(crate) use slurm::SlurmLayout;
pub use slurm::from_slurm;
pub use spec::{ClusterSpec, Warning};
