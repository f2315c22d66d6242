//! The result of a check.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::SystemTime;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::finding::{Finding, Kind};
use crate::text::{format_count, format_list};
use crate::{Task, Text, hostlist, limits};

/// The result of a check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Whether `findings` is empty.
    pub ok: bool,
    /// Conditions that fail the check.
    pub findings: Vec<Finding>,
    /// Conditions that do not fail the check.
    pub warnings: Vec<Finding>,
    /// The number of tasks that were evaluated.
    pub tasks: usize,
    /// The number of usable devices of each type.
    pub devices: BTreeMap<Text, usize>,
    /// Whether any usable device is simulated.
    pub simulated: bool,
    /// The hosts whose tasks are all up and that no finding names, in task order.
    pub healthy: Vec<Text>,
    /// When the check ran. The rules read no clock, so their caller sets it.
    pub checked_at: Option<SystemTime>,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let checked_at =
            self.checked_at.map(|time| humantime::format_rfc3339_seconds(time).to_string());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ok", &self.ok)?;
        map.serialize_entry("findings", &self.findings)?;
        map.serialize_entry("warnings", &self.warnings)?;
        map.serialize_entry("tasks", &self.tasks)?;
        map.serialize_entry("devices", &self.devices)?;
        map.serialize_entry("simulated", &self.simulated)?;
        map.serialize_entry("exclude", &self.collect_excluded_hosts())?;
        map.serialize_entry("healthy", &self.healthy)?;
        map.serialize_entry("checked_at", &checked_at)?;
        map.serialize_entry("devd_version", env!("CARGO_PKG_VERSION"))?;
        map.end()
    }
}

impl Report {
    /// Creates a failed report for a check that could not be evaluated.
    pub fn from_error(kind: Kind, error: &impl ToString) -> Self {
        let finding =
            Finding::new(kind, &[], error.to_string()).with_remedy(kind.get_default_remedy());
        Self { findings: vec![finding], ..Self::default() }
    }

    /// Sorts the findings and the warnings, and updates `ok` and `healthy`. Call it after adding
    /// to either list.
    pub fn finalize(&mut self) {
        for findings in [&mut self.findings, &mut self.warnings] {
            findings.sort_by(|a, b| (a.kind, a.tasks.first()).cmp(&(b.kind, b.tasks.first())));
        }
        for finding in &mut self.findings {
            finding.remedy.get_or_insert_with(|| finding.kind.get_default_remedy().into());
        }
        self.warnings.iter_mut().for_each(|warning| warning.blames_hosts = false);
        self.ok = self.findings.is_empty();
        let named_hosts: HashSet<&Text> =
            self.findings.iter().flat_map(|finding| &finding.hosts).collect();
        self.healthy.retain(|host| !named_hosts.contains(host));
    }

    /// Formats the totals, as in `16 tasks, 16 CPU, 128 GPU`.
    pub fn format_totals(&self) -> String {
        let devices =
            self.devices.iter().map(|(device_type, count)| format!("{count} {device_type}"));
        let totals = format_list([format_count(self.tasks, "task")].into_iter().chain(devices), 8);
        if self.simulated { totals + " (some simulated)" } else { totals }
    }

    /// Returns the hosts that a finding blames. Peers report their own host names, so names that
    /// are not safe on a command line are omitted.
    pub fn collect_excluded_hosts(&self) -> BTreeSet<&str> {
        let findings = self.findings.iter().filter(|finding| finding.blames_hosts);
        let hosts = findings.flat_map(|finding| &finding.hosts).map(Text::as_str);
        hosts.filter(|host| is_valid_host(host)).collect()
    }

    /// Formats [`Self::collect_excluded_hosts`] as a host list for `sbatch --exclude`.
    pub fn format_excluded_hosts(&self) -> String {
        hostlist::fold_for_slurm(self.collect_excluded_hosts())
    }
}

/// Returns each valid host whose tasks are all up, once and in task order.
pub(super) fn list_up_hosts(tasks: &[Task]) -> Vec<Text> {
    let down_tasks = tasks.iter().filter(|task| !task.is_up());
    let mut skipped_hosts: HashSet<&str> = down_tasks.filter_map(Task::host).collect();
    let hosts = tasks.iter().filter_map(Task::host);
    hosts.filter(|host| skipped_hosts.insert(host) && is_valid_host(host)).map(Text::from).collect()
}

/// Whether `host` is an IP address, or a host name that cannot be parsed as an option, a path, a
/// host list or shell syntax.
fn is_valid_host(host: &str) -> bool {
    let is_name = host.len() <= limits::MAX_NAME_BYTES
        && host.starts_with(|c: char| c.is_ascii_alphanumeric())
        && host.chars().all(hostlist::is_host_char);
    is_name || host.parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::State;
    use crate::check::Check;
    use crate::check::fixtures::{create_workers, evaluate, set_down};

    fn create_report(hosts: &[&str]) -> Report {
        let mut report = Report::from_error(Kind::Unhealthy, &"failed");
        report.findings[0].hosts = hosts.iter().map(|&host| host.into()).collect();
        report.findings[0].blames_hosts = true;
        report
    }

    #[test]
    fn only_valid_hosts_are_excluded() {
        let invalid = ["n1;echo $(id)", "a b", "a,b", "n[1-9]", "-x", "/etc/hosts", "..", "", "é"];
        assert_eq!(create_report(&invalid).format_excluded_hosts(), "");
        let valid = ["gpu01", "gpu02", "10.0.0.1", "fd00::5", "a_b.example"];
        assert_eq!(
            create_report(&valid).format_excluded_hosts(),
            "10.0.0.1,a_b.example,fd00::5,gpu[01-02]"
        );
    }

    #[test]
    fn a_healthy_host_is_up_and_has_no_finding() {
        let mut tasks = create_workers(&[8, 7, 8, 8, 8]);
        set_down(&mut tasks[2], State::Refused);
        tasks[4].address = tasks[0].address.clone();
        let check = Check { ignore: vec![Kind::Missing], ..Check::default() };
        let report = serde_json::json!(evaluate(&check, tasks));
        assert_eq!(report["healthy"], serde_json::json!(["gpu0", "gpu3"]));
        assert_eq!(report["exclude"], serde_json::json!(["gpu1"]));
    }

    proptest! {
        #[test]
        fn the_exclude_list_never_contains_shell_syntax(host in "[ -~]{0,6}") {
            let list = create_report(&[&host]).format_excluded_hosts();
            prop_assert!(list.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c)));
        }
    }
}
