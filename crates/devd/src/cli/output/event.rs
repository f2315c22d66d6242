//! Prints a watch event as one line of text.

use super::stream::print_stdout;
use super::style::Severity;
use super::summary::summarize_devices;
use crate::cli::exit_code::CommandError;
use crate::{Change, Device, Event, Task};

/// Prints a task or device event. A snapshot is printed as a listing instead.
pub(in crate::cli) fn print_event(event: &Event) -> Result<(), CommandError> {
    let (kind, task_id, is_healthy, description) = match &event.change {
        Change::Snapshot(_) => return Ok(()),
        Change::Task(kind, task) => (kind, &task.id, task.is_complete(), describe_task(task)),
        Change::Device(kind, task_id, device) => {
            (kind, task_id, device.is_usable(), describe_device(device))
        }
    };
    let time = humantime::format_rfc3339_millis(event.time);
    let severity = if is_healthy { Severity::Ok } else { Severity::Error };
    let kind = severity.colorize(format_args!("{kind:14}"));
    print_stdout(|out| writeln!(out, "{time}  {kind}  {}  {description}", task_id.short_name()))
}

fn describe_task(task: &Task) -> String {
    match (&task.detail, task.inventory.problems.first()) {
        (Some(detail), _) => format!("{}: {detail}", task.state),
        (None, Some(problem)) => problem.to_string(),
        (None, None) => summarize_devices(&task.inventory),
    }
}

fn describe_device(device: &Device) -> String {
    let suffix = if device.simulated { " (simulated)" } else { "" };
    let mut description = format!("{}{suffix} {}", device.short_name(), device.health);
    description.extend(device.attributes.get("health_detail").map(|detail| format!(": {detail}")));
    description
}
