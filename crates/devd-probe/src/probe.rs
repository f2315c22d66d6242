//! The interface that each source of devices implements.

use std::time::Duration;

use devd_core::Hidden;

use crate::output::ProbeOutput;

/// A source of devices. A call may block indefinitely, so each probe runs on its own thread.
pub trait Probe: Send {
    /// The name that prefixes this probe's problems, such as `nvidia`.
    fn name(&self) -> String;

    /// Reads the current state of the hardware. Mutable state must not come from a cache.
    fn probe(&mut self) -> Result<ProbeOutput, ProbeError>;

    /// Duration after which a call to [`Probe::probe`] is reported as stuck, if the user configures
    /// one for this probe.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Closes driver handles. Called when the probe has been idle.
    fn release_resources(&mut self) {}
}

/// The failure of a whole probe.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeError {
    /// The cause.
    pub message: String,
    /// Devices that are known to be present despite the failure.
    pub hidden: Vec<Hidden>,
}

impl From<String> for ProbeError {
    fn from(message: String) -> Self {
        Self { message, hidden: Vec::new() }
    }
}
