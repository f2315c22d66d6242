//! The JSON format of a task in a saved listing.

use std::sync::Arc;
use std::time::SystemTime;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::json_device::JsonDevice;
use super::json_value::{parse_enum, parse_from_str, parse_integer, parse_list, parse_text};
use super::task::{State, Task};
use crate::text::{quote_input, sanitize_text};
use crate::{
    Address, ClusterFingerprint, Device, DeviceSpec, Hidden, HiddenCause, InputError, Inventory,
    RdmaPort, ServerKind, TaskId, Text, bail_input,
};

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a task, as an object with a \"name\"")]
pub(super) struct JsonTask {
    #[serde(deserialize_with = "parse_from_str")]
    pub(super) name: Option<TaskId>,
    #[serde(deserialize_with = "parse_address")]
    address: Option<Address>,
    #[serde(deserialize_with = "parse_text")]
    host: Option<Text>,
    #[serde(deserialize_with = "parse_state")]
    state: Option<State>,
    #[serde(deserialize_with = "parse_text")]
    detail: Option<Text>,
    #[serde(deserialize_with = "parse_list")]
    devices: Vec<JsonDevice>,
    #[serde(deserialize_with = "parse_list")]
    hidden: Vec<JsonHidden>,
    #[serde(deserialize_with = "parse_list")]
    problems: Vec<Text>,
    #[serde(deserialize_with = "parse_list")]
    notes: Vec<Text>,
    #[serde(deserialize_with = "parse_time")]
    probed_at: Option<SystemTime>,
    #[serde(deserialize_with = "parse_list")]
    rdma: Vec<JsonRdmaPort>,
    #[serde(deserialize_with = "parse_enum")]
    server: Option<ServerKind>,
    #[serde(deserialize_with = "parse_digest")]
    cluster_digest: Option<u64>,
    #[serde(deserialize_with = "parse_from_str")]
    answers_as: Option<TaskId>,
    #[serde(deserialize_with = "parse_time")]
    certificate_expires_at: Option<SystemTime>,
}

#[derive(Deserialize)]
#[serde(expecting = "a hidden device, as an object")]
struct JsonHidden {
    #[serde(rename = "type")]
    device_type: Text,
    #[serde(default, deserialize_with = "parse_text")]
    pci: Option<Text>,
    #[serde(default, deserialize_with = "parse_text")]
    reason: Option<Text>,
    #[serde(default, deserialize_with = "parse_enum")]
    cause: Option<HiddenCause>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an RDMA port, as an object")]
struct JsonRdmaPort {
    #[serde(deserialize_with = "parse_text")]
    device: Option<Text>,
    #[serde(deserialize_with = "parse_integer")]
    port: Option<u32>,
    #[serde(deserialize_with = "parse_text")]
    state: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    rate: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    link_layer: Option<Text>,
    #[serde(deserialize_with = "parse_text")]
    pci: Option<Text>,
}

/// An omitted state means `up`, but a blank one must not.
fn parse_state<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<State>, D::Error> {
    let name = Option::<Text>::deserialize(deserializer)?;
    name.map(|name| name.trim().to_ascii_lowercase().parse().map_err(D::Error::custom)).transpose()
}

fn parse_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Address>, D::Error> {
    let text = parse_text(deserializer)?;
    text.map(|text| Address::parse_recorded(&text).map_err(D::Error::custom)).transpose()
}

fn parse_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SystemTime>, D::Error> {
    let parse = |text: Text| {
        // Only these years can be written back.
        let time = OffsetDateTime::parse(&text, &Rfc3339).ok().and_then(|t| t.checked_to_utc());
        time.filter(|time| (1970..=9999).contains(&time.year())).map(SystemTime::from).ok_or_else(
            || {
                let text = quote_input(&text);
                D::Error::custom(format!("{text} is not a time such as 2027-01-04T16:00:00Z"))
            },
        )
    };
    parse_text(deserializer)?.map(parse).transpose()
}

fn parse_digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let parse = |text: Text| {
        u64::from_str_radix(&text, 16)
            .map_err(|_| D::Error::custom(format!("{} is not hexadecimal", quote_input(&text))))
    };
    parse_text(deserializer)?.map(parse).transpose()
}

impl JsonTask {
    pub(super) fn into_task(self, id: TaskId) -> Result<Task, InputError> {
        let convert_hidden = |hidden: JsonHidden| Hidden {
            device_type: hidden.device_type.trim().into(),
            pci: hidden.pci,
            reason: hidden.reason.unwrap_or_default(),
            cause: hidden.cause.unwrap_or_default(),
        };
        let convert_port = |port: JsonRdmaPort| RdmaPort {
            device: port.device.unwrap_or_default(),
            port: port.port.unwrap_or_default(),
            state: port.state.map(|state| state.to_ascii_lowercase()),
            rate: port.rate,
            link_layer: port.link_layer,
            pci: port.pci,
        };
        let mut devices = Vec::with_capacity(self.devices.len());
        for (index, device) in self.devices.into_iter().enumerate() {
            let device = convert_named_device(device, &id);
            devices.push(
                device.map_err(|error| error.with_context(format_args!("devices[{index}]")))?,
            );
        }
        let inventory = Inventory {
            server: self.server.unwrap_or_default(),
            host: self.host,
            started_as: None,
            cluster_fingerprint: self
                .cluster_digest
                .map(|digest| ClusterFingerprint { digest, task_count: None }),
            devices,
            hidden: self.hidden.into_iter().map(convert_hidden).collect(),
            problems: self.problems,
            notes: self.notes,
            rdma: self.rdma.into_iter().map(convert_port).collect(),
            certificate_expires_at: self.certificate_expires_at,
        };
        Ok(Task {
            id,
            address: self.address,
            state: self.state.unwrap_or(State::Up),
            detail: self.detail.as_deref().map(sanitize_text),
            inventory: Arc::new(inventory.validate()?),
            probed_at: self.probed_at,
            answers_as: self.answers_as,
        })
    }
}

/// Converts a device whose `name` gives its type and index, and which must belong to `task`.
fn convert_named_device(json: JsonDevice, task: &TaskId) -> Result<Device, InputError> {
    let Some(name) = &json.name else { bail_input!("wrong_shape", "it has no \"name\"") };
    let spec: DeviceSpec = name.parse().map_err(|error: InputError| error.with_context("name"))?;
    let (Some(device_type), Some(index)) = (spec.device_type(), spec.device_index()) else {
        let name = quote_input(name);
        bail_input!("wrong_shape", "the name {name} has no type and index, as in /device:GPU:0");
    };
    if !spec.matches_task(task) {
        bail_input!("wrong_shape", "the name {} belongs to another task", quote_input(name));
    }
    if let Some(other) = json.device_type.as_ref().filter(|t| !t.eq_ignore_ascii_case(device_type))
    {
        bail_input!("wrong_shape", "{} has \"type\" {}", quote_input(name), quote_input(other));
    }
    Ok(json.into_device(device_type, index))
}
