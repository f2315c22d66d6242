//! The `certificate` rule: TLS certificates that have expired or expire soon.

use std::time::Duration;

use super::finding::{Finding, Kind};
use super::report::Report;
use crate::Task;
use crate::listing::group_tasks_by;

const WARNING_PERIOD_DAYS: u64 = 30;
const WARNING_PERIOD: Duration = Duration::from_hours(24 * WARNING_PERIOD_DAYS);
const REMEDY: &str =
    "issue new certificates with `devd certs`, and copy them to each task's --tls directory";

/// Compares each expiry with the task's `probed_at` instead of the clock, so that a saved listing
/// always produces the same report.
pub(super) fn evaluate_rules(up_tasks: &[&Task], report: &mut Report) {
    let latest_probe_time = up_tasks.iter().filter_map(|task| task.probed_at).max();
    let groups = group_tasks_by(up_tasks, |task| {
        let expires_at = task.inventory.certificate_expires_at?;
        let remaining = expires_at.duration_since(task.probed_at.or(latest_probe_time)?).ok();
        let is_expired = remaining.is_none();
        remaining
            .is_none_or(|remaining| remaining <= WARNING_PERIOD)
            .then_some((expires_at, is_expired))
    });
    for ((expires_at, is_expired), tasks) in groups {
        let time = humantime::format_rfc3339_seconds(expires_at);
        let (findings, detail) = if is_expired {
            (&mut report.findings, format!("expired at {time}, so new connections are denied"))
        } else {
            (&mut report.warnings, format!("expires at {time}, within {WARNING_PERIOD_DAYS} days"))
        };
        let detail = format!("its TLS certificate {detail}");
        findings.push(Finding::new(Kind::Certificate, &tasks, detail).with_remedy(REMEDY));
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::check::Check;
    use crate::check::fixtures::{create_workers, edit_inventory, evaluate};

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_warning_starts_30_days_before_expiry_and_the_finding_after_it() {
        let expires_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        let count_results = |probed_at| {
            let mut tasks = create_workers(&[1, 1]);
            // The second task has the certificate, and takes its time from the first.
            tasks[0].probed_at = probed_at;
            edit_inventory(&mut tasks[1]).certificate_expires_at = Some(expires_at);
            let report = evaluate(&Check::default(), tasks);
            assert_eq!(report.format_excluded_hosts(), "");
            (report.warnings.len(), report.findings.len())
        };
        assert_eq!(count_results(Some(expires_at - WARNING_PERIOD - SECOND)), (0, 0));
        assert_eq!(count_results(Some(expires_at - WARNING_PERIOD)), (1, 0));
        assert_eq!(count_results(Some(expires_at)), (1, 0));
        assert_eq!(count_results(Some(expires_at + SECOND)), (0, 1));
        assert_eq!(count_results(None), (0, 0));
    }
}
