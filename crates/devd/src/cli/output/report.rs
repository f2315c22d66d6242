//! Prints a check's report.

use std::collections::BTreeSet;
use std::io::{self, Write};

use devd_core::hostlist;
use devd_core::name::fold_tasks;
use devd_core::text::{format_count, truncate_text};

use super::format::Format;
use super::stream::{print_json, print_stderr, print_stdout, print_table};
use super::style::Severity;
use crate::cli::exit_code::CommandError;
use crate::{Finding, Report};

#[derive(Clone, Copy)]
struct TruncationLimits {
    findings_per_kind: usize,
    /// The width of a list of tasks or hosts.
    name_list_chars: usize,
}

impl TruncationLimits {
    const TABLE: Self = Self { findings_per_kind: 6, name_list_chars: 100 };
    const WIDE: Self = Self { findings_per_kind: usize::MAX, name_list_chars: usize::MAX };
}

pub(in crate::cli) fn print_report(report: &Report, format: Format) -> Result<(), CommandError> {
    match format {
        Format::Json => print_json(report),
        Format::Name => {
            for finding in report.findings.iter().filter(|finding| finding.tasks.is_empty()) {
                print_stderr(format_args!("devd: {}", finding.detail));
            }
            let tasks: BTreeSet<_> =
                report.findings.iter().flat_map(|finding| &finding.tasks).collect();
            print_stdout(|out| tasks.iter().try_for_each(|task| writeln!(out, "{task}")))
        }
        Format::Table => print_table(|out| write_report(out, report, TruncationLimits::TABLE)),
        Format::Wide => print_table(|out| write_report(out, report, TruncationLimits::WIDE)),
    }
}

fn write_report(out: &mut dyn Write, report: &Report, limits: TruncationLimits) -> io::Result<()> {
    let totals = report.format_totals();
    if report.ok {
        writeln!(out, "{}: {totals}", Severity::Ok.colorize("ok"))?;
    } else {
        let finding_count = format_count(report.findings.len(), "finding");
        writeln!(out, "{}: {finding_count} in {totals}", Severity::Error.colorize("failed"))?;
    }
    if !(report.findings.is_empty() && report.warnings.is_empty()) {
        writeln!(out)?;
    }
    for findings in report.findings.chunk_by(|a, b| a.kind == b.kind) {
        write_section(out, &Severity::Error.colorize(findings[0].kind), findings, limits)?;
    }
    write_section(out, &Severity::Warning.colorize("warning"), &report.warnings, limits)?;
    match report.format_excluded_hosts() {
        hosts if hosts.is_empty() => Ok(()),
        hosts => writeln!(out, "\nsbatch --exclude={hosts}"),
    }
}

fn write_section(
    out: &mut dyn Write,
    label: &str,
    findings: &[Finding],
    limits: TruncationLimits,
) -> io::Result<()> {
    let (shown, omitted) = findings.split_at(findings.len().min(limits.findings_per_kind));
    for finding in shown {
        let tasks = fold_tasks(&finding.tasks);
        let hosts = hostlist::fold_hosts(finding.hosts.iter().map(|host| host.as_str()));
        let [tasks, hosts] =
            [&tasks, &hosts].map(|names| truncate_text(names, limits.name_list_chars));
        match (tasks.is_empty(), hosts.is_empty()) {
            (true, true) => write!(out, "{label}"),
            (false, false) => writeln!(out, "{label}\t{tasks} on {hosts}"),
            _ => writeln!(out, "{label}\t{tasks}{hosts}"),
        }?;
        writeln!(out, "\t{}", finding.detail)?;
        finding.remedy.iter().try_for_each(|remedy| writeln!(out, "\ttry: {remedy}"))?;
    }
    if !omitted.is_empty() {
        writeln!(out, "{label}\t{} more; -o wide shows all", omitted.len())?;
    }
    Ok(())
}
