//! The `unhealthy` rule. Failed devices and discovery problems are findings; degraded devices and
//! discovery notes are warnings.

use std::collections::BTreeMap;

use super::finding::{Finding, Kind};
use super::report::Report;
use crate::text::format_list;
use crate::{Device, Health, Task, Value};

pub(super) fn evaluate_rules(up_tasks: &[&Task], report: &mut Report) {
    report.findings.extend(Finding::group_by_detail(Kind::Unhealthy, up_tasks, |task| {
        let problems = task.inventory.problems.iter().filter(|problem| {
            !task.inventory.devices.iter().any(|device| describes_failure_of(problem, device))
        });
        describe_devices(task, Health::Failed).chain(problems.map(ToString::to_string))
    }));
    report.warnings.extend(Finding::group_by_detail(Kind::Unhealthy, up_tasks, |task| {
        let notes = task.inventory.notes.iter().map(ToString::to_string);
        describe_devices(task, Health::Degraded).chain(notes)
    }));
}

/// Whether `problem` repeats what `device` already reports. A probe reports a lost GPU both ways,
/// because a visibility mask can hide the device.
fn describes_failure_of(problem: &str, device: &Device) -> bool {
    device.health == Health::Failed
        && device.pci.as_ref().is_none_or(|pci| problem.contains(pci.as_str()))
        && matches!(
            device.attributes.get("health_detail"),
            Some(Value::Text(detail)) if problem.ends_with(detail.as_str())
        )
}

/// Describes each card with the given `health`. Partitions of a card share one description.
fn describe_devices(task: &Task, health: Health) -> impl Iterator<Item = String> {
    let mut cards = BTreeMap::<_, Vec<String>>::new();
    for device in task.inventory.devices.iter().filter(|device| device.health == health) {
        let card = device.pci.as_ref().ok_or_else(|| device.short_name());
        let detail = device.attributes.get("health_detail").map(ToString::to_string);
        cards.entry((card, detail)).or_default().push(device.short_name());
    }
    cards.into_iter().map(move |((card, detail), names)| {
        let location = card.map(|pci| format!(" at {pci}")).unwrap_or_default();
        let verb = if names.len() == 1 { "is" } else { "are" };
        let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
        format!("{}{location} {verb} {health}{detail}", format_list(names, 8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Check;
    use crate::check::fixtures::{create_worker, edit_inventory, evaluate, summarize_findings};

    #[test]
    fn a_lost_card_is_one_finding_and_other_problems_remain() {
        let mut task = create_worker(0, 3);
        let inventory = edit_inventory(&mut task);
        for partition in &mut inventory.devices[..2] {
            partition.pci = Some("0000:10:00.0".into());
            partition.set_health(Health::Failed, "it is lost");
        }
        inventory.problems = vec![
            "GPU at 0000:10:00.0: it is lost".into(),
            "GPU at 0000:19:00.0: it is lost".into(),
        ];
        assert_eq!(
            summarize_findings(&evaluate(&Check::default(), vec![task]).findings),
            [
                "unhealthy [0]: GPU at 0000:19:00.0: it is lost",
                "unhealthy [0]: GPU:0, GPU:1 at 0000:10:00.0 are failed: it is lost"
            ]
        );
    }

    #[test]
    fn a_degraded_device_is_a_warning() {
        let mut task = create_worker(0, 1);
        edit_inventory(&mut task).devices[0].health = Health::Degraded;
        let report = evaluate(&Check::default(), vec![task]);
        assert!(report.ok && !report.warnings[0].blames_hosts);
        assert_eq!(report.warnings[0].detail, "GPU:0 at 0000:10:00.0 is degraded");
    }
}
