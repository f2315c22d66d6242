//! One item of a hostfile or a `JOB=HOSTS` list: `[USER@]HOSTS[:PORT]` or `[USER@]HOSTS:SLOTS`.

use crate::address::GRPC_SCHEME;
use crate::hostlist::{self, HostPattern};
use crate::text::quote_input;
use crate::{Address, InputError, bail_input};

/// A smaller positive number after `HOST:` is a slot count, as MPI launchers and Horovod write it.
const MIN_PORT: u16 = 1024;

/// An item without its user name and slot count, neither of which affects the cluster.
pub(super) struct HostEntry<'a> {
    /// An address, or a pattern that expands to addresses.
    pattern: &'a str,
}

impl<'a> HostEntry<'a> {
    /// Parses each comma-separated item of `list`.
    pub(super) fn parse_list(list: &'a str) -> impl Iterator<Item = Self> {
        let items = hostlist::split_items(list).map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| Self { pattern: strip_slot_count(strip_user_name(item)) })
    }

    /// Whether the item specifies its own port.
    pub(super) fn has_port(&self) -> bool {
        let after_host = self.pattern.trim_prefix(GRPC_SCHEME);
        match after_host.strip_prefix('[') {
            Some(bracketed) => bracketed.contains("]:"),
            None => after_host.contains(':'),
        }
    }

    /// Expands the item. Fails before expanding if `existing_count` plus the number of new
    /// addresses exceeds the task limit.
    pub(super) fn expand_addresses(
        &self,
        default_port: u16,
        existing_count: usize,
    ) -> Result<Vec<Address>, InputError> {
        let host = self.pattern.trim_prefix(GRPC_SCHEME);
        if host.starts_with("node/") {
            bail_input!(
                "invalid_address",
                "{} is a Kubernetes resource, not a host; remove the 'node/' prefix",
                quote_input(self.pattern)
            );
        }
        if host.starts_with(['-', '.']) {
            bail_input!(
                "invalid_address",
                "{} is not a host: a host name cannot start with '-' or '.'",
                quote_input(self.pattern)
            );
        }
        let is_ipv6 = (host.strip_prefix('[').and_then(|host| host.split(']').next()))
            .is_some_and(|bracketed| bracketed.contains(':'));
        if is_ipv6 {
            return Ok(vec![Address::parse_with_default_port(self.pattern, Some(default_port))?]);
        }
        let pattern = HostPattern::from_item(self.pattern)?;
        hostlist::check_host_count(pattern.count_names().saturating_add(existing_count as u64))?;
        let names = pattern.expand_names();
        names
            .iter()
            .map(|name| Address::parse_with_default_port(name, Some(default_port)))
            .collect()
    }
}

fn strip_user_name(item: &str) -> &str {
    match item.split_once('@') {
        Some((user, host)) if !user.is_empty() && user.chars().all(hostlist::is_host_char) => host,
        _ => item,
    }
}

/// After `grpc://HOST` or `[V6]`, where the host part contains a colon, a number is always a port.
fn strip_slot_count(item: &str) -> &str {
    match item.split_once(':') {
        Some((host, number))
            if !host.is_empty()
                && hostlist::parse_digits(number).is_some_and(|n| (1..MIN_PORT).contains(&n)) =>
        {
            host
        }
        _ => item,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand_list(list: &str) -> Result<String, InputError> {
        let mut addresses = Vec::new();
        for entry in HostEntry::parse_list(list) {
            addresses.extend(entry.expand_addresses(7000, 0)?.iter().map(Address::to_string));
        }
        Ok(addresses.join(" "))
    }

    #[test]
    fn a_number_from_1_to_1023_is_a_slot_count() {
        let cases = [
            ("a:1,b:1023,ann@n[1-2]:8", "a:7000 b:7000 n1:7000 n2:7000"),
            ("a:0,b:1024,ann@c:2222", "a:0 b:1024 c:2222"),
            ("grpc://a:443,[::1]:80,b:[80-81]", "a:443 [::1]:80 b:80 b:81"),
        ];
        for (list, expected) in cases {
            assert_eq!(expand_list(list).unwrap(), expected);
        }
    }

    #[test]
    fn malformed_user_names_and_slot_counts_are_rejected() {
        for list in ["@a", "ann@", "ann@bob@a", "ann:secret@a", ":8", "a:8:2222", "a:-1", "-a"] {
            assert_eq!(expand_list(list).unwrap_err().kind(), "invalid_address", "{list}");
        }
    }
}
