//! Adapts a stateless discovery function to [`Probe`].

use std::sync::Arc;

use crate::machine::Machine;
use crate::output::ProbeOutput;
use crate::pci::PciBus;
use crate::probe::{Probe, ProbeError};

pub(crate) type DiscoverFn = fn(&Machine, &PciBus) -> ProbeOutput;

pub(crate) struct SysfsProbe {
    pub(crate) name: &'static str,
    pub(crate) discover: DiscoverFn,
    pub(crate) machine: Arc<Machine>,
    pub(crate) bus: Arc<PciBus>,
}

impl Probe for SysfsProbe {
    fn name(&self) -> String {
        self.name.into()
    }

    fn probe(&mut self) -> Result<ProbeOutput, ProbeError> {
        Ok((self.discover)(&self.machine, &self.bus))
    }
}
