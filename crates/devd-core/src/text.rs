//! Sanitizing of untrusted text, and formatting helpers for messages.

use std::borrow::Cow;
use std::fmt::Display;

use crate::limits;

/// A string stored inline when short, as most device properties are.
pub type Text = compact_str::CompactString;

/// Whether `c` is a control character, a line separator or a bidirectional override.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether `text` is printable ASCII within the length limit, which [`sanitize_text`] preserves.
pub(crate) fn is_sanitized(text: &str) -> bool {
    text.len() <= limits::MAX_TEXT_CHARS && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// Replaces characters that a terminal would interpret, and truncates to [`limits::MAX_TEXT_CHARS`].
pub fn sanitize_text(text: &str) -> Text {
    if is_sanitized(text) {
        return text.into();
    }
    let replace_char = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        c if is_unprintable(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().take(limits::MAX_TEXT_CHARS).map(replace_char).collect()
}

/// Quotes input for an error message, escaped and truncated.
pub fn quote_input(text: &str) -> String {
    let mut quoted = String::from("'");
    for c in truncate_text(text, 120).chars() {
        match c {
            '"' | '\'' | '\\' => quoted.push(c),
            _ => quoted.extend(c.escape_debug()),
        }
    }
    quoted + "'"
}

/// Truncates to `max_chars` characters, appending an ellipsis if any were removed.
pub fn truncate_text(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Decodes a file as UTF-8, or as UTF-16 if it starts with that byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Formats `1 task`, `2 tasks`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins the first `max_items` items, followed by the number omitted.
pub fn format_list<T: Display>(items: impl IntoIterator<Item = T>, max_items: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(max_items).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        omitted => format!("{} and {omitted} more", shown.join(", ")),
    }
}

/// Formats a size in binary units, with at most one decimal: `80 GiB`, `79.6 GiB`.
pub fn format_size(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_bidirectional_overrides_are_replaced() {
        assert_eq!(sanitize_text("a\x1b[2J\u{9b}\u{202e}é\nb"), "a�[2J��é b");
        assert_eq!(quote_input("a\x1b"), "'a\\u{1b}'");
    }

    #[test]
    fn sizes_use_binary_units() {
        assert_eq!([0, 80 << 30, 85_520_809_984].map(format_size), ["0 B", "80 GiB", "79.6 GiB"]);
    }
}
