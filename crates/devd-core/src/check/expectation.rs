//! The `expectation` rule: `--expect`, `--expect-tasks` and `--require`.

use super::finding::{Finding, Kind};
use super::hardware::count_usable_devices;
use super::options::Check;
use super::report::Report;
use crate::listing::group_tasks_by;
use crate::text::{format_count, sanitize_text};
use crate::{InputError, Listing, Selector, Task};

pub(super) fn evaluate_rules(
    check: &Check,
    listing: &Listing,
    up_tasks: &[&Task],
    report: &mut Report,
) -> Result<(), InputError> {
    let task_count = listing.tasks.len();
    if let Some(expected) = check.expect_tasks.filter(|&expected| expected != task_count) {
        let detail =
            format!("the cluster has {}, not {expected}", format_count(task_count, "task"));
        report.findings.push(Finding::new(Kind::Expectation, &[], detail));
    }
    for (device_type, expected) in &check.expect {
        report.findings.extend(check_device_count(up_tasks, device_type, *expected as usize));
    }
    for selector in &check.require {
        report.findings.extend(check_requirement(listing, selector)?);
    }
    Ok(())
}

fn check_device_count(up_tasks: &[&Task], device_type: &str, expected: usize) -> Vec<Finding> {
    let groups = group_tasks_by(up_tasks, |task| {
        let actual = count_usable_devices(task, device_type);
        let hidden = task.inventory.hidden.iter().find(|hidden| hidden.device_type == device_type);
        let hidden_reason = hidden.filter(|_| actual < expected).map(|hidden| &hidden.reason);
        (actual != expected).then_some((actual, hidden_reason))
    });
    let findings = groups.into_iter().map(|((actual, hidden_reason), tasks)| {
        let mut detail =
            format!("{}, not {expected}", format_count(actual, &format!("usable {device_type}")));
        detail.extend(hidden_reason.map(|reason| format!(" (hidden: {reason})")));
        Finding::new(Kind::Expectation, &tasks, detail).with_blame(actual < expected)
    });
    findings.collect()
}

fn check_requirement(
    listing: &Listing,
    selector: &Selector,
) -> Result<Option<Finding>, InputError> {
    let mut matches = selector.evaluate(listing)?.into_iter();
    let has_no_match = |task: &&Task| {
        // `count` consumes this task's share of `matches`; `any` would stop early.
        let devices = task.devices().zip(matches.by_ref());
        devices.filter(|(device, is_match)| *is_match && device.is_usable()).count() == 0
            && task.is_up()
    };
    let tasks: Vec<&Task> = listing.tasks.iter().filter(has_no_match).collect();
    let detail = format!("no usable device matches {}", sanitize_text(selector.source()));
    Ok((!tasks.is_empty()).then(|| Finding::new(Kind::Expectation, &tasks, detail)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::fixtures::{create_workers, evaluate, summarize_findings};

    #[test]
    fn a_surplus_fails_the_check_but_only_a_deficit_excludes_the_host() {
        let expect = vec![("GPU".into(), 4)];
        let check = Check { expect, ignore: vec![Kind::Outlier], ..Check::default() };
        let report = evaluate(&check, create_workers(&[3, 4, 5]));
        assert_eq!(
            summarize_findings(&report.findings),
            ["expectation [0]: 3 usable GPUs, not 4", "expectation [2]: 5 usable GPUs, not 4"]
        );
        assert_eq!(report.format_excluded_hosts(), "gpu0");
    }

    #[test]
    fn a_requirement_is_evaluated_for_each_task() {
        let require = vec!["device.index == 1".parse().unwrap()];
        let check = Check { require, ignore: vec![Kind::Outlier], ..Check::default() };
        assert_eq!(
            summarize_findings(&evaluate(&check, create_workers(&[4, 1, 2])).findings),
            ["expectation [1]: no usable device matches device.index == 1"]
        );
    }
}
