//! The `table` and `wide` formats of a listing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use devd_core::listing::group_tasks_by;
use devd_core::name::fold_tasks;
use devd_core::text::{format_count, format_list, format_size, truncate_text};
use devd_core::{Hidden, HiddenCause, Listing, NamedDevice, Task, TaskId, Text, hostlist};

use super::style::Severity;
use super::summary::summarize_devices;

/// Maximum number of rows for one job and state. More distinct failures are merged into one row.
const MAX_FAILURE_ROWS: usize = 8;
/// Rows of the wide table that are aligned together. Alignment buffers every cell of a block.
const WIDE_BLOCK_ROWS: usize = 16_384;
/// Maximum width of a cell that lists tasks or hosts.
const MAX_CELL_CHARS: usize = 48;

/// Groups `tasks` by key, and sorts the groups by their first task.
pub(super) fn group_in_task_order<'a, K: Ord, I: IntoIterator<Item = K>>(
    tasks: impl IntoIterator<Item = &'a Task>,
    get_keys: impl Fn(&'a Task) -> I,
) -> Vec<(K, Vec<&'a Task>)> {
    let mut groups = Vec::from_iter(group_tasks_by(&Vec::from_iter(tasks), get_keys));
    groups.sort_by_key(|(_, tasks)| &tasks[0].id);
    groups
}

/// Writes one row for each group of tasks that have the same devices or the same failure.
pub(super) fn write_grouped_table(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    writeln!(out, "TASKS\tHOSTS\tSTATE\tDEVICES")?;
    for job in listing.tasks.chunk_by(|a, b| a.id.job() == b.id.job()) {
        let mut groups = group_in_task_order(job, |task| {
            task.is_up().then(|| (summarize_devices(&task.inventory), task.is_complete()))
        });
        // The majority comes first, followed by the outliers.
        groups.sort_by_key(|(_, tasks)| Reverse(tasks.len()));
        for (index, ((summary, is_complete), tasks)) in groups.into_iter().enumerate() {
            let severity = if index == 0 && is_complete { Severity::Ok } else { Severity::Warning };
            let suffix = if is_complete { "" } else { "; incomplete, see below" };
            write_group_row(out, &tasks, severity, &(summary + suffix))?;
        }
    }
    for (_, tasks) in
        group_in_task_order(listing.missing_tasks(), |task| [(task.id.job(), task.state)])
    {
        let mut groups = group_in_task_order(tasks.iter().copied(), |task| [task.format_cause()]);
        if groups.len() > MAX_FAILURE_ROWS {
            let example = tasks[0].detail.as_deref().unwrap_or_default();
            groups = vec![(format!("such as: {example}"), tasks)];
        }
        for (cause, tasks) in groups {
            let detail = tasks[0].detail.as_deref().filter(|_| tasks.len() == 1).unwrap_or(&cause);
            write_group_row(out, &tasks, Severity::Error, detail)?;
        }
    }
    write_footer(out, listing, |hidden| hidden.cause == HiddenCause::Fault)
}

fn format_task_names(tasks: &[&Task]) -> String {
    truncate_text(&fold_tasks(tasks.iter().map(|task| &task.id)), MAX_CELL_CHARS).into_owned()
}

fn write_group_row(
    out: &mut dyn Write,
    tasks: &[&Task],
    severity: Severity,
    description: &str,
) -> io::Result<()> {
    let hosts = hostlist::fold_hosts(tasks.iter().filter_map(|task| task.host()));
    let hosts = if hosts.is_empty() { "-".into() } else { truncate_text(&hosts, MAX_CELL_CHARS) };
    let state = severity.colorize(tasks[0].state);
    writeln!(out, "{}\t{hosts}\t{state}\t{description}", format_task_names(tasks))
}

