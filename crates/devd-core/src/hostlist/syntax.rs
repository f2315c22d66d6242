//! Character classes shared by the parsers of host lists, addresses and names.

use std::str::FromStr;

pub(crate) fn is_host_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

/// Whether `text` is one or more ASCII digits.
pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses an unsigned decimal number. Unlike [`str::parse`], rejects a sign.
pub(crate) fn parse_digits<T: FromStr>(text: &str) -> Option<T> {
    is_digits(text).then(|| text.parse().ok())?
}
