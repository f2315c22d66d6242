//! Expansion of a host list into host names.

use super::syntax::{is_host_char, parse_digits};
use crate::text::quote_input;
use crate::{InputError, bail_input, limits};

/// The longest expanded item: a host name, a scheme and a port. The address parser applies the
/// exact limit.
const MAX_ITEM_BYTES: usize = limits::MAX_NAME_BYTES + 16;

/// The cause of an `invalid_hostlist` error.
#[derive(Debug, thiserror::Error)]
enum PatternError {
    #[error("a '[' is not closed")]
    UnclosedBracket,
    #[error("brackets must contain numbers and ranges")]
    InvalidNumber,
    #[error("write a range with '-', as in [01-04], not with ':'")]
    ColonRange,
    #[error("the end of a range is less than its start")]
    DescendingRange,
    #[error("its names are too long")]
    TooLong,
}

/// Splits `list` at the commas outside brackets, skipping empty items.
pub(crate) fn split_items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let is_separator = move |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

/// The numbers `start..=end`, zero-padded to `width` digits.
struct NumberRange {
    start: u64,
    end: u64,
    width: usize,
}

impl NumberRange {
    fn from_text(text: &str) -> Result<Self, PatternError> {
        (!text.contains(':')).ok_or(PatternError::ColonRange)?;
        let (start, end) = text.split_once('-').unwrap_or((text, text));
        let parse_bound = |digits| parse_digits(digits).ok_or(PatternError::InvalidNumber);
        let range = Self { start: parse_bound(start)?, end: parse_bound(end)?, width: start.len() };
        (range.start <= range.end).ok_or(PatternError::DescendingRange).map(|()| range)
    }
}

/// One pair of brackets and the literal text before it.
struct BracketGroup<'a> {
    prefix: &'a str,
    ranges: Vec<NumberRange>,
}

/// One item of a host list, parsed but not expanded.
pub(crate) struct HostPattern<'a> {
    groups: Vec<BracketGroup<'a>>,
    suffix: &'a str,
}

impl<'a> HostPattern<'a> {
    pub(crate) fn from_item(item: &'a str) -> Result<Self, InputError> {
        Self::parse_groups(item).map_err(|error| {
            let item = quote_input(item);
            let message = format!("{item} is not a host list such as gpu[01-04,07]: {error}");
            InputError::new("invalid_hostlist", message).with_source(error)
        })
    }

    fn parse_groups(item: &'a str) -> Result<Self, PatternError> {
        let mut pattern = Self { groups: Vec::new(), suffix: item };
        let mut name_length = 0;
        while let Some((prefix, rest)) = pattern.suffix.split_once('[') {
            let (ranges, suffix) = rest.split_once(']').ok_or(PatternError::UnclosedBracket)?;
            let ranges: Vec<_> =
                ranges.split(',').map(NumberRange::from_text).collect::<Result<_, _>>()?;
            name_length += prefix.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
            pattern.groups.push(BracketGroup { prefix, ranges });
            pattern.suffix = suffix;
        }
        (name_length + pattern.suffix.len() <= MAX_ITEM_BYTES).ok_or(PatternError::TooLong)?;
        Ok(pattern)
    }

    /// The number of names in the expansion, saturating at `u64::MAX`.
    pub(crate) fn count_names(&self) -> u64 {
        let count_numbers = |group: &BracketGroup<'_>| {
            let lengths = group.ranges.iter().map(|range| range.end - range.start);
            lengths.fold(0u64, |sum, length| sum.saturating_add(length).saturating_add(1))
        };
        self.groups.iter().map(count_numbers).fold(1, u64::saturating_mul)
    }

    /// Returns every name, with the leftmost group varying slowest. The caller must bound
    /// [`Self::count_names`] first.
    pub(crate) fn expand_names(&self) -> Vec<String> {
        let mut names = vec![String::new()];
        for BracketGroup { prefix, ranges } in &self.groups {
            let mut extended = Vec::new();
            for name in &names {
                for &NumberRange { start, end, width } in ranges {
                    extended.extend((start..=end).map(|n| format!("{name}{prefix}{n:0width$}")));
                }
            }
            names = extended;
        }
        names.into_iter().map(|name| name + self.suffix).collect()
    }
}

/// Fails if `host_count` exceeds [`limits::MAX_TASKS`].
pub(crate) fn check_host_count(host_count: u64) -> Result<(), InputError> {
    if host_count > limits::MAX_TASKS as u64 {
        bail_input!(
            "too_many_hosts",
            "more hosts or tasks than the limit of {}",
            limits::MAX_TASKS
        );
    }
    Ok(())
}

/// Expands `list` in the order written. The host count is checked before anything is expanded.
pub fn expand_hosts(list: &str) -> Result<Vec<String>, InputError> {
    let mut patterns = Vec::new();
    let mut host_count = 0u64;
    for item in split_items(list) {
        let pattern = HostPattern::from_item(item)?;
        let literals = pattern.groups.iter().map(|group| group.prefix).chain([pattern.suffix]);
        if let Some(invalid) = literals.flat_map(str::chars).find(|&c| !is_host_char(c)) {
            bail_input!(
                "invalid_hostlist",
                "{} contains {invalid:?}, which is not allowed in a host name",
                quote_input(item)
            );
        }
        host_count = host_count.saturating_add(pattern.count_names());
        check_host_count(host_count)?;
        patterns.push(pattern);
    }
    if patterns.is_empty() {
        bail_input!("invalid_hostlist", "{} contains no host", quote_input(list));
    }
    Ok(patterns.iter().flat_map(HostPattern::expand_names).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_in_the_order_written() {
        assert_eq!(expand_hosts("r2-[08-10],io1").unwrap(), ["r2-08", "r2-09", "r2-10", "io1"]);
        assert_eq!(expand_hosts("r[1-2]n[7,3]x").unwrap(), ["r1n7x", "r1n3x", "r2n7x", "r2n3x"]);
    }

    #[test]
    fn an_oversized_product_is_rejected_before_expansion() {
        let error = expand_hosts("n[0-18446744073709551615][0-99999][0-99999]").unwrap_err();
        assert_eq!(error.kind(), "too_many_hosts");
    }
}
