//! PCI enumeration through sysfs.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::DirEntryExt;

use devd_core::{Device, Text};
use parking_lot::Mutex;

use crate::machine::Machine;

pub(crate) const DEVICES_DIRECTORY: &str = "sys/bus/pci/devices";

/// The PCI bus, shared by all probes so that each vendor ID is read once.
#[derive(Default)]
pub(crate) struct PciBus {
    vendor_cache: Mutex<HashMap<Text, CachedVendor>>,
}

#[derive(Clone, Copy)]
struct CachedVendor {
    /// Inode of the sysfs entry. A device hot-plugged at the same address gets a new one.
    inode: u64,
    vendor_id: u32,
}

impl PciBus {
    /// Returns the functions of `vendor_id` that `filter` accepts, in address order.
    pub(crate) fn scan_devices(
        &self,
        machine: &Machine,
        vendor_id: u32,
        filter: impl Fn(&PciDevice) -> bool,
    ) -> Vec<PciDevice> {
        let decode_device = |entry: std::fs::DirEntry| {
            let mut device = PciDevice::new(entry.file_name().to_string_lossy().into());
            if self.get_vendor_id(machine, &device, entry.ino())? != vendor_id {
                return None;
            }
            device.class = machine.read_hex(&device.attribute_path("class")).unwrap_or(0) >> 8;
            device.device_id = machine.read_hex(&device.attribute_path("device")).unwrap_or(0);
            device.driver = machine.read_link_name(&device.attribute_path("driver"));
            Some(device).filter(&filter)
        };
        let mut devices: Vec<PciDevice> =
            machine.read_directory(DEVICES_DIRECTORY).filter_map(decode_device).collect();
        devices.sort_by(|a, b| get_sort_key(&a.address).cmp(&get_sort_key(&b.address)));
        devices
    }

    fn get_vendor_id(&self, machine: &Machine, device: &PciDevice, inode: u64) -> Option<u32> {
        let mut cache = self.vendor_cache.lock();
        if let Some(cached) = cache.get(&device.address).filter(|cached| cached.inode == inode) {
            return Some(cached.vendor_id);
        }
        let vendor_id = machine.read_hex(&device.attribute_path("vendor"))?;
        cache.insert(device.address.clone(), CachedVendor { inode, vendor_id });
        Some(vendor_id)
    }
}

/// One PCI function.
#[derive(Clone, Debug, Default)]
pub(crate) struct PciDevice {
    pub(crate) address: Text,
    pub(crate) device_id: u32,
    /// Class and subclass, such as `0x0302`.
    pub(crate) class: u32,
    pub(crate) driver: Option<Text>,
}

impl PciDevice {
    pub(crate) fn new(address: Text) -> Self {
        Self { address, ..Self::default() }
    }

    pub(crate) fn attribute_path(&self, name: &str) -> String {
        format!("{DEVICES_DIRECTORY}/{}/{name}", self.address)
    }

    pub(crate) fn is_bound_to(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }

    /// sysfs reports an unknown node as -1, which parses to `None`.
    pub(crate) fn read_numa_node(&self, machine: &Machine) -> Option<u32> {
        machine.read_number(&self.attribute_path("numa_node"))
    }

    /// Whether configuration space reads as all ones, as it does for an unresponsive device.
    pub(crate) fn is_off_bus(&self, machine: &Machine) -> bool {
        let mut ids = [0; 4];
        let config = std::fs::File::open(machine.resolve_path(&self.attribute_path("config")));
        config.and_then(|mut file| file.read_exact(&mut ids)).is_ok() && ids == [0xff; 4]
    }

    /// Builds a device with this function's address and NUMA node.
    pub(crate) fn build_device(
        &self,
        machine: &Machine,
        device_type: &str,
        vendor: &str,
        model: &str,
    ) -> Device {
        Device {
            vendor: Some(vendor.into()),
            model: Some(model.into()),
            pci: Some(self.address.clone()),
            numa_node: self.read_numa_node(machine),
            ..Device::new(device_type)
        }
    }
}

pub(crate) fn format_address(domain: u32, bus: u32, device: u32) -> Text {
    compact_str::format_compact!("{domain:04x}:{bus:02x}:{device:02x}.0")
}

/// Orders addresses numerically. A domain can be wider than four digits.
pub(crate) fn get_sort_key(address: &str) -> (usize, &str) {
    (address.len(), address)
}
