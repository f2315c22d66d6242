//! A device. It stores no job or task name, so a master can rename a task without copying.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Text;
use crate::string_enum::string_enum;

string_enum! {
    /// The health status of a device.
    #[derive(Default)]
    Health, "health" {
        /// No fault was found.
        Ok = "ok",
        /// The device works, but needs maintenance.
        Degraded = "degraded",
        /// The device is unusable.
        Failed = "failed",
        /// The probe reports no health, or has timed out.
        #[default]
        Unknown = "unknown",
    }
}

/// A CPU, an accelerator, or a partition of one. Unknown properties are `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    /// `CPU`, `GPU`, or another type.
    pub device_type: Text,
    /// The index among the task's devices of this type.
    pub index: u32,
    /// A random number that changes when the server restarts.
    pub incarnation: Option<NonZeroU64>,
    /// The vendor, in lower case.
    pub vendor: Option<Text>,
    /// The product name.
    pub model: Option<Text>,
    /// The vendor's unique id.
    pub uuid: Option<Text>,
    /// The PCI address, in the format of sysfs.
    pub pci: Option<Text>,
    /// The nearest NUMA node.
    pub numa_node: Option<u32>,
    /// The memory that a process may use.
    pub memory_bytes: Option<u64>,
    /// The free part of `memory_bytes` at probe time.
    pub memory_free_bytes: Option<u64>,
    /// The health status.
    pub health: Health,
    /// The placement priority. Higher is preferred.
    pub priority: i32,
    /// Whether the device is simulated.
    pub simulated: bool,
    /// Vendor-specific and type-specific properties.
    pub attributes: Attributes,
    /// The paths to the task's other devices of this type.
    pub links: Vec<Link>,
    /// The encoded attributes that a TensorFlow peer sent, to be relayed unchanged.
    pub relayed: Option<Arc<[u8]>>,
}

impl Device {
    /// Creates a device with only a type and that type's default priority.
    pub fn new(device_type: &str) -> Self {
        let priority = match device_type {
            "CPU" => 60,
            "GPU" | "TPU" | "XPU" | "NEURON" | "HPU" => 210,
            _ => 50,
        };
        Self { device_type: device_type.into(), priority, ..Self::default() }
    }

    /// Whether the device is not a CPU.
    pub fn is_accelerator(&self) -> bool {
        !matches!(self.device_type.as_str(), "CPU" | "XLA_CPU")
    }

    /// Whether operations may be placed on the device.
    pub fn is_usable(&self) -> bool {
        self.health != Health::Failed
    }

    /// Formats the type and index, as in `GPU:0`.
    pub fn short_name(&self) -> String {
        format!("{}:{}", self.device_type, self.index)
    }

    /// Returns the link matrix cell for `other`: `X` for this device, and `?` for an unknown path.
    pub fn get_path_to(&self, other: &Self) -> &str {
        self.get_paths_to(std::slice::from_ref(other))[0].unwrap_or(Link::UNKNOWN_KIND)
    }

    /// Returns this device's row of the link matrix of `devices`, which must be sorted by index.
    /// An unknown path is `None`.
    pub fn get_paths_to(&self, devices: &[Self]) -> Vec<Option<&str>> {
        let mut paths = vec![None; devices.len()];
        // Later entries overwrite earlier ones, so the first link to a device wins.
        let links = self.links.iter().rev().map(|link| (link.device, link.kind.as_str()));
        for (index, kind) in links.chain([(self.index, "X")]) {
            if let Ok(column) = devices.binary_search_by_key(&index, |device| device.index) {
                paths[column] = Some(kind).filter(|&kind| kind != Link::UNKNOWN_KIND);
            }
        }
        paths
    }

    /// Sets the health, and stores `detail` in the attribute `health_detail`.
    pub fn set_health(&mut self, health: Health, detail: &str) {
        self.health = health;
        self.attributes.set("health_detail", detail);
    }

    /// Compares every field except `memory_free_bytes`, which changes continuously.
    pub fn eq_ignoring_free_memory(&self, other: &Self) -> bool {
        self == other
            || *self == Self { memory_free_bytes: self.memory_free_bytes, ..other.clone() }
    }
}

/// The path from one device to another of the same type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The other device's index.
    pub device: u32,
    /// `NV18`, `XGMI`, `PIX`, `PXB`, `PHB`, `NODE` or `SYS`.
    pub kind: Text,
    /// Whether the devices can access each other's memory directly.
    #[serde(default)]
    pub peer_access: bool,
}

impl Link {
    /// The `kind` of a path that is not known.
    pub const UNKNOWN_KIND: &str = "?";
}

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// A string.
    Text(Text),
}

macro_rules! impl_value_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

impl_value_from!(bool => Bool, i64 => Int, u32 => Int, f64 => Float, &str => Text, String => Text, Text => Text);

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// Named values, sorted by name. Clones share one allocation.
///
/// It is a slice because a `BTreeMap`'s first node is larger than a whole [`Device`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(Arc<[(Text, Value)]>);

impl Attributes {
    fn find_index(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }

    /// Returns the value of the attribute `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.find_index(name).ok().map(|index| &self.0[index].1)
    }

    /// Inserts or replaces the attribute `name`.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        match self.find_index(name) {
            Ok(index) => Arc::make_mut(&mut self.0)[index].1 = value.into(),
            Err(index) => {
                let (before, after) = self.0.split_at(index);
                let entry = (name.into(), value.into());
                self.0 =
                    before.iter().cloned().chain([entry]).chain(after.iter().cloned()).collect();
            }
        }
    }

    /// Sets the attribute `name` unless `value` is `None`.
    pub fn set_if_some(&mut self, name: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    /// Iterates over the names and values, in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl FromIterator<(Text, Value)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Text, Value)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        if pairs.is_empty() { Self::default() } else { Self(pairs.into()) }
    }
}

impl Serialize for Attributes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_matrix_row_has_a_cell_for_each_listed_device() {
        let mut devices = [0, 2, 5].map(|index| Device { index, ..Device::new("GPU") });
        let create_link =
            |(device, kind): (u32, &str)| Link { device, kind: kind.into(), peer_access: false };
        devices[1].links = [(5, "PIX"), (5, "SYS"), (2, "SYS"), (9, "SYS")].map(create_link).into();
        assert_eq!(devices[1].get_paths_to(&devices), [None, Some("X"), Some("PIX")]);
    }

    proptest! {
        #[test]
        fn attributes_behave_as_a_map_and_clones_are_independent(entries in prop::collection::vec(("[a-e]", any::<i64>()), 0..12)) {
            let (mut attributes, mut expected) = (Attributes::default(), BTreeMap::new());
            for (name, value) in &entries {
                let snapshot = attributes.clone();
                attributes.set(name, *value);
                prop_assert!(snapshot.iter().eq(expected.iter().map(|(name, value)| (*name, value))));
                expected.insert(name.as_str(), Value::Int(*value));
                prop_assert_eq!(attributes.get(name), Some(&Value::Int(*value)));
            }
        }
    }
}
