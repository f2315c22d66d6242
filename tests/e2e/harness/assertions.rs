//! Helpers for assertions on text and JSON.

use serde_json::Value;

/// Returns `field` of each object in a JSON array.
pub(crate) fn collect_field(array: &Value, field: &str) -> Value {
    array
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(&format!("/{field}")).cloned().unwrap_or_default())
        .collect()
}

/// Returns `field` of each device of `task` after its single CPU.
pub(crate) fn collect_accelerator_field(task: &Value, field: &str) -> Value {
    collect_field(&task["devices"], field).as_array().unwrap()[1..].into()
}

/// Asserts that `text` contains each of `substrings`.
#[track_caller]
pub(crate) fn assert_contains(text: impl ToString, substrings: &[&str]) {
    let text = text.to_string();
    for substring in substrings {
        assert!(text.contains(substring), "{substring:?} is not in:\n{text}");
    }
}