/// Writes one row for each device, and one for each missing task.
pub(super) fn write_wide_table(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    writeln!(out, "NAME\tHOST\tHEALTH\tMEMORY\tFREE\tNUMA\tPCI\tUUID\tMODEL")?;
    let mut buffered_row_count = 0;
    for task in &listing.tasks {
        if buffered_row_count >= WIDE_BLOCK_ROWS {
            out.flush()?;
            buffered_row_count = 0;
        }
        buffered_row_count += task.inventory.devices.len().max(1);
        let host = task.host().unwrap_or("-");
        if !task.is_up() {
            let state = Severity::Error.colorize(task.state);
            let detail = task.detail.as_deref().unwrap_or_default();
            writeln!(out, "{}\t{host}\t{state}\t\t\t\t\t\t{detail}", task.id)?;
        }
        task.devices().try_for_each(|device| write_device_row(out, device, host))?;
    }
    write_footer(out, listing, |_| true)
}

fn write_device_row(out: &mut dyn Write, device: NamedDevice<'_>, host: &str) -> io::Result<()> {
    let health = if device.is_usable() {
        device.health.to_string()
    } else {
        Severity::Error.colorize(device.health)
    };
    let [memory, free_memory] = [device.memory_bytes, device.memory_free_bytes]
        .map(|bytes| bytes.map_or_else(|| "-".into(), format_size));
    let numa_node = device.numa_node.map_or_else(|| "-".into(), |node| node.to_string());
    let [pci, uuid, model] =
        [&device.pci, &device.uuid, &device.model].map(|text| text.as_deref().unwrap_or("-"));
    let suffix = if device.simulated { " (simulated)" } else { "" };
    writeln!(
        out,
        "{device}\t{host}\t{health}\t{memory}\t{free_memory}\t{numa_node}\t{pci}\t{uuid}\t{model}{suffix}"
    )
}

/// Formats one line for each type and reason of the task's hidden devices.
fn describe_hidden_devices(task: &Task, shows_pci: fn(&Hidden) -> bool) -> Vec<Text> {
    let mut groups = BTreeMap::<_, Vec<&Hidden>>::new();
    for hidden in &task.inventory.hidden {
        groups.entry((&hidden.device_type, &hidden.reason)).or_default().push(hidden);
    }
    let lines = groups.into_iter().map(|((device_type, reason), devices)| {
        let addresses =
            devices.iter().filter(|hidden| shows_pci(hidden)).flat_map(|hidden| &hidden.pci);
        let addresses = format_list(addresses, 16);
        let separator = if addresses.is_empty() { "" } else { " at " };
        format!("{} × {device_type}{separator}{addresses}: {reason}", devices.len()).into()
    });
    lines.collect()
}

/// Writes problems, hidden devices, notes and totals. `shows_pci` selects the hidden devices whose
/// PCI address is shown; an address prevents tasks with different masks from sharing a line.
fn write_footer(
    out: &mut dyn Write,
    listing: &Listing,
    shows_pci: fn(&Hidden) -> bool,
) -> io::Result<()> {
    writeln!(out)?;
    let problem_label = Severity::Error.colorize("problem");
    if let Some(error) = listing.describe_cluster_error() {
        let master = listing.own.as_ref().map_or("-".into(), TaskId::short_name);
        writeln!(out, "{problem_label}\t{master}\t{error}")?;
    }
    let mut write_section = |label: &str, get_lines: &dyn Fn(&Task) -> Vec<Text>| {
        group_in_task_order(&listing.tasks, get_lines).iter().try_for_each(|(line, tasks)| {
            writeln!(out, "{label}\t{}\t{line}", format_task_names(tasks))
        })
    };
    let [hidden_label, note_label] =
        ["hidden", "note"].map(|label| Severity::Warning.colorize(label));
    write_section(&problem_label, &|task| task.inventory.problems.clone())?;
    write_section(&hidden_label, &|task| describe_hidden_devices(task, shows_pci))?;
    write_section(&note_label, &|task| task.inventory.notes.clone())?;
    write_section(&note_label, &|task| {
        let note = "started as another task of this cluster; see `devd check`";
        task.answers_as.iter().map(|_| note.into()).collect()
    })?;

    let tasks = format_count(listing.tasks.len(), "task");
    let devices = format_count(listing.devices().count(), "device");
    match listing.missing_tasks().count() {
        0 => writeln!(out, "{tasks}, {devices}"),
        missing_count => {
            let up_count = listing.tasks.len() - missing_count;
            let warning = Severity::Error.colorize("the list is partial");
            writeln!(out, "{up_count} of {tasks} up, {devices}; {warning}")
        }
    }
}
