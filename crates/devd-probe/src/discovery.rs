//! Discovery options, and the set of probes that they configure.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devd_core::limits::MAX_DEVICES;
use devd_core::name::check_device_type;
use devd_core::{Env, InputError, Text, bail_input};

use crate::assembler::Assembler;
use crate::cpu::CpuProbe;
use crate::machine::Machine;
use crate::pci::PciBus;
use crate::plugin::PluginProbe;
use crate::probe::Probe;
use crate::rdma;
use crate::simulated::SimulatedProbe;
use crate::sysfs_probe::{DiscoverFn, SysfsProbe};
use crate::vendor::nvidia::NvidiaProbe;
use crate::vendor::{amd, gaudi, intel, neuron, tpu};

const SYSFS_PROBES: [(&str, DiscoverFn); 6] = [
    ("amd", amd::discover_devices),
    ("intel", intel::discover_devices),
    ("tpu", tpu::discover_devices),
    ("neuron", neuron::discover_devices),
    ("gaudi", gaudi::discover_devices),
    ("rdma", |machine, _| rdma::discover_ports(machine)),
];

/// Options for local device discovery. The default reads the real host with this process's
/// environment.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// The number of logical CPU devices, and the maximum count of each other device type.
    /// Types are case-insensitive.
    pub device_count: Vec<(Text, u32)>,
    /// Whether the CPU is reported as hidden instead of listed.
    pub hide_cpu: bool,
    /// The number of simulated devices to add, by type.
    pub simulate: Vec<(Text, u32)>,
    /// JSON files and executables that report additional devices.
    pub plugins: Vec<PathBuf>,
    /// The timeout for one run of a plug-in.
    pub plugin_timeout: Duration,
    /// The directory that contains `proc`, `sys` and `dev`.
    pub root: PathBuf,
    /// The NVML library to load instead of searching for one.
    pub nvml: Option<PathBuf>,
    /// The environment from which visibility masks are read.
    pub env: Env,
}

impl Default for Discovery {
    fn default() -> Self {
        Self {
            device_count: Vec::new(),
            hide_cpu: false,
            simulate: Vec::new(),
            plugins: Vec::new(),
            plugin_timeout: Duration::from_secs(2),
            root: "/".into(),
            nvml: None,
            env: Env::current(),
        }
    }
}

impl Discovery {
    /// Validates the options, and returns the probes and an assembler that indexes them in the
    /// same order.
    pub fn build_probes(&self) -> Result<(Vec<Box<dyn Probe>>, Assembler), InputError> {
        let mut max_counts = validate_counts(&self.device_count)?;
        let simulated_counts = validate_counts(&self.simulate)?;
        let cpu_count = find_cpu_count(&max_counts).unwrap_or(1);
        if cpu_count == 0 {
            bail_input!(
                "number_out_of_range",
                "a task needs a CPU device, so its count cannot be 0"
            );
        }
        if find_cpu_count(&simulated_counts).is_some() {
            bail_input!(
                "usage",
                "CPUs are not simulated; use a device count of CPU=N for N logical CPUs"
            );
        }
        let simulated_count: u64 =
            simulated_counts.iter().map(|(_, count)| u64::from(*count)).sum();
        let total_count = simulated_count + u64::from(cpu_count);
        if total_count > MAX_DEVICES as u64 {
            bail_input!(
                "too_many",
                "{total_count} devices are more than the limit of {MAX_DEVICES} for a task"
            );
        }
        if !self.root.is_dir() {
            bail_input!("not_found", "the root {:?} is not a directory", self.root);
        }

        let machine = Arc::new(Machine::new(self.root.clone(), self.env.clone()));
        let bus = Arc::new(PciBus::default());
        let mut probes: Vec<Box<dyn Probe>> = vec![
            Box::new(CpuProbe::new(machine.clone(), cpu_count)),
            Box::new(NvidiaProbe::new(machine.clone(), bus.clone(), self.nvml.clone())),
        ];
        for (name, discover) in SYSFS_PROBES {
            let (machine, bus) = (machine.clone(), bus.clone());
            probes.push(Box::new(SysfsProbe { name, discover, machine, bus }));
        }
        for path in &self.plugins {
            probes.push(Box::new(PluginProbe { path: path.clone(), timeout: self.plugin_timeout }));
        }
        if !simulated_counts.is_empty() {
            probes.push(Box::new(SimulatedProbe { device_counts: simulated_counts }));
        }
        if self.hide_cpu {
            max_counts.insert(0, ("CPU".into(), 0));
        }
        let assembler =
            Assembler::new(probes.iter().map(|probe| probe.name()).collect(), max_counts);
        Ok((probes, assembler))
    }
}

fn validate_counts(counts: &[(Text, u32)]) -> Result<Vec<(Text, u32)>, InputError> {
    let mut validated: Vec<(Text, u32)> = Vec::new();
    for (device_type, count) in counts {
        let device_type = check_device_type(device_type)?;
        if validated.iter().any(|(other, _)| other.eq_ignore_ascii_case(&device_type)) {
            bail_input!("duplicate_key", "the device type {device_type} is given twice");
        }
        validated.push((device_type, *count));
    }
    Ok(validated)
}

fn find_cpu_count(counts: &[(Text, u32)]) -> Option<u32> {
    let entry = counts.iter().find(|(device_type, _)| device_type.eq_ignore_ascii_case("CPU"));
    entry.map(|(_, count)| *count)
}
