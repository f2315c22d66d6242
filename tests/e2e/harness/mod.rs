//! Test support: processes, fake machines, a simulated network and assertions.

mod assertions;
mod directory;
mod fake_library;
mod network;
mod nvidia_host;
mod process;
pub(crate) mod raw_client;
mod wait;

pub(crate) use assertions::{assert_contains, collect_accelerator_field, collect_field};
pub(crate) use directory::TestDirectory;
pub(crate) use fake_library::get_fake_nvml_path;
pub(crate) use network::{Fault, SimulatedNetwork};
pub(crate) use nvidia_host::{NVIDIA_GPU, NvidiaHost, list_physical_indices};
pub(crate) use process::{
    CommandOutput, Daemon, allocate_address, allocate_refusing_address, bind_silent_listener,
    build_command, run_command, run_devd,
};
pub(crate) use wait::{TEST_TIMEOUT, wait_until};
