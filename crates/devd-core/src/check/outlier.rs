//! The `outlier` rule: tasks whose hardware differs from the majority of their job.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Finding, Kind};
use super::hardware::{
    count_active_rdma_ports, format_driver_versions, format_models, get_min_accelerator_memory,
    is_within_memory_tolerance,
};
use super::majority::{Outlier, RankedGroups, TaskGroup};
use super::report::Report;
use crate::listing::group_tasks_by;
use crate::text::{format_count, format_list, format_size};
use crate::{Device, HiddenCause, ServerKind, Task};

/// Decides which outliers are at fault.
#[derive(Clone, Copy)]
enum Blame {
    /// For quantities: a group is at fault if it has less than the reference group.
    LowerValue,
    /// For unordered values: a group is at fault if it is smaller than the reference group.
    Minority,
}

pub(super) fn evaluate_rules(job: &[&Task], report: &mut Report) {
    // If no task lists an accelerator, the cards installed in the hosts are irrelevant.
    let uses_accelerators = job.iter().any(|task| task.inventory.accelerators().next().is_some());
    let card_counts = group_tasks_by(job, |task| count_cards(task).filter(|_| uses_accelerators));
    let count_findings =
        compare_groups(card_counts, Blame::LowerValue, |count| format_count(*count, "accelerator"));

    let reported: BTreeSet<_> = count_findings.iter().flat_map(|finding| &finding.tasks).collect();
    let unreported: Vec<&Task> =
        job.iter().copied().filter(|task| !reported.contains(&task.id)).collect();
    let visible_counts =
        group_tasks_by(&unreported, |task| [task.inventory.accelerators().count()]);
    report.warnings.extend(compare_groups(visible_counts, Blame::Minority, |count| {
        format_count(*count, "visible accelerator")
    }));
    report.warnings.extend(compare_cpus(job));

    let memory_sizes = group_by_memory_size(job, get_min_accelerator_memory);
    let findings = [
        count_findings,
        compare_groups(group_tasks_by(job, format_models), Blame::Minority, |models| {
            format!("model {models}")
        }),
        compare_groups(memory_sizes, Blame::LowerValue, |bytes| {
            format!("{} of accelerator memory", format_size(*bytes))
        }),
        compare_groups(group_tasks_by(job, format_driver_versions), Blame::Minority, |versions| {
            format!("driver {versions}")
        }),
        compare_rdma_ports(job),
    ];
    report.findings.extend(findings.into_iter().flatten());
}

fn compare_cpus(job: &[&Task]) -> impl Iterator<Item = Finding> {
    let group_by_attribute = |name| {
        group_tasks_by(job, |task| {
            Some(get_cpu(task)?.attributes.get(name).map(ToString::to_string))
        })
    };
    let mut cpu_counts = group_by_attribute("logical_cpus");
    cpu_counts.remove(&None);
    let ram_sizes = group_by_memory_size(job, |task| get_cpu(task)?.memory_bytes);
    let warnings = [
        compare_groups(cpu_counts, Blame::Minority, |count| {
            format!("{} usable CPUs", count.as_deref().unwrap_or_default())
        }),
        compare_groups(group_by_attribute("cpu_quota"), Blame::Minority, |quota| match quota {
            Some(quota) => format!("a CPU quota of {quota}"),
            None => "no CPU quota".into(),
        }),
        compare_groups(ram_sizes, Blame::Minority, |bytes| {
            format!("{} of RAM", format_size(*bytes))
        }),
    ];
    warnings.into_iter().flatten()
}

fn get_cpu(task: &Task) -> Option<&Device> {
    task.inventory.devices.first().filter(|device| !device.is_accelerator())
}

/// Counts the cards that are listed or deliberately hidden. The partitions of a card count once.
/// `None` for a TensorFlow server, which does not report hidden devices.
fn count_cards(task: &Task) -> Option<usize> {
    let inventory = &task.inventory;
    let hidden = inventory.hidden.iter().filter(|hidden| hidden.cause != HiddenCause::Fault);
    let addresses =
        inventory.accelerators().map(|device| &device.pci).chain(hidden.map(|hidden| &hidden.pci));
    let mut seen = BTreeSet::new();
    let count = addresses.filter(|pci| pci.as_ref().is_none_or(|pci| seen.insert(pci))).count();
    (inventory.server == ServerKind::Devd).then_some(count)
}

/// Groups tasks by size, merging each size into a more frequent one within the tolerance.
fn group_by_memory_size<'a>(
    job: &[&'a Task],
    get_size: impl Fn(&Task) -> Option<u64>,
) -> BTreeMap<u64, Vec<&'a Task>> {
    let mut merged = BTreeMap::<u64, Vec<&Task>>::new();
    for TaskGroup { value: size, tasks } in
        RankedGroups::new(group_tasks_by(job, get_size)).into_groups()
    {
        let neighbors =
            merged.range(..size).next_back().into_iter().chain(merged.range(size..).next());
        let key = neighbors.map(|(&key, _)| key).find(|&key| is_within_memory_tolerance(key, size));
        merged.entry(key.unwrap_or(size)).or_default().extend(tasks);
    }
    merged.values_mut().for_each(|tasks| tasks.sort_by_key(|task| &task.id));
    merged
}

