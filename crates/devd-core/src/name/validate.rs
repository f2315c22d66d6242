//! Validation of the individual fields of a device name.

use crate::hostlist::is_digits;
use crate::text::quote_input;
use crate::{InputError, Text, bail_input, limits};

/// Parses a replica, task or device index. As in TensorFlow's Python parser, a sign and
/// surrounding whitespace are allowed.
pub(super) fn parse_index(text: &str) -> Result<u32, InputError> {
    let trimmed = text.trim_matches([' ', '\t', '\r', '\n']);
    let digits = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
    if !is_digits(digits) {
        bail_input!("invalid_number", "invalid literal for int: {}", quote_input(text));
    }
    match digits.parse::<i32>() {
        Ok(index) if !trimmed.starts_with('-') => Ok(index.unsigned_abs()),
        _ => Err(build_range_error(quote_input(text))),
    }
}

/// Validates a replica, task or device index, which TensorFlow stores as an `int32`.
pub(super) fn check_index(index: i64) -> Result<u32, InputError> {
    let narrowed = i32::try_from(index).ok().and_then(|index| u32::try_from(index).ok());
    narrowed.ok_or_else(|| build_range_error(index))
}

fn build_range_error(value: impl std::fmt::Display) -> InputError {
    InputError::new("number_out_of_range", format!("{value} is outside 0 to {}", i32::MAX))
}

fn is_valid_name(text: &str) -> bool {
    (1..=limits::MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Whether TensorFlow accepts `name` as a job or a device type.
pub fn is_portable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Rejects a job or device type that would abort a TensorFlow process. `field` names it in the error.
pub fn check_portable(field: &str, name: &str) -> Result<(), InputError> {
    if !is_portable(name) {
        bail_input!(
            "nonportable_name",
            "TensorFlow cannot read the {field} '{name}': it needs a letter, then letters, digits or '_'. Rename it, or use devd's own API"
        );
    }
    Ok(())
}

/// Validates a job name.
pub fn check_job(job: &str) -> Result<Text, InputError> {
    if !is_valid_name(job) {
        bail_input!(
            "invalid_job_name",
            "{} is not a job name: use 1 to 255 letters, digits, '_', '.' or '-'",
            quote_input(job)
        );
    }
    Ok(job.into())
}

/// Validates a device type, and converts `cpu` and `gpu` to upper case.
pub fn check_device_type(device_type: &str) -> Result<Text, InputError> {
    if !is_valid_name(device_type) || device_type.starts_with(|c: char| c.is_ascii_digit()) {
        bail_input!(
            "invalid_device_type",
            "{} is not a device type: use 1 to 255 letters, digits, '_', '.' or '-', not starting with a digit",
            quote_input(device_type)
        );
    }
    Ok(match device_type {
        "cpu" => "CPU".into(),
        "gpu" => "GPU".into(),
        _ => device_type.into(),
    })
}
