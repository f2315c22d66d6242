//! Prints link matrices. A matrix is quadratic in the device count, so rows are computed as they
//! are written.

use std::io::{self, Write};

use devd_core::name::fold_tasks;
use devd_core::{Device, Link, Listing, State, Task, TaskId};
use serde::{Serialize, Serializer};

use super::format::Format;
use super::listing_table::group_in_task_order;
use super::stream::{print_json, print_table};
use crate::cli::exit_code::CommandError;

const LEGEND: &str = "Legend:
  X     the device itself
  NV#   that many NVLinks, direct or through a switch
  XGMI  AMD's direct link
  PIX   at most one PCIe bridge
  PXB   several PCIe bridges, but no host bridge
  PHB   one PCIe host bridge
  NODE  the link between host bridges of one NUMA node
  SYS   the link between NUMA nodes
  ?     unknown";

pub(in crate::cli) fn print_topology(
    listing: &Listing,
    format: Format,
) -> Result<(), CommandError> {
    match format {
        Format::Json => {
            let tasks = listing.tasks.iter().map(TaskJson::from).collect();
            print_json(&TopologyJson { complete: listing.is_complete(), tasks })
        }
        _ => print_table(|out| write_matrices(out, listing)),
    }
}

#[derive(Serialize)]
struct TopologyJson<'a> {
    complete: bool,
    tasks: Vec<TaskJson<'a>>,
}

#[derive(Serialize)]
struct TaskJson<'a> {
    #[serde(serialize_with = "serialize_matrices")]
    matrices: &'a Task,
    name: &'a TaskId,
    state: State,
}

impl<'a> From<&'a Task> for TaskJson<'a> {
    fn from(task: &'a Task) -> Self {
        Self { matrices: task, name: &task.id, state: task.state }
    }
}

#[derive(Serialize)]
struct MatrixJson<'a> {
    devices: Vec<String>,
    #[serde(serialize_with = "serialize_rows")]
    links: &'a [Device],
    simulated: bool,
}

fn serialize_matrices<S: Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(task.inventory.accelerators_by_type().map(|devices| MatrixJson {
        devices: devices.iter().map(Device::short_name).collect(),
        links: devices,
        simulated: devices.iter().any(|device| device.simulated),
    }))
}

fn serialize_rows<S: Serializer>(devices: &[Device], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(devices.iter().map(|device| device.get_paths_to(devices)))
}

/// The content of one table row in sparse form. Tasks with equal rows share a table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowKey<'a> {
    device_type: &'a str,
    index: u32,
    numa_node: Option<u32>,
    simulated: bool,
    /// Each known path, with its column.
    paths: Vec<(usize, &'a str)>,
}

fn collect_row_keys(task: &Task) -> Vec<RowKey<'_>> {
    let rows = task.inventory.accelerators_by_type().flat_map(|devices| {
        devices.iter().map(move |device| {
            let paths = device.get_paths_to(devices).into_iter().enumerate();
            RowKey {
                device_type: &device.device_type,
                index: device.index,
                numa_node: device.numa_node,
                simulated: device.simulated,
                paths: paths.filter_map(|(column, path)| Some((column, path?))).collect(),
            }
        })
    });
    rows.collect()
}

fn write_matrices(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    let groups =
        group_in_task_order(&listing.tasks, |task| task.is_up().then(|| collect_row_keys(task)));
    for (rows, tasks) in &groups {
        let names = fold_tasks(tasks.iter().map(|task| &task.id));
        if rows.is_empty() {
            writeln!(out, "{names}: no accelerators listed")?;
            continue;
        }
        writeln!(out, "{names}")?;
        tasks[0]
            .inventory
            .accelerators_by_type()
            .try_for_each(|devices| write_matrix(out, devices))?;
        writeln!(out)?;
        out.flush()?;
    }
    if groups.iter().any(|(rows, _)| !rows.is_empty()) {
        writeln!(out, "{LEGEND}")?;
    }
    Ok(())
}

fn write_matrix(out: &mut dyn Write, devices: &[Device]) -> io::Result<()> {
    devices.iter().try_for_each(|device| write!(out, "\t{}", device.short_name()))?;
    writeln!(out, "\tNUMA")?;
    for device in devices {
        let paths = device.get_paths_to(devices).into_iter();
        let cells = Vec::from_iter(paths.map(|path| path.unwrap_or(Link::UNKNOWN_KIND))).join("\t");
        let numa_node = device.numa_node.map_or("?".into(), |node| node.to_string());
        let suffix = if device.simulated { "  (simulated)" } else { "" };
        writeln!(out, "{}\t{cells}\t{numa_node}{suffix}", device.short_name())?;
    }
    Ok(())
}
