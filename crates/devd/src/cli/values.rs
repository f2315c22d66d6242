//! Parsers for flag values.

use std::time::Duration;

use devd_core::duration::check_timeout;
pub(super) use devd_core::duration::parse_duration;
use devd_core::name::{check_device_type, check_job, is_portable};
use devd_core::policy::Input;
use devd_core::{InputError, Text, bail_input};

/// Parses `NAME=COUNT`. `example` is shown in the error.
fn parse_named_count(
    value: &str,
    parse_name: fn(&str) -> Result<Text, InputError>,
    example: &str,
) -> Result<(Text, u32), InputError> {
    match value.split_once('=') {
        Some((name, count)) if let Ok(count) = count.trim().parse() => {
            Ok((parse_name(name.trim())?, count))
        }
        _ => bail_input!("usage", "expected a name and a count, as in {example}"),
    }
}

/// Parses `TYPE=COUNT`.
pub(super) fn parse_device_count(value: &str) -> Result<(Text, u32), InputError> {
    parse_named_count(value, check_device_type, "GPU=8")
}

/// Parses `JOB=COUNT`.
pub(super) fn parse_job_size(value: &str) -> Result<(Text, u32), InputError> {
    parse_named_count(value, check_job, "worker=2")
}

pub(super) fn parse_timeout(value: &str) -> Result<Duration, InputError> {
    check_timeout(parse_duration(value)?)
}

/// Parses `DEVICE=DTYPE`.
pub(super) fn parse_input(value: &str) -> Result<Input, InputError> {
    match value.rsplit_once('=') {
        Some((device, dtype)) if is_portable(dtype.trim()) => {
            Ok(Input { device: device.parse()?, dtype: dtype.trim().into() })
        }
        _ => bail_input!("usage", "expected DEVICE=DTYPE, as in CPU:0=float32"),
    }
}
