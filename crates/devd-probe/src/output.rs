//! The result of a probe, and the filters that record why a device is not listed.

use devd_core::{Device, Hidden, HiddenCause, RdmaPort, Text};

use crate::machine::Machine;
use crate::mask::{Candidate, Dialect};
use crate::pci::PciDevice;

/// The result of one successful probe.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeOutput {
    /// Devices in the runtime's enumeration order. A link's `device` is an index into the
    /// devices of the same type.
    pub devices: Vec<Device>,
    /// Devices that are present but not listed.
    pub hidden: Vec<Hidden>,
    /// Faults that did not fail the whole probe.
    pub problems: Vec<Text>,
    /// Warnings that are not faults.
    pub notes: Vec<Text>,
    /// RDMA ports.
    pub rdma: Vec<RdmaPort>,
}

impl ProbeOutput {
    pub(crate) fn add_hidden(
        &mut self,
        device_type: &str,
        pci: Option<&str>,
        cause: HiddenCause,
        reason: impl Into<Text>,
    ) {
        self.hidden.push(Hidden {
            device_type: device_type.into(),
            pci: pci.map(Into::into),
            reason: reason.into(),
            cause,
        });
    }

    pub(crate) fn add_masked(&mut self, device: &Device, reason: impl Into<Text>) {
        self.add_hidden(&device.device_type, device.pci.as_deref(), HiddenCause::Masked, reason);
    }

    pub(crate) fn add_inaccessible(&mut self, device_type: &str, card: &PciDevice, reason: &str) {
        self.add_hidden(device_type, Some(&card.address), HiddenCause::Inaccessible, reason);
    }

    /// Records a faulty card, both as hidden and as a problem.
    pub(crate) fn add_fault(&mut self, device_type: &str, card: &PciDevice, reason: &str) {
        self.add_hidden(device_type, Some(&card.address), HiddenCause::Fault, reason);
        self.problems.push(format!("{device_type} at {}: {reason}", card.address).into());
    }

    /// Returns whether `card` is bound to one of `drivers`, and records it as hidden if not.
    pub(crate) fn check_driver(
        &mut self,
        device_type: &str,
        card: &PciDevice,
        drivers: &[&str],
    ) -> bool {
        match card.driver.as_deref() {
            Some(driver) if drivers.contains(&driver) => return true,
            Some(driver) => self.add_inaccessible(device_type, card, &format!("bound to {driver}")),
            None => self.add_fault(device_type, card, "no driver is bound"),
        }
        false
    }

    /// Returns whether this process can open `node`, and records `device` as hidden if not.
    pub(crate) fn check_access(&mut self, machine: &Machine, device: &Device, node: &str) -> bool {
        let Err(error) = machine.check_access(node) else { return true };
        let reason = format!("this process cannot use /{node}: {}", error.kind());
        let cause = HiddenCause::Inaccessible;
        self.add_hidden(&device.device_type, device.pci.as_deref(), cause, reason);
        false
    }

    /// Returns the devices that the environment `variable` selects, in the runtime's order, and
    /// records the others as hidden. Neither an unselected subdevice nor the parent of a
    /// selected one is recorded.
    pub(crate) fn apply_mask(
        &mut self,
        machine: &Machine,
        variable: &str,
        dialect: &Dialect,
        devices: Vec<(Candidate, Device)>,
    ) -> Vec<Device> {
        let (candidates, devices): (Vec<_>, Vec<_>) = devices.into_iter().unzip();
        let visible = dialect.select_visible(machine.env.get(variable), &candidates);
        let has_visible_subdevice = |device: &Device| {
            visible.iter().any(|&index| {
                candidates[index].ordinal.is_none() && devices[index].pci == device.pci
            })
        };
        for (index, device) in devices.iter().enumerate() {
            if candidates[index].ordinal.is_some()
                && !visible.contains(&index)
                && !has_visible_subdevice(device)
            {
                self.add_masked(device, format!("not in {variable}"));
            }
        }
        visible.iter().map(|&index| devices[index].clone()).collect()
    }
}
