//! Runs every rule and assembles the report.

use super::finding::Finding;
use super::options::Check;
use super::report::{Report, list_up_hosts};
use super::{baseline, certificate, coverage, expectation, health, membership, outlier, sharing};
use crate::{InputError, Listing, Task};

impl Check {
    /// Evaluates every enabled rule against `listing`.
    pub fn evaluate_rules(&self, listing: &Listing) -> Result<Report, InputError> {
        self.validate()?;
        let listing = &listing.apply_filters(&self.filters.without_devices());
        let up_tasks: Vec<&Task> = listing.tasks.iter().filter(|task| task.is_up()).collect();
        let mut report = Report {
            tasks: listing.tasks.len(),
            healthy: list_up_hosts(&listing.tasks),
            ..Report::default()
        };
        for device in up_tasks.iter().flat_map(|task| task.devices()).filter(|d| d.is_usable()) {
            *report.devices.entry(device.device_type.clone()).or_default() += 1;
            report.simulated |= device.simulated;
        }

        membership::evaluate_rules(listing, &up_tasks, &mut report);
        health::evaluate_rules(&up_tasks, &mut report);
        certificate::evaluate_rules(&up_tasks, &mut report);
        for job in up_tasks.chunk_by(|a, b| a.id.job() == b.id.job()) {
            outlier::evaluate_rules(job, &mut report);
            sharing::evaluate_rules(job, &mut report);
        }
        expectation::evaluate_rules(self, listing, &up_tasks, &mut report)?;
        if let Some(baseline) = &self.baseline {
            baseline::evaluate_rules(baseline, listing, &self.filters, &mut report);
        }
        for findings in [&mut report.findings, &mut report.warnings] {
            findings.retain(|finding| !self.ignore.contains(&finding.kind));
        }
        coverage::evaluate_rules(self, listing, &mut report);
        report.finalize();
        Ok(report)
    }

    /// Evaluates only `expect` and `require`, against the tasks of `listing` that are up.
    pub fn evaluate_expectations(&self, listing: &Listing) -> Result<Vec<Finding>, InputError> {
        self.validate()?;
        let up_tasks: Vec<&Task> = listing.tasks.iter().filter(|task| task.is_up()).collect();
        let mut report = Report::default();
        expectation::evaluate_rules(self, listing, &up_tasks, &mut report)?;
        Ok(report.findings)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::check::Kind;
    use crate::check::fixtures::{
        create_listing, create_worker, edit_inventory, evaluate, renumber_tasks, set_down,
    };
    use crate::{Health, State};

    /// Workers on distinct hosts, each healthy or with one fault.
    fn generate_workers() -> impl Strategy<Value = Vec<Task>> {
        let create_task = |(index, (gpu_count, fault)): (usize, (u32, u8))| {
            let mut task = create_worker(index as u32, gpu_count);
            match fault {
                0 => set_down(&mut task, State::Refused),
                1 => set_down(&mut task, State::Denied),
                2 => edit_inventory(&mut task).devices[0].health = Health::Failed,
                3 => edit_inventory(&mut task).devices[0].model = Some("A100".into()),
                4 => edit_inventory(&mut task).devices[0].memory_bytes = Some(40 << 30),
                _ => {}
            }
            task
        };
        prop::collection::vec((1..4u32, 0..10u8), 1..8)
            .prop_map(move |specs| specs.into_iter().enumerate().map(create_task).collect())
    }

    proptest! {
        #[test]
        fn task_order_changes_neither_the_result_nor_the_excluded_hosts(
            (tasks, shuffled) in generate_workers()
                .prop_flat_map(|tasks| (Just(tasks.clone()), Just(tasks).prop_shuffle())),
            baseline in prop::option::of(generate_workers()),
        ) {
            // With equal host sets, no task is paired with the baseline by name.
            let baseline = baseline.filter(|baseline| baseline.len() >= tasks.len());
            let baseline = baseline.map(|tasks| Arc::new(create_listing(tasks)));
            let check = Check { baseline, ..Check::default() };
            let (expected, actual) = (evaluate(&check, tasks), evaluate(&check, renumber_tasks(shuffled)));
            prop_assert_eq!(actual.ok, expected.ok);
            prop_assert_eq!(actual.collect_excluded_hosts(), expected.collect_excluded_hosts());
        }

        #[test]
        fn a_listing_has_no_baseline_finding_against_itself(tasks in generate_workers()) {
            let baseline = Some(Arc::new(create_listing(tasks.clone())));
            let report = evaluate(&Check { baseline, ..Check::default() }, tasks);
            prop_assert!(report.findings.iter().chain(&report.warnings).all(|f| f.kind != Kind::Baseline));
        }

        #[test]
        fn with_every_rule_ignored_a_check_passes_only_if_a_task_is_up(tasks in generate_workers()) {
            let has_up_task = tasks.iter().any(Task::is_up);
            let check = Check { ignore: Kind::ALL.to_vec(), ..Check::default() };
            prop_assert_eq!(evaluate(&check, tasks).ok, has_up_task);
        }
    }
}
