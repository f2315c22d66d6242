//! The `baseline` rule: differences from a saved listing. Incarnations, free memory and values
//! that are unknown on either side are not compared.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Finding, Kind};
use super::hardware::{
    count_active_rdma_ports, count_usable_devices, format_driver_versions, format_models,
    get_min_accelerator_memory, is_within_memory_tolerance,
};
use super::pairing::Pairing;
use super::report::Report;
use crate::text::{format_count, format_list, format_size};
use crate::{Device, Filters, Listing, Task, Text};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    /// A finding that blames the host: its hardware regressed or was replaced.
    HostFault,
    /// A finding that blames no host: the cluster's membership changed.
    MembershipChange,
    Warning,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Difference {
    detail: String,
    severity: Severity,
    remedy: Option<&'static str>,
}

impl Difference {
    fn from_values(actual: String, expected: impl std::fmt::Display, is_improvement: bool) -> Self {
        Self {
            detail: format!("{actual}; the baseline has {expected}"),
            severity: if is_improvement { Severity::Warning } else { Severity::HostFault },
            remedy: is_improvement.then_some(UPDATE_BASELINE),
        }
    }
}

const UPDATE_BASELINE: &str = "if this is intended, save a new baseline with `devd list -o json`";

/// `listing` is already filtered. `baseline` is not, since a task may have had another name.
pub(super) fn evaluate_rules(
    baseline: &Listing,
    listing: &Listing,
    filters: &Filters,
    report: &mut Report,
) {
    let pairing = Pairing::new(baseline, listing);
    let mut groups = BTreeMap::<Difference, Vec<&Task>>::new();
    for (task, &entry) in listing.tasks.iter().zip(&pairing.baseline_entries) {
        for difference in compare_with_entry(entry, task) {
            groups.entry(difference).or_default().push(task);
        }
    }
    for (Difference { detail, severity, remedy }, tasks) in groups {
        let finding = Finding {
            remedy: remedy.map(String::from),
            blames_hosts: severity == Severity::HostFault,
            ..Finding::new(Kind::Baseline, &tasks, detail)
        };
        match severity {
            Severity::Warning => report.warnings.push(finding),
            Severity::HostFault | Severity::MembershipChange => report.findings.push(finding),
        }
    }
    report.findings.extend(find_removed_tasks(pairing.unpaired_entries, listing, filters));
}

fn find_removed_tasks(
    mut entries: Vec<&Task>,
    listing: &Listing,
    filters: &Filters,
) -> Option<Finding> {
    entries.retain(|entry| {
        // If only part of a job was listed, a renumbered task may be in the other part.
        let is_whole_job_listed = filters.specs().is_empty()
            || filters.specs().iter().any(|f| f.task().is_none() && f.matches_task(&entry.id));
        is_whole_job_listed
            || (filters.matches_task(&entry.id) && listing.task(&entry.id).is_none())
    });
    if entries.is_empty() {
        return None;
    }
    let mut finding =
        Finding::new(Kind::Baseline, &entries, "in the baseline, but not in the cluster");
    // After renumbering, a removed task's name belongs to a task that is not affected.
    finding.tasks.retain(|id| listing.task(id).is_none());
    Some(finding.with_blame(false).with_remedy(UPDATE_BASELINE))
}

fn compare_with_entry(entry: Option<&Task>, task: &Task) -> Vec<Difference> {
    match entry {
        None => vec![Difference {
            detail: "not in the baseline".into(),
            severity: Severity::MembershipChange,
            remedy: Some(UPDATE_BASELINE),
        }],
        // The `missing` rule reports it.
        Some(_) if !task.is_up() => Vec::new(),
        Some(entry) if !entry.is_up() => vec![Difference {
            detail: format!("not compared: it was down ({}) in the baseline", entry.state),
            severity: Severity::Warning,
            remedy: Some("save a new baseline with `devd list -o json` while every task is up"),
        }],
        Some(entry) => compare_hardware(entry, task),
    }
}

