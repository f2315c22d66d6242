//! Python bindings. They only convert values; validation is in the Rust library. The type stubs
//! are in `python/devd/_devd.pyi`.

mod arguments;
mod cached_list;
mod config;
mod device;
mod device_spec;
mod error;
mod event;
mod json;
mod listing;
mod placement;
mod report;
mod runtime;
mod scope;
mod server;
mod session;

/// The native part of the `devd` package.
#[pyo3::pymodule]
mod _devd {
    #[pymodule_export]
    use crate::config::Config;
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::device_spec::DeviceSpec;
    #[pymodule_export]
    use crate::event::Event;
    #[pymodule_export]
    use crate::listing::{Listing, Task};
    #[pymodule_export]
    use crate::placement::Placement;
    #[pymodule_export]
    use crate::report::{Finding, Report};
    #[pymodule_export]
    use crate::scope::{DeviceScope, canonicalize, current_device};
    #[pymodule_export]
    use crate::server::Server;
    #[pymodule_export]
    use crate::session::{Session, Watch, list_local_devices};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `devd` command, and returns its exit code.
    #[pyo3::pyfunction]
    fn run_command(py: pyo3::Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| devd::cli::run(arguments))
    }
}
