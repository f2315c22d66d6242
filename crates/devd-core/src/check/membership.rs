//! The `missing`, `identity` and `cluster_mismatch` rules.

use super::finding::{Finding, Kind};
use super::majority::{Outlier, RankedGroups};
use super::report::Report;
use crate::listing::group_tasks_by;
use crate::text::{format_count, format_list};
use crate::{ClusterFingerprint, Listing, State, Task};

pub(super) fn evaluate_rules(listing: &Listing, up_tasks: &[&Task], report: &mut Report) {
    report.findings.extend(find_missing_tasks(listing));
    report.findings.extend(find_cluster_error(listing));
    if !listing.dynamic {
        report.findings.extend(find_identity_mismatch(up_tasks));
        report.findings.extend(find_cluster_mismatches(up_tasks));
    }
    report.warnings.extend(find_aliased_tasks(up_tasks));
}

fn get_remedy(state: State) -> &'static str {
    match state {
        State::Unresolved => "check the name's spelling and its DNS or /etc/hosts entry",
        State::Refused => {
            "start the task, or check that it listens on this port and not only on loopback"
        }
        State::Unreachable => "check that the host is up and that no firewall drops this port",
        State::Silent => "the process is stopped, hung or overloaded; inspect it on its host",
        State::Denied => "give both sides the same --tls directory, or add the client to --allow",
        State::Invalid | State::Up => "check which program listens on this port",
    }
}

fn find_missing_tasks(listing: &Listing) -> impl Iterator<Item = Finding> {
    listing.group_missing_by_state().into_iter().map(|(state, tasks)| {
        let causes = group_tasks_by(&tasks, |task| [task.format_cause()]);
        let detail = match (tasks.as_slice(), causes.len()) {
            ([task], _) => task.detail.as_deref().unwrap_or("it did not reply").to_owned(),
            (_, 1) => format_list(causes.keys(), 1),
            _ => {
                format_list(tasks.iter().map(|task| task.detail.as_deref().unwrap_or_default()), 4)
            }
        };
        let finding = Finding::new(Kind::Missing, &tasks, format!("{state}: {detail}"));
        if state == State::Denied && tasks.iter().all(has_expired_certificate) {
            finding.with_blame(false).with_remedy(Kind::Certificate.get_default_remedy())
        } else if is_client_side_failure(listing, state, &finding) {
            let remedy = get_remedy(state);
            finding.with_blame(false).with_remedy(format!(
                "no request succeeded, so the cause is probably on the client's side; {remedy}"
            ))
        } else {
            finding.with_remedy(get_remedy(state))
        }
    })
}

/// A failed handshake has no structured cause, so this reads the task's `detail`.
fn has_expired_certificate(task: &&Task) -> bool {
    task.detail.as_ref().is_some_and(|detail| detail.contains("certificate has expired"))
}

/// Whether the client's credentials, resolver, network or port explain `finding` better than a
/// fault on each of its hosts.
fn is_client_side_failure(listing: &Listing, state: State, finding: &Finding) -> bool {
    // A master reads its own inventory without a connection, so it is no evidence. With a single
    // failed peer, though, either side may be at fault, and the master is known to work.
    let is_master = |task: &Task| listing.own.as_ref() == Some(&task.id) && finding.tasks.len() > 1;
    let mut peers = listing.tasks.iter().filter(|task| !is_master(task));
    match state {
        // Only a running server denies a request, so tasks in other states are no counterexample.
        State::Denied => !peers.any(Task::is_up),
        State::Unresolved => peers.all(|task| task.state == state),
        State::Unreachable | State::Invalid => {
            finding.hosts.len() > 1 && peers.all(|task| task.state == state)
        }
        // A wrong port explains this only if not even a master of the cluster listens on it.
        State::Refused => finding.hosts.len() > 1 && finding.tasks.len() == listing.tasks.len(),
        State::Silent | State::Up => false,
    }
}

fn find_cluster_error(listing: &Listing) -> Option<Finding> {
    let detail = listing.describe_cluster_error()?;
    // A filter may have removed the master from the listing.
    let master = listing.own.as_ref().and_then(|id| listing.task(id));
    let finding = Finding {
        tasks: listing.own.iter().cloned().collect(),
        ..Finding::new(Kind::ClusterMismatch, master.as_slice(), detail)
    };
    Some(finding.with_remedy("correct the cluster spec; `devd cluster --cluster SRC` validates it"))
}

