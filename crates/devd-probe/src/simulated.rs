//! Simulated devices, for demonstrations and tests.

use devd_core::{Device, Health, Text};

use crate::output::ProbeOutput;
use crate::probe::{Probe, ProbeError};

const MEMORY_BYTES: u64 = 80 << 30;

pub(crate) struct SimulatedProbe {
    pub(crate) device_counts: Vec<(Text, u32)>,
}

impl Probe for SimulatedProbe {
    fn name(&self) -> String {
        "simulated".into()
    }

    fn probe(&mut self) -> Result<ProbeOutput, ProbeError> {
        let devices = self.device_counts.iter().flat_map(|(device_type, count)| {
            let device = Device {
                model: Some(format!("Simulated {device_type}").into()),
                memory_bytes: Some(MEMORY_BYTES),
                memory_free_bytes: Some(MEMORY_BYTES),
                health: Health::Ok,
                simulated: true,
                ..Device::new(device_type)
            };
            std::iter::repeat_n(device, *count as usize)
        });
        Ok(ProbeOutput { devices: devices.collect(), ..ProbeOutput::default() })
    }
}
