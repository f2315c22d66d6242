//! The grammar of device names, as documented in `docs/names.md`.

use std::str::FromStr;

use super::spec::DeviceSpec;
use super::validate::{check_device_type, check_job, is_portable, parse_index};
use crate::hostlist::is_digits;
use crate::string_enum::string_enum;
use crate::text::quote_input;
use crate::{InputError, Text, bail_input};

/// Device types that may be written without `device:`, in any letter case.
const SHORT_TYPES: [&str; 5] = ["CPU", "GPU", "TPU", "EPU", "CUSTOM"];

string_enum! {
    /// A non-fatal problem in a device name.
    NameWarning, "warning" {
        /// TensorFlow cannot parse the job or the device type.
        Nonportable = "nonportable_name",
        /// A field is given twice with different values; the last one is used.
        Repeated = "repeated_field",
    }
}

impl FromStr for DeviceSpec {
    type Err = InputError;

    fn from_str(input: &str) -> Result<Self, InputError> {
        Self::parse_with_warnings(input).map(|(spec, _)| spec)
    }
}

impl DeviceSpec {
    /// Parses a name, and returns it with its warnings.
    pub fn parse_with_warnings(input: &str) -> Result<(Self, Vec<NameWarning>), InputError> {
        let mut parser = NameParser::default();
        let result = match split_bare_device(input) {
            Some((device_type, index)) => parser.parse_device(device_type, index),
            None => (input.split('/').filter(|segment| !segment.is_empty()))
                .try_for_each(|segment| parser.parse_segment(segment)),
        };
        result.map_err(|error| {
            error.with_context(format_args!("device name {}", quote_input(input)))
        })?;
        let DeviceFields { device_type, device_index } = parser.device.unwrap_or_default();
        let spec = Self {
            job: parser.job.flatten(),
            replica: parser.replica.flatten(),
            task: parser.task.flatten(),
            device_type,
            device_index,
        };
        let warnings = [
            (!spec.is_portable()).then_some(NameWarning::Nonportable),
            parser.has_repeated_field.then_some(NameWarning::Repeated),
        ];
        Ok((spec, warnings.into_iter().flatten().collect()))
    }
}

#[derive(Default, PartialEq)]
struct DeviceFields {
    device_type: Option<Text>,
    device_index: Option<u32>,
}

/// In each field, the outer `Option` is whether the field has appeared, and the inner one is
/// `None` for `*`.
#[derive(Default)]
struct NameParser {
    job: Option<Option<Text>>,
    replica: Option<Option<u32>>,
    task: Option<Option<u32>>,
    device: Option<DeviceFields>,
    has_repeated_field: bool,
}

impl NameParser {
    /// Parses the text between two slashes.
    fn parse_segment(&mut self, segment: &str) -> Result<(), InputError> {
        let mut parts = segment.split(':');
        let key = parts.next().unwrap_or_default();
        let short_type = SHORT_TYPES.into_iter().find(|name| name.eq_ignore_ascii_case(key));
        let values = (key, short_type, parts.next(), parts.next(), parts.next());
        self.has_repeated_field |= match values {
            ("job", _, Some(job), None, _) => {
                replace_field(&mut self.job, parse_or_wildcard(job, check_job)?)
            }
            ("replica", _, Some(index), None, _) => {
                replace_field(&mut self.replica, parse_or_wildcard(index, parse_index)?)
            }
            ("task", _, Some(index), None, _) => {
                replace_field(&mut self.task, parse_or_wildcard(index, parse_index)?)
            }
            ("device", _, Some(device_type), index, None)
            | (_, Some(device_type), index, None, _) => {
                return self.parse_device(device_type, index.unwrap_or("*"));
            }
            ("job" | "replica" | "task" | "device", ..) | (_, Some(_), ..) => bail_input!(
                "malformed_segment",
                "{} is not job:NAME, replica:N, task:N or device:TYPE:N",
                quote_input(segment)
            ),
            _ => bail_input!(
                "unknown_attribute",
                "Unknown attribute: {}; expected job, replica, task or device",
                quote_input(key)
            ),
        };
        Ok(())
    }

    fn parse_device(&mut self, device_type: &str, index: &str) -> Result<(), InputError> {
        let device = DeviceFields {
            device_type: parse_or_wildcard(device_type, check_device_type)?,
            device_index: parse_or_wildcard(index, parse_index)?,
        };
        if replace_field(&mut self.device, device) {
            bail_input!("multiple_devices", "Cannot specify multiple devices in one name");
        }
        Ok(())
    }
}

/// Stores `value`, and returns whether it replaced a different one.
fn replace_field<T: PartialEq>(field: &mut Option<T>, value: T) -> bool {
    let has_changed = field.as_ref().is_some_and(|previous| *previous != value);
    *field = Some(value);
    has_changed
}

/// Returns `None` for `*`.
fn parse_or_wildcard<T>(
    text: &str,
    parse_value: fn(&str) -> Result<T, InputError>,
) -> Result<Option<T>, InputError> {
    (text != "*").then(|| parse_value(text)).transpose()
}

/// Splits a whole name of the form `GPU:0` or `XLA_CPU:1` into its type and index.
fn split_bare_device(input: &str) -> Option<(&str, &str)> {
    let (device_type, index) = input.split_once(':')?;
    let is_type = is_portable(device_type)
        && !device_type.bytes().any(|byte| byte.is_ascii_lowercase())
        && !["JOB", "REPLICA", "TASK", "DEVICE"].contains(&device_type);
    (is_type && is_digits(index)).then_some((device_type, index))
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    prop_compose! {
        fn generate_spec()(
            job in option::of("[a-zA-Z0-9_.-]{1,6}"),
            device_type in option::of("cpu|gpu|[a-zA-Z_][a-zA-Z0-9_.-]{0,5}"),
            [replica, task, index] in prop::array::uniform3(option::of(
                prop_oneof![0..3i64, 0..=i64::from(i32::MAX)]
            )),
        ) -> DeviceSpec {
            DeviceSpec::default()
                .with_job(job.as_deref()).unwrap()
                .with_replica(replica).unwrap()
                .with_task(task).unwrap()
                .with_device_type(device_type.as_deref()).unwrap()
                .with_device_index(index).unwrap()
        }
    }

    proptest! {
        #[test]
        fn names_round_trip(spec in generate_spec()) {
            prop_assert_eq!(spec.to_string().parse(), Ok(spec.clone()));
            if let Some(id) = spec.task_id() {
                prop_assert!(spec.matches_task(&id));
                prop_assert_eq!(id.to_string().parse(), Ok(id));
            }
        }

        #[test]
        fn merging_is_associative_and_the_overlay_matches_the_result(
            [a, b, c] in prop::array::uniform3(generate_spec())
        ) {
            prop_assert_eq!(a.merged(&b).merged(&c), a.merged(&b.merged(&c)));
            prop_assert!(b.matches(&a.merged(&b)));
            prop_assert!(a.without_device().matches(&a));
        }
    }
}
