//! InfiniBand, RoCE and EFA ports.

use devd_core::RdmaPort;

use crate::machine::Machine;
use crate::output::ProbeOutput;

const CLASS_DIRECTORY: &str = "sys/class/infiniband";

pub(crate) fn discover_ports(machine: &Machine) -> ProbeOutput {
    let mut rdma = Vec::new();
    for adapter in machine.list_directory(CLASS_DIRECTORY) {
        let directory = format!("{CLASS_DIRECTORY}/{adapter}");
        let pci = machine
            .read_link_name(&format!("{directory}/device"))
            .filter(|name| name.contains(':'));
        for port in machine.list_indices(&format!("{directory}/ports"), "") {
            let read_attribute =
                |name: &str| machine.read_text(&format!("{directory}/ports/{port}/{name}"));
            rdma.push(RdmaPort {
                device: adapter.as_str().into(),
                port,
                // The kernel's format is `4: ACTIVE`.
                state: read_attribute("state")
                    .and_then(|state| Some(state.rsplit(' ').next()?.to_lowercase().into())),
                rate: read_attribute("rate").map(Into::into),
                link_layer: read_attribute("link_layer").map(Into::into),
                pci: pci.clone(),
            });
        }
    }
    ProbeOutput { rdma, ..ProbeOutput::default() }
}
