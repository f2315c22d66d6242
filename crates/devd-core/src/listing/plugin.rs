//! Parses a plug-in's output.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::json_device::JsonDevice;
use super::json_stream::{Location, describe_error};
use crate::name::check_device_type;
use crate::{Device, InputError, Text, bail_input};

const EXPECTED_FORMAT: &str = r#"{"devices": [{"type": "NAME"}]}"#;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct PluginOutput {
    devices: Vec<JsonDevice>,
}

/// Parses `{"devices": [{"type": "NGRAPH"}]}`. Returns the devices in order, all with index 0, and
/// the names of unknown fields, which may be misspellings.
pub fn parse_plugin_output(text: &str) -> Result<(Vec<Device>, BTreeSet<Text>), InputError> {
    // serde would parse an array as a struct's fields in order.
    if text.trim_start().starts_with('[') {
        bail_input!("wrong_shape", "found a list; expected {EXPECTED_FORMAT}");
    }
    let mut unknown_fields = BTreeSet::new();
    let deserializer = &mut serde_json::Deserializer::from_str(text);
    let output: PluginOutput = serde_ignored::deserialize(&mut *deserializer, |path| {
        if let serde_ignored::Path::Map { key, .. } = path {
            unknown_fields.insert(key.into());
        }
    })
    .and_then(|output| deserializer.end().map(|()| output))
    .map_err(|error| {
        let error = describe_error::<PluginOutput>(&error, text, Location::default(), "");
        InputError::new(error.kind(), format!("{error}; expected {EXPECTED_FORMAT}"))
    })?;
    let convert_device = |(index, device): (usize, JsonDevice)| {
        let Some(device_type) = &device.device_type else {
            bail_input!("wrong_shape", "devices[{index}] has no \"type\"");
        };
        let device_type = check_device_type(device_type)
            .map_err(|error| error.with_context(format_args!("devices[{index}].type")))?;
        Ok(device.into_device(&device_type, 0))
    };
    let devices = output.devices.into_iter().enumerate().map(convert_device);
    Ok((devices.collect::<Result<_, InputError>>()?, unknown_fields))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Health;

    fn parse_device(fields: &str) -> Result<Device, InputError> {
        let text = format!(r#"{{"devices": [{{"type": "NPU"}}, {{"type": "NPU", {fields}}}]}}"#);
        Ok(parse_plugin_output(&text)?.0.remove(1))
    }

    #[test]
    fn blank_text_is_unknown() {
        let fields = r#""pci": "", "uuid": " ", "model": "", "vendor": "\t", "health": "",
            "numa_node": "", "simulated": "", "attributes": {"driver_version": ""}"#;
        assert_eq!(parse_device(fields), Ok(Device::new("NPU")));
    }

    #[test]
    fn quoted_numbers_and_any_letter_case_are_accepted() {
        let fields = r#""health": "OK", "numa_node": "1", "memory_bytes": " 8e10", "model": 100,
            "simulated": "True", "links": [{"device": "0", "kind": "PIX"}]"#;
        let device = parse_device(fields).unwrap();
        assert_eq!((device.health, device.numa_node), (Health::Ok, Some(1)));
        assert_eq!((device.memory_bytes, device.simulated), (Some(80_000_000_000), true));
        assert_eq!((device.model.as_deref(), device.links[0].device), (Some("100"), 0));
    }

    #[test]
    fn a_nested_attribute_becomes_compact_json() {
        let device =
            parse_device(r#""attributes": {"a": [1, {"b": "\"", "c": [] }, null]}"#).unwrap();
        assert_eq!(device.attributes.get("a"), Some(&r#"[1,{"b":"\"","c":[]},null]"#.into()));
    }

    #[test]
    fn an_error_names_the_field_and_the_value() {
        for (fields, expected) in [
            (r#""health": "great""#, "devices[1].health: 'great' is not a health"),
            (r#""numa_node": "one""#, r#"devices[1].numa_node: "one" is not a whole number"#),
            (r#""memory_bytes": -1"#, "devices[1].memory_bytes: -1 is not a whole number"),
            (r#""memory_bytes": "1.000""#, r#"devices[1].memory_bytes: "1.000" is not"#),
            (r#""uuid": ["a"]"#, r#"devices[1].uuid: '["a"]' is not a string"#),
            (r#""links": [{"device": true}]"#, "devices[1].links[0].device: true is not"),
        ] {
            let message = parse_device(fields).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn a_null_device_list_is_an_error() {
        assert!(parse_plugin_output(r#"{"devices": null}"#).is_err());
        assert_eq!(parse_plugin_output(r#"{"devices": []}"#).unwrap().0, []);
    }
}
