//! Discovers the local devices that are visible to the calling process. No network I/O.

mod assembler;
pub mod cgroup;
mod child_process;
mod cpu;
mod discovery;
mod incarnation;
mod machine;
pub mod mask;
mod mountinfo;
mod output;
mod pci;
mod plugin;
mod probe;
mod rdma;
mod sampler;
mod simulated;
mod sysfs_probe;
mod topology;
mod vendor;

pub use assembler::Assembler;
pub use child_process::{ChildError, run_command};
pub use discovery::Discovery;
pub use incarnation::IncarnationKey;
pub use machine::get_host_name;
pub use output::ProbeOutput;
pub use probe::{Probe, ProbeError};
pub use sampler::{PendingProbe, REFRESH_WAIT, RefreshStatus, Sampler};