fn compare_hardware(old: &Task, new: &Task) -> Vec<Difference> {
    let mut differences = Vec::new();
    let device_types: BTreeSet<&str> =
        old.devices().chain(new.devices()).map(|named| named.device.device_type.as_str()).collect();
    let usable_counts = device_types.into_iter().map(|device_type| {
        let counts = [old, new].map(|task| Some(count_usable_devices(task, device_type)));
        (format!("usable {device_type}"), counts)
    });
    let port_counts = ("active RDMA port".to_owned(), [old, new].map(count_active_rdma_ports));
    for (noun, counts) in usable_counts.chain([port_counts]) {
        if let [Some(expected), Some(actual)] = counts
            && actual != expected
        {
            let description = format_count(actual, &noun);
            differences.push(Difference::from_values(description, expected, actual > expected));
        }
    }
    for (name, values) in [
        ("model", [old, new].map(format_models)),
        ("driver", [old, new].map(format_driver_versions)),
    ] {
        if let [Some(expected), Some(actual)] = values
            && actual != expected
        {
            differences.push(Difference::from_values(format!("{name} {actual}"), expected, false));
        }
    }
    if let [Some(expected), Some(actual)] = [old, new].map(get_min_accelerator_memory)
        && !is_within_memory_tolerance(expected, actual)
    {
        let description = format!("{} of accelerator memory", format_size(actual));
        differences.push(Difference::from_values(
            description,
            format_size(expected),
            actual > expected,
        ));
    }
    differences.extend(find_swapped_cards(old, new));
    differences
}

/// Finds working cards that other cards replaced on the same host. Replacing a failed card is a
/// repair, not a swap.
fn find_swapped_cards(old: &Task, new: &Task) -> Option<Difference> {
    fn subtract_uuids<'a>(task: &'a Task, other: &Task) -> BTreeSet<&'a Text> {
        let other_uuids: BTreeSet<_> =
            other.inventory.accelerators().flat_map(|d| &d.uuid).collect();
        let usable = task.inventory.accelerators().filter(|device| Device::is_usable(device));
        usable.flat_map(|device| &device.uuid).filter(|uuid| !other_uuids.contains(uuid)).collect()
    }
    let is_same_host = match (&old.inventory.host, &new.inventory.host) {
        (Some(old_host), Some(new_host)) => old_host == new_host,
        _ => false,
    };
    let (removed, added) = (subtract_uuids(old, new), subtract_uuids(new, old));
    (is_same_host && !removed.is_empty() && !added.is_empty()).then(|| {
        let description = format!("device {}", format_list(added, 2));
        Difference::from_values(description, format_list(removed, 2), false)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Health;
    use crate::check::Check;
    use crate::check::fixtures::{
        create_listing, create_workers, edit_inventory, evaluate, renumber_tasks,
        summarize_findings,
    };

    fn create_check(baseline: Vec<Task>) -> Check {
        let baseline = Some(Arc::new(create_listing(baseline)));
        Check { baseline, ignore: vec![Kind::Outlier], ..Check::default() }
    }

    #[test]
    fn replacing_a_failed_card_is_an_improvement() {
        let mut baseline = create_workers(&[2]);
        let failed = &mut edit_inventory(&mut baseline[0]).devices[1];
        (failed.health, failed.uuid) = (Health::Failed, Some("GPU-failed".into()));
        let report = evaluate(&create_check(baseline), create_workers(&[2]));
        assert_eq!(report.findings, []);
        assert_eq!(
            summarize_findings(&report.warnings),
            ["baseline [0]: 2 usable GPUs; the baseline has 1"]
        );
    }

    #[test]
    fn a_swapped_card_is_found_beside_an_added_one() {
        let mut tasks = create_workers(&[2]);
        edit_inventory(&mut tasks[0]).devices[0].uuid = Some("GPU-new".into());
        assert_eq!(
            summarize_findings(&evaluate(&create_check(create_workers(&[1])), tasks).findings),
            ["baseline [0]: device GPU-0-1, GPU-new; the baseline has GPU-0-0"]
        );
    }

    #[test]
    fn a_new_host_fails_the_check_without_being_excluded() {
        let report = evaluate(&create_check(create_workers(&[1])), create_workers(&[1, 1]));
        assert_eq!(summarize_findings(&report.findings), ["baseline [1]: not in the baseline"]);
        assert_eq!(report.format_excluded_hosts(), "");
    }

    #[test]
    fn a_filtered_task_is_compared_under_its_old_name() {
        let baseline = create_workers(&[1, 2, 3]);
        let tasks = renumber_tasks(baseline[1..].to_vec());
        let check =
            Check { filters: Filters::parse(&["/task:1"]).unwrap(), ..create_check(baseline) };
        let report = evaluate(&check, tasks);
        assert_eq!((report.findings, report.warnings), (vec![], vec![]));
    }
}
