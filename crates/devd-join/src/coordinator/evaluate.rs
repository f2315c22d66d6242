//! Builds the job's report from the processes that have registered.

use std::collections::BTreeMap;
use std::sync::Arc;

use devd_core::check::{Check, Finding, Kind, Report};
use devd_core::launcher::RankIdentity;
use devd_core::name::fold_tasks;
use devd_core::text::{format_count, format_list, sanitize_text, truncate_text};
use devd_core::{InputError, Inventory, Listing, State, Task, TaskId, Text, hostlist};

use super::absence::find_absent_ranks;
use super::process::{Process, ProcessTable};
use crate::config::JoinConfig;
use crate::messages::{Expectations, RankReport, Registration, Verdict};

/// The length to which each part of a verdict's summary is truncated.
const MAX_SUMMARY_PART_CHARS: usize = 160;

/// A process whose report counts.
struct ReportedRank<'a> {
    registration: &'a Registration,
    report: &'a RankReport,
    task: Task,
}

impl<'a> ReportedRank<'a> {
    fn from_process(identity: &RankIdentity, process: &'a Process) -> Option<Self> {
        let (registration, report) = (&process.registration, process.get_report()?);
        let spec_id =
            identity.cluster.as_ref().and_then(|_| identity.get_task_id(registration.rank));
        let id = spec_id.or_else(|| TaskId::new(&registration.job, registration.rank).ok())?;
        let host = Some(registration.host.clone());
        let inventory = Arc::new(Inventory { host, ..Inventory::clone(&report.inventory) });
        let task = Task::up(id, registration.entry.clone(), inventory);
        Some(Self { registration, report, task: Task { probed_at: report.probed_at, ..task } })
    }
}

/// Returns a failed report if the rules cannot be evaluated, since the ranks need a verdict.
pub(super) fn evaluate_processes(config: &JoinConfig, processes: &ProcessTable) -> Report {
    evaluate_rules(config, processes)
        .unwrap_or_else(|error| Report::from_error(Kind::Expectation, &error))
}

fn evaluate_rules(config: &JoinConfig, processes: &ProcessTable) -> Result<Report, InputError> {
    let JoinConfig { identity, check, .. } = config;
    let all_ranks: Vec<ReportedRank> = processes
        .iter()
        .filter_map(|process| ReportedRank::from_process(identity, process))
        .collect();
    // Duplicates and ranks beyond the size appear only in the conflict findings.
    let mut ranks: Vec<&ReportedRank> = all_ranks.iter().collect();
    ranks.dedup_by_key(|rank| rank.registration.rank);
    ranks.retain(|rank| {
        rank.registration.rank < identity.size && check.filters.matches_task(&rank.task.id)
    });

    let mut findings = find_absent_ranks(identity, processes, &check.filters, config.wait);
    let mut tasks: Vec<Task> = ranks.iter().map(|rank| rank.task.clone()).collect();
    tasks.extend(findings.iter().flat_map(|finding| &finding.tasks).map(|id| {
        let address = identity.cluster.as_ref().and_then(|cluster| cluster.get(id));
        let address = address.map(|member| member.address.clone());
        Task::down(id.clone(), address, State::Silent, Text::default())
    }));
    let shared_rules = Check { expect: Vec::new(), require: Vec::new(), ..check.clone() };
    let mut report = shared_rules.evaluate_rules(&Listing::new(tasks)?)?;
    // Those describe failed requests, and the coordinator sends none.
    report.findings.retain(|finding| finding.kind != Kind::Missing);

    findings.extend(evaluate_expectations(check, &ranks)?);
    findings.extend(find_port_errors(&ranks));
    findings.retain(|finding| !check.ignore.contains(&finding.kind));
    // No `--ignore` applies: the ranks would not form one job.
    findings.extend(find_duplicate_ranks(&all_ranks));
    findings.extend(find_size_mismatches(identity, &all_ranks));
    report.findings.extend(findings);
    report.finalize();
    Ok(report)
}

