//! Links between the devices of one probe.

use devd_core::{Device, Link, Text};

use crate::machine::Machine;
use crate::pci::DEVICES_DIRECTORY;

/// The interconnect between two devices.
#[derive(Clone)]
pub(crate) struct Interconnect {
    pub(crate) kind: Text,
    pub(crate) peer_access: bool,
}

struct PciLocation {
    /// Upstream bridges, starting at the host bridge.
    bridges: Vec<String>,
    numa_node: Option<u32>,
}

impl PciLocation {
    fn read(machine: &Machine, device: &Device) -> Option<Self> {
        let path = machine.resolve_path(&format!("{DEVICES_DIRECTORY}/{}", device.pci.as_ref()?));
        let target = std::fs::read_link(path).ok()?;
        let components = target.parent()?.iter().map(|name| name.to_string_lossy().into_owned());
        let bridges = components.skip_while(|name| !name.starts_with("pci")).collect();
        Some(Self { bridges, numa_node: device.numa_node })
    }

    /// Classifies the path to `other` with the labels of `nvidia-smi topo -m`.
    fn classify_path(&self, other: &Self) -> &'static str {
        let shared_count =
            self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count();
        match shared_count {
            0 if self.numa_node == other.numa_node => "NODE",
            0 => "SYS",
            1 => "PHB",
            _ if self.bridges.len().max(other.bridges.len()) <= shared_count + 1 => "PIX",
            _ => "PXB",
        }
    }
}

/// Sets each device's links from `find_interconnect`, falling back to the PCI hierarchy.
pub(crate) fn link_devices(
    machine: &Machine,
    devices: &mut [Device],
    find_interconnect: impl Fn(&Device, &Device) -> Option<Interconnect>,
) {
    let locations: Vec<Option<PciLocation>> =
        devices.iter().map(|device| PciLocation::read(machine, device)).collect();
    for source in 0..devices.len() {
        let build_link = |target: usize| {
            let find_pci_path = || {
                let kind = locations[source].as_ref()?.classify_path(locations[target].as_ref()?);
                Some(Interconnect { kind: kind.into(), peer_access: false })
            };
            let Interconnect { kind, peer_access } =
                find_interconnect(&devices[source], &devices[target]).or_else(find_pci_path)?;
            Some(Link { device: target as u32, kind, peer_access })
        };
        devices[source].links =
            (0..devices.len()).filter(|&target| target != source).filter_map(build_link).collect();
    }
}
