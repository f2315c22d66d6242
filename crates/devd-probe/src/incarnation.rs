//! Device incarnations, which change when a task restarts or a device is replaced.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;

use devd_core::Inventory;

/// A random key that is generated each time a task starts.
#[derive(Default)]
pub struct IncarnationKey(RandomState);

impl IncarnationKey {
    /// A copy of the machine's inventory, with each device's identity hashed under this key.
    pub fn assign_incarnations(&self, machine_inventory: &Inventory) -> Inventory {
        let mut inventory = machine_inventory.clone();
        for device in &mut inventory.devices {
            let identity = device.incarnation.map_or(device.index.into(), NonZeroU64::get);
            let hash = self.0.hash_one((&device.device_type, identity));
            device.incarnation = NonZeroU64::new(hash.max(1));
        }
        inventory
    }
}