/// Applies each rank's own expectations to it, or the coordinator's if it has none.
fn evaluate_expectations(
    check: &Check,
    ranks: &[&ReportedRank],
) -> Result<Vec<Finding>, InputError> {
    let inherited = Expectations::from_check(check);
    let mut groups = BTreeMap::<&Expectations, Vec<Task>>::new();
    for rank in ranks {
        let own = Some(&rank.report.expectations).filter(|own| **own != Expectations::default());
        groups.entry(own.unwrap_or(&inherited)).or_default().push(rank.task.clone());
    }
    let mut findings = Vec::new();
    for (Expectations { expect, require }, tasks) in groups {
        let require = require.iter().map(|source| source.parse()).collect::<Result<_, _>>()?;
        let check = Check { expect: expect.clone(), require, ..Check::default() };
        findings.extend(check.evaluate_expectations(&Listing::new(tasks)?)?);
    }
    Ok(findings)
}

fn find_port_errors(ranks: &[&ReportedRank]) -> Vec<Finding> {
    let mut groups = BTreeMap::<&Text, Vec<&Task>>::new();
    for rank in ranks {
        if let Some(error) = &rank.report.port_error {
            groups.entry(error).or_default().push(&rank.task);
        }
    }
    let remedy = "the job needs that port: stop the process that `ss -ltnp` shows on it, or give the job another; --port-offset moves only the check";
    let findings = groups
        .into_iter()
        .map(|(error, tasks)| Finding::new(Kind::Network, &tasks, error.as_str()));
    findings.map(|finding| finding.with_remedy(remedy)).collect()
}

fn find_duplicate_ranks(ranks: &[ReportedRank]) -> Option<Finding> {
    let groups = ranks.chunk_by(|a, b| a.registration.rank == b.registration.rank);
    let duplicates: Vec<_> = groups.filter(|group| group.len() > 1).collect();
    let describe_group = |group: &&[ReportedRank]| {
        format!("{} processes have rank {}", group.len(), group[0].registration.rank)
    };
    let tasks: Vec<&Task> = duplicates.iter().copied().flatten().map(|rank| &rank.task).collect();
    let detail = format_list(duplicates.iter().map(describe_group), 3);
    let mut finding = Finding::new(Kind::Identity, &tasks, detail)
        .with_remedy("give each process its own rank, and each job its own port or DEVD_TOKEN");
    finding.tasks.dedup();
    (!tasks.is_empty()).then_some(finding)
}

fn find_size_mismatches(identity: &RankIdentity, ranks: &[ReportedRank]) -> Vec<Finding> {
    let mut groups = BTreeMap::<u32, Vec<&Task>>::new();
    for rank in ranks.iter().filter(|rank| rank.registration.size != identity.size) {
        groups.entry(rank.registration.size).or_default().push(&rank.task);
    }
    let findings = groups.into_iter().map(|(size, tasks)| {
        let detail = format!("its job size is {size}, but the coordinator's is {}", identity.size);
        Finding::new(Kind::ClusterMismatch, &tasks, detail).with_remedy(
            "give every rank the same size, such as WORLD_SIZE, or the same cluster spec",
        )
    });
    findings.collect()
}

/// Reduces `report` to what a participant needs: the result, and its first finding in one line.
pub(super) fn summarize_report(report: &Report, coordinator_host: &str) -> Verdict {
    let summary = report.findings.first().map(|finding| {
        let tasks = fold_tasks(&finding.tasks);
        let hosts = hostlist::fold_hosts(finding.hosts.iter().map(Text::as_str));
        let [tasks, hosts, detail] =
            [&tasks, &hosts, &finding.detail].map(|part| truncate_text(part, MAX_SUMMARY_PART_CHARS));
        let subject = match (tasks.is_empty(), hosts.is_empty()) {
            (true, _) => String::new(),
            (false, true) => format!("{tasks}: "),
            (false, false) => format!("{tasks} on {hosts}: "),
        };
        let count = format_count(report.findings.len(), "finding");
        sanitize_text(&format!(
            "{}: {subject}{detail} ({count}; the coordinator on {coordinator_host} prints the report)",
            finding.kind
        ))
    });
    Verdict { ok: report.ok, summary: summary.unwrap_or_default() }
}
