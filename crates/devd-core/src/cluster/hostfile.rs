//! Hostfiles, as MPI launchers, DeepSpeed, Horovod, PBS, LSF and Grid Engine write them.

use std::collections::HashSet;

use super::host_entry::HostEntry;
use super::members::{Cluster, Member};
use super::spec::ClusterSpec;
use crate::hostlist::{check_host_count, is_digits, split_items};
use crate::text::quote_input;
use crate::{Address, InputError, TaskId, bail_input, limits};

/// Open MPI's options that take a slot count, with `-` normalized to `_`.
const SLOT_OPTIONS: [&str; 5] = ["slots", "max_slots", "slots_max", "count", "cpu"];
/// Options of Open MPI and Hydra that affect only how processes are launched.
const LAUNCH_OPTIONS: [&str; 5] = ["user", "username", "user_name", "binding", "ifhn"];
/// Column headers of `sinfo`, `kubectl`, `bhosts` and spreadsheets, with `-` and `_` removed.
const COLUMN_HEADERS: [&str; 16] = [
    "address",
    "externalip",
    "host",
    "hostname",
    "hostnames",
    "hosts",
    "internalip",
    "ip",
    "ipaddress",
    "name",
    "names",
    "node",
    "nodeaddr",
    "nodelist",
    "nodename",
    "nodes",
];
/// Bounds the work on a file whose lines repeat large ranges.
const MAX_EXPANDED_ENTRIES: usize = 64 * limits::MAX_TASKS;

/// Parses a hostfile as the job `worker`, with one task for each distinct host and port, in order
/// of first appearance. Slot counts are ignored.
pub fn from_hostfile(text: &str, default_port: u16) -> Result<ClusterSpec, InputError> {
    let mut parser = HostfileParser { default_port, ..HostfileParser::default() };
    for (line_number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        // Concatenated files have a byte-order mark at the start of a line.
        let line = line.split('#').next().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            (parser.parse_line(line))
                .map_err(|error| error.with_context(format_args!("line {line_number}")))?;
        }
    }
    let mut spec = ClusterSpec::from(Cluster::new(parser.members)?);
    spec.is_host_list = !parser.has_port;
    if let Some(address) = parser.repeated_address {
        let message = format!("{address} is listed more than once, and counts as one task");
        spec.add_warning("duplicate_address", message);
    }
    Ok(spec)
}

#[derive(Default)]
struct HostfileParser {
    default_port: u16,
    members: Vec<Member>,
    /// The lower-case host and the port of each member.
    seen_addresses: HashSet<(String, u16)>,
    expanded_count: usize,
    /// Whether any entry has a port.
    has_port: bool,
    /// The first repeat with an explicit port. Schedulers repeat only bare hosts, once per slot.
    repeated_address: Option<Address>,
}

impl HostfileParser {
    fn parse_line(&mut self, line: &str) -> Result<(), InputError> {
        let (hosts, fields) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        reject_other_formats(hosts)?;
        if self.members.is_empty() {
            reject_header(line, hosts, fields)?;
        }
        if !is_grid_engine_fields(fields) {
            check_options(line, fields)?;
        }
        HostEntry::parse_list(hosts).try_for_each(|entry| self.add_entry(&entry))
    }

    fn add_entry(&mut self, entry: &HostEntry<'_>) -> Result<(), InputError> {
        self.has_port |= entry.has_port();
        for address in entry.expand_addresses(self.default_port, 0)? {
            self.expanded_count += 1;
            if entry.has_port() && address.port() == 0 {
                bail_input!("invalid_address", "in '{address}', 0 is not a port or a slot count");
            }
            if self.seen_addresses.insert((address.host().to_ascii_lowercase(), address.port())) {
                let id = TaskId::new("worker", self.members.len() as u32)?;
                self.members.push(Member { id, address });
            } else if entry.has_port() {
                self.repeated_address.get_or_insert(address);
            }
        }
        if self.expanded_count > MAX_EXPANDED_ENTRIES {
            bail_input!(
                "too_many_hosts",
                "more entries, counting repeats, than the limit of {MAX_EXPANDED_ENTRIES}"
            );
        }
        check_host_count(self.members.len() as u64)
    }
}

/// Fails if the first field of a line is JSON, YAML or INI syntax.
fn reject_other_formats(first_field: &str) -> Result<(), InputError> {
    let is_section = first_field.strip_circumfix('[', ']').is_some_and(|name| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.parse::<std::net::Ipv6Addr>().is_err()
    });
    if is_section {
        bail_input!(
            "wrong_shape",
            "{} is an INI section, as in an Ansible inventory; list only the hosts, one per line",
            quote_input(first_field)
        );
    }
    if first_field.starts_with('{') || first_field.starts_with("[\"") || first_field == "[" {
        bail_input!("wrong_shape", "this is JSON, which needs a file name that ends in .json");
    }
    let is_mapping_key = first_field.strip_suffix(':').is_some_and(|key| !key.contains(':'));
    if is_mapping_key || ["-", "---"].contains(&first_field) {
        bail_input!(
            "wrong_shape",
            "{} is YAML syntax; a YAML cluster spec needs a file name that ends in .yaml",
            quote_input(first_field)
        );
    }
    Ok(())
}

/// Fails if the first entry of the file is a column header, which would otherwise become a host.
fn reject_header(line: &str, hosts: &str, fields: &str) -> Result<(), InputError> {
    let is_header = |item: &str| {
        COLUMN_HEADERS.contains(&item.to_ascii_lowercase().replace(['-', '_'], "").as_str())
    };
    if !fields.contains('=') && split_items(hosts).any(is_header) {
        bail_input!(
            "wrong_shape",
            "{} is a table header; list only the hosts, one per line. For a host of that name, append ' slots=1'",
            quote_input(line)
        );
    }
    Ok(())
}

/// Whether `fields` is `SLOTS QUEUE@HOST [BINDING]`, as in Grid Engine's `PE_HOSTFILE`.
fn is_grid_engine_fields(fields: &str) -> bool {
    match fields.split_whitespace().collect::<Vec<_>>()[..] {
        [slot_count, queue] | [slot_count, queue, _] => {
            is_digits(slot_count) && (queue.contains('@') || queue.ends_with(".q"))
        }
        _ => false,
    }
}

/// Accepts only `KEY=VALUE` options that cannot change the address of the host.
fn check_options(line: &str, fields: &str) -> Result<(), InputError> {
    let mut remaining = fields.trim_start();
    while !remaining.is_empty() {
        let (key, rest) = remaining.split_once('=').unwrap_or((remaining, ""));
        let rest = rest.trim_start();
        let (value, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let key = key.trim_end().to_ascii_lowercase().replace('-', "_");
        let is_valid = (SLOT_OPTIONS.contains(&key.as_str()) && is_digits(value))
            || (LAUNCH_OPTIONS.contains(&key.as_str()) && !value.is_empty());
        if !is_valid {
            bail_input!(
                "wrong_shape",
                "{} is not HOST or HOST:PORT, optionally with slots=N: unexpected {}",
                quote_input(line),
                quote_input(remaining)
            );
        }
        remaining = rest.trim_start();
    }
    Ok(())
}
