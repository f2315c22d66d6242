//! Serializes a listing. `docs/output.md` specifies the format.

use std::fmt::Display;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::model::Listing;
use super::task::{NamedDevice, Task};

/// The version of the JSON format that this release reads and writes.
pub(super) const FORMAT_VERSION: u64 = 1;

/// Serializes as an incomplete listing with an `error`, for a request that produced no listing.
pub struct FailedListing<E>(pub E);

impl<E: Display> Serialize for FailedListing<E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &FORMAT_VERSION)?;
        map.serialize_entry("complete", &false)?;
        map.serialize_entry("error", &AsString(&self.0))?;
        map.serialize_entry("tasks", &[(); 0])?;
        map.end()
    }
}

/// Serializes a value as its `Display` output.
struct AsString<T>(T);

impl<T: Display> Serialize for AsString<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &FORMAT_VERSION)?;
        map.serialize_entry("complete", &self.is_complete())?;
        if self.dynamic {
            map.serialize_entry("dynamic", &true)?;
        }
        if let Some(error) = &self.cluster_error {
            map.serialize_entry("cluster_error", error)?;
            map.serialize_entry("master", &self.own)?;
        }
        map.serialize_entry("tasks", &self.tasks)?;
        map.end()
    }
}

struct DeviceList<'a>(&'a Task);

impl Serialize for DeviceList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.devices())
    }
}

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inventory = &*self.inventory;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.id)?;
        map.serialize_entry("address", &self.address)?;
        map.serialize_entry("host", &inventory.host)?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("detail", &self.detail)?;
        map.serialize_entry("devices", &DeviceList(self))?;
        map.serialize_entry("hidden", &inventory.hidden)?;
        map.serialize_entry("problems", &inventory.problems)?;
        if self.is_up() {
            let digest = inventory
                .cluster_fingerprint
                .map(|fingerprint| format!("{:016x}", fingerprint.digest));
            map.serialize_entry(
                "probed_at",
                &self.probed_at.map(humantime::format_rfc3339_seconds).map(AsString),
            )?;
            map.serialize_entry("notes", &inventory.notes)?;
            map.serialize_entry("rdma", &inventory.rdma)?;
            map.serialize_entry("server", &inventory.server)?;
            map.serialize_entry("cluster_digest", &digest)?;
            map.serialize_entry("answers_as", &self.answers_as)?;
            if let Some(time) = inventory.certificate_expires_at {
                let time = AsString(humantime::format_rfc3339_seconds(time));
                map.serialize_entry("certificate_expires_at", &time)?;
            }
        }
        map.end()
    }
}

impl Serialize for NamedDevice<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &AsString(self))?;
        map.serialize_entry("type", &self.device_type)?;
        // A string, because many JSON parsers round numbers above 2^53.
        map.serialize_entry("incarnation", &self.incarnation.map(AsString))?;
        map.serialize_entry("vendor", &self.vendor)?;
        map.serialize_entry("model", &self.model)?;
        map.serialize_entry("uuid", &self.uuid)?;
        map.serialize_entry("pci", &self.pci)?;
        map.serialize_entry("numa_node", &self.numa_node)?;
        map.serialize_entry("memory_bytes", &self.memory_bytes)?;
        map.serialize_entry("memory_free_bytes", &self.memory_free_bytes)?;
        map.serialize_entry("health", &self.health)?;
        map.serialize_entry("priority", &self.priority)?;
        map.serialize_entry("simulated", &self.simulated)?;
        map.serialize_entry("attributes", &self.attributes)?;
        if !self.links.is_empty() {
            map.serialize_entry("links", &self.links)?;
        }
        map.end()
    }
}
