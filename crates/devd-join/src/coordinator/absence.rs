//! Findings on the ranks that have no report, with their hosts as far as the launcher names them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use devd_core::check::{Finding, Kind};
use devd_core::launcher::{RankHosts, RankIdentity};
use devd_core::{Filters, TaskId, Text};

use super::process::{Process, ProcessTable, Status};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    NeverJoined,
    Disconnected,
    Unresponsive,
}

impl Cause {
    fn create_finding(self, identity: &RankIdentity, wait: Duration) -> Finding {
        let (detail, remedy) = match self {
            Self::NeverJoined => (
                format!("did not join within {wait:?}"),
                format!(
                    "read that rank's output: it must start, have the same token and --tls, and reach the coordinator on {} through any firewall and --allow",
                    identity.coordinator.address.host()
                ),
            ),
            Self::Disconnected => (
                "joined, but its connection ended before the verdict".into(),
                "check whether the process was killed, or the host lost its network".into(),
            ),
            Self::Unresponsive => (
                "joined, but did not send its report in time".into(),
                "the process is stopped, hung or overloaded; inspect it on its host".into(),
            ),
        };
        Finding::new(Kind::Missing, &[], detail).with_remedy(remedy)
    }
}

#[derive(Default)]
struct AbsentRanks {
    tasks: Vec<TaskId>,
    hosts: BTreeSet<Text>,
}

/// Returns one finding for each cause, on the ranks that `filters` match.
pub(super) fn find_absent_ranks(
    identity: &RankIdentity,
    processes: &ProcessTable,
    filters: &Filters,
    wait: Duration,
) -> Vec<Finding> {
    let mut groups = BTreeMap::<Cause, AbsentRanks>::new();
    for rank in 0..identity.size {
        let candidates = processes.get_processes(rank);
        if candidates.iter().any(|process| process.get_report().is_some()) {
            continue;
        }
        let Some(task) = identity.get_task_id(rank).filter(|task| filters.matches_task(task))
        else {
            continue;
        };
        let (cause, host) = match (candidates.last(), &identity.hosts) {
            (Some(Process { registration, status: Status::Disconnected { .. }, .. }), _) => {
                (Cause::Disconnected, Some(&registration.host))
            }
            (Some(process), _) => (Cause::Unresponsive, Some(&process.registration.host)),
            (None, RankHosts::ByRank(hosts)) => (Cause::NeverJoined, hosts.get(rank as usize)),
            (None, _) => (Cause::NeverJoined, None),
        };
        let group = groups.entry(cause).or_default();
        group.tasks.push(task);
        group.hosts.extend(host.cloned());
    }
    if let Some(group) = groups.get_mut(&Cause::NeverJoined) {
        group.hosts.extend(find_incomplete_hosts(&identity.hosts, processes));
    }
    // A wrong rank or size, or a coordinator that no other host reaches, explains the absences
    // better than a fault on each of those hosts.
    let joined_hosts: BTreeSet<_> = processes.iter().map(|p| &p.registration.host).collect();
    let is_isolated = joined_hosts.len() == 1
        && groups.get(&Cause::NeverJoined).is_some_and(|group| {
            group.hosts.iter().filter(|host| !joined_hosts.contains(host)).count() > 1
        });
    let blames_hosts = !is_isolated && !processes.counts().has_conflict();
    let findings = groups.into_iter().map(|(cause, AbsentRanks { tasks, hosts })| Finding {
        tasks,
        blames_hosts: blames_hosts && !hosts.is_empty(),
        hosts: hosts.into_iter().collect(),
        ..cause.create_finding(identity, wait)
    });
    findings.collect()
}

/// The hosts from which fewer ranks have registered than the launcher started there.
fn find_incomplete_hosts(hosts: &RankHosts, processes: &ProcessTable) -> Vec<Text> {
    let RankHosts::Counts(expected_counts) = hosts else { return Vec::new() };
    let mut actual_counts: BTreeMap<&Text, u32> =
        expected_counts.iter().map(|expected| (&expected.host, 0)).collect();
    for process in processes.iter() {
        // A rank under another spelling may be on any of the hosts, so none can be named.
        let Some(count) = actual_counts.get_mut(&process.registration.host) else {
            return Vec::new();
        };
        *count += 1;
    }
    let incomplete = expected_counts.iter().filter(|e| actual_counts[&e.host] < e.rank_count);
    incomplete.map(|expected| expected.host.clone()).collect()
}