fn compare_groups<V: Ord>(
    groups: BTreeMap<V, Vec<&Task>>,
    blame: Blame,
    describe_value: impl Fn(&V) -> String,
) -> Vec<Finding> {
    let ranked = RankedGroups::new(groups);
    let findings = ranked.find_outliers().map(|outlier| {
        let [actual, expected] =
            [outlier.group, outlier.reference].map(|g| describe_value(&g.value));
        create_finding(&outlier, blame, &actual, &expected)
    });
    findings.collect()
}

fn create_finding<V: Ord>(
    Outlier { group, reference }: &Outlier<'_, '_, V>,
    blame: Blame,
    actual: &str,
    expected: &str,
) -> Finding {
    let verb = if reference.tasks.len() == 1 { "has" } else { "have" };
    let others = format_count(reference.tasks.len(), "other task");
    let detail = format!("{actual}, where {others} {verb} {expected}");
    let finding = Finding::new(Kind::Outlier, &group.tasks, detail);
    match blame {
        Blame::LowerValue if group.value > reference.value => finding.with_blame(false).with_remedy(
            "if the other tasks should have as much, name them with --expect, --require or --baseline",
        ),
        Blame::LowerValue => finding,
        Blame::Minority => finding.with_blame(group.tasks.len() < reference.tasks.len()),
    }
}

fn compare_rdma_ports(job: &[&Task]) -> Vec<Finding> {
    let collect_active_ports = |task: &Task| -> BTreeSet<String> {
        let ports = task.inventory.rdma.iter().filter(|port| port.is_active());
        ports.map(|port| format!("{}/{}", port.device, port.port)).collect()
    };
    let ranked = RankedGroups::new(group_tasks_by(job, count_active_rdma_ports));
    let findings = ranked.find_outliers().map(|outlier| {
        let Outlier { group, reference } = outlier;
        let actual = format_count(group.value, "active RDMA port");
        let mut finding =
            create_finding(&outlier, Blame::LowerValue, &actual, &reference.value.to_string());
        if group.value < reference.value {
            let expected = collect_active_ports(reference.tasks[0]);
            let inactive: BTreeSet<String> = group
                .tasks
                .iter()
                .flat_map(|task| &expected - &collect_active_ports(task))
                .collect();
            finding.detail += &format!("; not active: {}", format_list(inactive, 8));
        }
        finding
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::RdmaPort;
    use crate::check::Check;
    use crate::check::fixtures::{create_workers, edit_inventory, evaluate};

    #[test]
    fn only_a_lower_card_count_excludes_a_host() {
        for (gpu_counts, expected) in [
            (&[8, 4, 4][..], ""),
            (&[8, 8, 4], "gpu2"),
            (&[7, 8], "gpu0"),
            (&[4, 7, 8], "gpu[0-1]"),
        ] {
            let report = evaluate(&Check::default(), create_workers(gpu_counts));
            assert!(!report.ok);
            assert_eq!(report.format_excluded_hosts(), expected, "{gpu_counts:?}");
        }
    }

    #[test]
    fn more_memory_or_more_rdma_ports_exclude_no_host() {
        let mut tasks = create_workers(&[1, 1, 1]);
        edit_inventory(&mut tasks[0]).devices[0].memory_bytes = Some(141 << 30);
        let port = RdmaPort { state: Some("active".into()), ..RdmaPort::default() };
        edit_inventory(&mut tasks[1]).rdma.push(port);
        let report = evaluate(&Check::default(), tasks);
        assert_eq!((report.findings.len(), report.format_excluded_hosts()), (2, String::new()));
    }

    #[test]
    fn a_different_model_excludes_the_minority_but_neither_side_of_a_tie() {
        for (gpu_counts, expected) in [(&[1, 1][..], ""), (&[1, 1, 1], "gpu0")] {
            let mut tasks = create_workers(gpu_counts);
            edit_inventory(&mut tasks[0]).devices[0].model = Some("A100".into());
            let report = evaluate(&Check::default(), tasks);
            assert_eq!((report.ok, report.format_excluded_hosts().as_str()), (false, expected));
        }
    }

    proptest! {
        #[test]
        fn a_host_with_the_most_cards_is_never_excluded(gpu_counts in prop::collection::vec(0..5u32, 1..9)) {
            let report = evaluate(&Check::default(), create_workers(&gpu_counts));
            let max_count = *gpu_counts.iter().max().unwrap();
            prop_assert_eq!(report.ok, gpu_counts.iter().all(|&count| count == max_count));
            for (index, _) in gpu_counts.iter().enumerate().filter(|(_, count)| **count == max_count) {
                let host = format!("gpu{index}");
                prop_assert!(!report.collect_excluded_hosts().contains(host.as_str()));
            }
        }
    }
}