fn find_identity_mismatch(up_tasks: &[&Task]) -> Option<Finding> {
    let tasks: Vec<&Task> =
        up_tasks.iter().copied().filter(|task| task.answers_as.is_some()).collect();
    let describe_task = |task: &&Task| {
        let address =
            task.address.as_ref().map(|address| format!(" ({address})")).unwrap_or_default();
        Some(format!(
            "the address of {}{address} answers as {}",
            task.id.short_name(),
            task.answers_as.as_ref()?.short_name()
        ))
    };
    (!tasks.is_empty()).then(|| {
        Finding::new(Kind::Identity, &tasks, format_list(tasks.iter().filter_map(describe_task), 3))
            .with_remedy("give each task the --job and --task of its own entry")
    })
}

/// A cluster spec may list one server twice on purpose, so the result is only a warning.
fn find_aliased_tasks(up_tasks: &[&Task]) -> Option<Finding> {
    let servers = group_tasks_by(up_tasks, |task| task.inventory.devices.first()?.incarnation);
    let mut tasks: Vec<&Task> =
        servers.into_values().filter(|tasks| tasks.len() > 1).flatten().collect();
    tasks.sort_by_key(|task| &task.id);
    let detail =
        "one server answers for several of these tasks, so its devices are counted more than once";
    (!tasks.is_empty()).then(|| Finding::new(Kind::Identity, &tasks, detail))
}

fn find_cluster_mismatches(up_tasks: &[&Task]) -> Vec<Finding> {
    let format_task_count = |task: &Task| match task.inventory.cluster_fingerprint {
        Some(ClusterFingerprint { task_count: Some(count), .. }) => {
            format!(" ({})", format_count(count as usize, "task"))
        }
        _ => String::new(),
    };
    let ranked = RankedGroups::new(group_tasks_by(up_tasks, |task| {
        task.inventory.cluster_fingerprint.map(|fingerprint| fingerprint.digest)
    }));
    let findings = ranked.find_outliers().map(|Outlier { group, reference }| {
        let detail = format!(
            "its cluster spec{} differs from that of {}{}",
            format_task_count(group.tasks[0]),
            reference.tasks[0].id.short_name(),
            format_task_count(reference.tasks[0])
        );
        Finding::new(Kind::ClusterMismatch, &group.tasks, detail)
            .with_remedy("compare the output of `devd cluster` on those hosts")
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filters;
    use crate::State::{Denied, Refused, Unreachable, Unresolved, Up};
    use crate::check::Check;
    use crate::check::fixtures::{create_listing, create_workers, set_down, summarize_findings};

    fn create_listing_with_states(states: &[State]) -> Listing {
        let mut tasks = create_workers(&vec![1; states.len()]);
        for (task, &state) in tasks.iter_mut().zip(states).filter(|(_, state)| **state != Up) {
            set_down(task, state);
        }
        create_listing(tasks)
    }

    fn get_excluded_hosts(listing: &Listing) -> String {
        let report = Check::default().evaluate_rules(listing).unwrap();
        assert!(!report.ok);
        report.format_excluded_hosts()
    }

    #[test]
    fn a_client_side_failure_excludes_no_host() {
        for (states, expected) in [
            (&[Denied][..], ""),
            (&[Denied, Denied, Refused], "gpu2"),
            (&[Unresolved, Unresolved], ""),
            (&[Unreachable, Unreachable], ""),
            (&[Unreachable], "gpu0"),
            (&[Up, Denied, Denied], "gpu[1-2]"),
            (&[Up, Unreachable, Unreachable], "gpu[1-2]"),
            (&[Refused, Refused], ""),
            (&[Up, Refused, Refused], "gpu[1-2]"),
        ] {
            assert_eq!(
                get_excluded_hosts(&create_listing_with_states(states)),
                expected,
                "{states:?}"
            );
        }
    }

    #[test]
    fn a_master_that_every_peer_denies_is_the_client() {
        for (states, expected) in [(&[Up, Denied, Denied][..], ""), (&[Up, Denied], "gpu1")] {
            let mut listing = create_listing_with_states(states);
            listing.own = Some(listing.tasks[0].id.clone());
            assert_eq!(get_excluded_hosts(&listing), expected, "{states:?}");
        }
    }

    #[test]
    fn a_cluster_error_names_the_master_even_if_a_filter_removes_it() {
        let mut listing = create_listing_with_states(&[Up, Up]);
        listing.own = Some(listing.tasks[1].id.clone());
        listing.cluster_error = Some("line 3".into());
        assert_eq!(get_excluded_hosts(&listing), "");
        let check = Check { filters: Filters::parse(&["/task:0"]).unwrap(), ..Check::default() };
        assert_eq!(
            summarize_findings(&check.evaluate_rules(&listing).unwrap().findings),
            [
                "cluster_mismatch [1]: the cluster spec cannot be reloaded, so the last valid one is in use: line 3"
            ]
        );
    }
}
