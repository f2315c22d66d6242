//! Fails a check that evaluated nothing for the cluster or for one filter. `--ignore` does not
//! apply, because a pass would claim more than was verified.

use super::finding::{Finding, Kind};
use super::options::Check;
use super::report::Report;
use crate::{Listing, Task};

/// Runs after ignored findings have been removed from `report`.
pub(super) fn evaluate_rules(check: &Check, listing: &Listing, report: &mut Report) {
    let create_finding = |detail: String| Finding::new(Kind::Expectation, &[], detail);
    report.findings.extend(check.find_unmatched_filters(listing).map(|filter| {
        create_finding(format!("the filter '{filter}' matches no task"))
            .with_remedy("compare its job name and task index with the output of `devd list`")
    }));
    if listing.tasks.is_empty() {
        if check.filters.specs().is_empty() {
            report.findings.push(create_finding("the cluster has no tasks".into()));
        }
    } else if check.ignore.contains(&Kind::Missing) && !listing.tasks.iter().any(Task::is_up) {
        report.findings.push(
            create_finding("no task is up, so nothing was checked".into())
                .with_remedy("run without `--ignore missing` to see each task's cause"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filters;
    use crate::check::fixtures::{create_workers, evaluate, summarize_findings};

    #[test]
    fn each_unmatched_filter_is_a_finding_even_if_ignored() {
        let filters = Filters::parse(&["/task:0/gpu:99", "/job:wroker"]).unwrap();
        let check = Check { filters, ignore: vec![Kind::Expectation], ..Check::default() };
        assert_eq!(
            summarize_findings(&evaluate(&check, create_workers(&[8])).findings),
            ["expectation []: the filter '/job:wroker' matches no task"]
        );
        assert_eq!(evaluate(&check, Vec::new()).findings.len(), 2);
    }

    #[test]
    fn an_empty_cluster_fails_even_if_zero_tasks_are_expected() {
        assert!(!evaluate(&Check { expect_tasks: Some(0), ..Check::default() }, Vec::new()).ok);
    }
}
