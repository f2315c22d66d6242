//! The JSON format of a device, shared by saved listings and plug-in output.

use std::fmt;
use std::num::NonZeroU64;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::json_value::{JsonValue, parse_bool, parse_enum, parse_integer, parse_list, parse_text};
use crate::{Attributes, Device, Health, Link, Text, Value};

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a device, as an object")]
pub(super) struct JsonDevice {
    #[serde(deserialize_with = "parse_text")]
    pub(super) name: Option<Text>,
    #[serde(rename = "type", deserialize_with = "parse_text")]
    pub(super) device_type: Option<Text>,
    #[serde(deserialize_with = "parse_integer")]
    incarnation: Option<u64>,
    #[serde(deserialize_with = "parse_text")]
    vendor: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    model: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    uuid: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    pci: Option<Text>,
    #[serde(deserialize_with = "parse_integer")]
    numa_node: Option<i64>,
    #[serde(deserialize_with = "parse_integer")]
    memory_bytes: Option<u64>,
    #[serde(deserialize_with = "parse_integer")]
    memory_free_bytes: Option<u64>,
    #[serde(deserialize_with = "parse_enum")]
    health: Option<Health>,
    #[serde(deserialize_with = "parse_integer")]
    priority: Option<i32>,
    #[serde(deserialize_with = "parse_bool")]
    simulated: Option<bool>,
    #[serde(deserialize_with = "parse_attributes")]
    attributes: Attributes,
    #[serde(deserialize_with = "parse_list")]
    links: Vec<JsonLink>,
}

#[derive(Deserialize)]
#[serde(expecting = "a link, as an object")]
struct JsonLink {
    #[serde(deserialize_with = "parse_device_index")]
    device: u32,
    #[serde(deserialize_with = "parse_text")]
    kind: Option<Text>,
    #[serde(default, deserialize_with = "parse_bool")]
    peer_access: Option<bool>,
}

fn parse_device_index<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    parse_integer(deserializer)?.ok_or_else(|| D::Error::custom("expected a device index"))
}

fn parse_attributes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Attributes, D::Error> {
    struct AttributesVisitor;

    impl<'de> Visitor<'de> for AttributesVisitor {
        type Value = Attributes;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_unit<E>(self) -> Result<Attributes, E> {
            Ok(Attributes::default())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Attributes, A::Error> {
            let entries = std::iter::from_fn(|| entries.next_entry().transpose());
            entries.filter_map(|entry| entry.map(convert_attribute).transpose()).collect()
        }
    }

    deserializer.deserialize_any(AttributesVisitor)
}

impl JsonDevice {
    pub(super) fn into_device(self, device_type: &str, index: u32) -> Device {
        let convert_link = |link: JsonLink| Link {
            device: link.device,
            kind: link.kind.unwrap_or(Text::const_new(Link::UNKNOWN_KIND)),
            peer_access: link.peer_access.unwrap_or(false),
        };
        let defaults = Device::new(device_type);
        Device {
            index,
            incarnation: self.incarnation.and_then(NonZeroU64::new),
            vendor: self.vendor,
            model: self.model,
            uuid: self.uuid,
            pci: self.pci,
            // sysfs reports an unknown node as -1, and plug-ins forward that value.
            numa_node: self.numa_node.and_then(|node| node.try_into().ok()),
            memory_bytes: self.memory_bytes,
            memory_free_bytes: self.memory_free_bytes,
            health: self.health.unwrap_or_default(),
            priority: self.priority.unwrap_or(defaults.priority),
            simulated: self.simulated.unwrap_or(false),
            attributes: self.attributes,
            links: self.links.into_iter().map(convert_link).collect(),
            ..defaults
        }
    }
}

fn convert_attribute((name, value): (Text, JsonValue)) -> Option<(Text, Value)> {
    let value = match value {
        JsonValue::Null => return None,
        JsonValue::Text(text) if text.trim().is_empty() => return None,
        JsonValue::Text(text) => text.into(),
        JsonValue::Bool(value) => value.into(),
        JsonValue::Integer(value) => {
            value.try_into().map_or(Value::Float(value as f64), Value::Int)
        }
        JsonValue::Float(value) => value.into(),
        JsonValue::Nested(json) => json.into(),
    };
    Some((name, value))
}
