//! Folding of host names into a host list: the inverse of expansion, up to order.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::syntax::{is_digits, is_host_char};

/// Numbers by the width that they are zero-padded to, with 0 for unpadded numbers.
type NumbersByWidth = BTreeMap<usize, BTreeSet<u64>>;

/// Folds ascending numbers into `3-5,11`, each zero-padded to `width` digits.
pub fn fold_numbers(numbers: impl IntoIterator<Item = u64>, width: usize) -> String {
    let numbers: Vec<u64> = numbers.into_iter().collect();
    let mut folded = String::new();
    for range in numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
        let separator = if folded.is_empty() { "" } else { "," };
        let _ = write!(folded, "{separator}{:0width$}", range[0]);
        if let [_, .., last] = range {
            let _ = write!(folded, "-{last:0width$}");
        }
    }
    folded
}

/// Folds hosts for display, on the last number of the first DNS label: `gpu[01-12].example`.
pub fn fold_hosts<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    fold_hosts_by(hosts, |host| {
        let first_label = &host[..host.find('.').unwrap_or(host.len())];
        let name = if is_digits(first_label) { host } else { first_label };
        name.rfind(|c: char| c.is_ascii_digit()).map_or(0, |index| index + 1)
    })
}

/// Folds only numbers that end a name, since Slurm rejects text after the last bracket.
pub fn fold_for_slurm<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    fold_hosts_by(hosts, str::len)
}

/// `find_number_end` returns the byte index just after the number to fold in a host name.
fn fold_hosts_by<'a>(
    hosts: impl IntoIterator<Item = &'a str>,
    find_number_end: fn(&str) -> usize,
) -> String {
    let mut numbers_by_affixes = BTreeMap::<(&str, &str), NumbersByWidth>::new();
    let mut unnumbered_hosts = BTreeSet::new();
    for host in hosts {
        let (head, suffix) = host.split_at(find_number_end(host));
        let (prefix, digits) =
            head.split_at(head.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        match digits.parse() {
            Ok(number) if host.chars().all(is_host_char) => {
                let is_padded = digits.len() > 1 && digits.starts_with('0');
                let width = if is_padded { digits.len() } else { 0 };
                let numbers = numbers_by_affixes.entry((prefix, suffix)).or_default();
                numbers.entry(width).or_default().insert(number)
            }
            _ => unnumbered_hosts.insert(host),
        };
    }
    let mut items: Vec<String> = unnumbered_hosts.into_iter().map(String::from).collect();
    for ((prefix, suffix), numbers) in numbers_by_affixes {
        let ranges = format_ranges(numbers);
        let (open, close) = if is_digits(&ranges) { ("", "") } else { ("[", "]") };
        items.push(format!("{prefix}{open}{ranges}{close}{suffix}"));
    }
    items.sort_unstable();
    items.join(",")
}

fn format_ranges(mut numbers_by_width: NumbersByWidth) -> String {
    // 10 continues 08 and 09: unpadded numbers merge into the narrowest width that they fill.
    if let Some(&width) = numbers_by_width.keys().find(|&&width| width > 0) {
        let smallest = 10u64.saturating_pow(width as u32 - 1);
        let full_width = numbers_by_width.entry(0).or_default().split_off(&smallest);
        numbers_by_width.entry(width).or_default().extend(full_width);
    }
    let groups = numbers_by_width.into_iter().filter(|(_, numbers)| !numbers.is_empty());
    groups.map(|(width, numbers)| fold_numbers(numbers, width)).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::hostlist::expand::{expand_hosts, split_items};

    #[test]
    fn unpadded_numbers_continue_a_padded_range() {
        assert_eq!(fold_hosts(["r2-08", "r2-09", "r2-10", "io1", "io2"]), "io[1-2],r2-[08-10]");
    }

    #[test]
    fn slurm_lists_have_no_text_after_a_bracket() {
        let hosts = ["n1.dc2.example", "n2.dc2.example", "10.0.0.1", "10.0.0.2"];
        assert_eq!(fold_hosts(hosts), "10.0.0.[1-2],n[1-2].dc2.example");
        assert_eq!(fold_for_slurm(hosts), "10.0.0.[1-2],n1.dc2.example,n2.dc2.example");
    }

    proptest! {
        #[test]
        fn expansion_inverts_folding(
            hosts in prop::collection::btree_set(
                r"(n|r1-|)0{0,2}([0-9]{1,2}|1[0-9]{2}|[0-9]{19,21})(|x|\.a1)",
                1..60,
            )
        ) {
            let names = || hosts.iter().map(String::as_str);
            let slurm_list = fold_for_slurm(names());
            prop_assert!(
                split_items(&slurm_list).all(|item| item.ends_with(']') || !item.contains(']'))
            );
            for list in [fold_hosts(names()), slurm_list] {
                let mut expanded = expand_hosts(&list).unwrap();
                expanded.sort();
                prop_assert_eq!(expanded, names().collect::<Vec<_>>());
            }
        }
    }
}
