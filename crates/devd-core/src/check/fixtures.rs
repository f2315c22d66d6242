//! Builders for the rules' unit tests.

use std::sync::Arc;

use super::finding::Finding;
use super::options::Check;
use super::report::Report;
use crate::{Device, Inventory, Listing, State, Task, TaskId};

/// Creates `worker/INDEX` on host `gpuINDEX`, with `gpu_count` GPUs and no CPU.
pub(super) fn create_worker(index: u32, gpu_count: u32) -> Task {
    let create_gpu = |gpu_index| Device {
        index: gpu_index,
        model: Some("H100".into()),
        memory_bytes: Some(80 << 30),
        uuid: Some(format!("GPU-{index}-{gpu_index}").into()),
        pci: Some(format!("0000:1{gpu_index}:00.0").into()),
        ..Device::new("GPU")
    };
    let inventory = Inventory {
        host: Some(format!("gpu{index}").into()),
        devices: (0..gpu_count).map(create_gpu).collect(),
        ..Inventory::default()
    };
    let address = format!("gpu{index}:2222").parse().unwrap();
    Task::up(TaskId::new("worker", index).unwrap(), Some(address), Arc::new(inventory))
}

pub(super) fn create_workers(gpu_counts: &[u32]) -> Vec<Task> {
    (0..).zip(gpu_counts).map(|(index, &gpu_count)| create_worker(index, gpu_count)).collect()
}

pub(super) fn create_listing(tasks: Vec<Task>) -> Listing {
    Listing::new(tasks).unwrap()
}

/// Numbers `tasks` from 0, as a hostfile does.
pub(super) fn renumber_tasks(tasks: Vec<Task>) -> Vec<Task> {
    let renumber = |(index, task)| Task { id: TaskId::new("worker", index).unwrap(), ..task };
    (0..).zip(tasks).map(renumber).collect()
}

pub(super) fn edit_inventory(task: &mut Task) -> &mut Inventory {
    Arc::make_mut(&mut task.inventory)
}

pub(super) fn set_down(task: &mut Task, state: State) {
    *task = Task::down(task.id.clone(), task.address.clone(), state, "no reply".into());
}

pub(super) fn evaluate(check: &Check, tasks: Vec<Task>) -> Report {
    check.evaluate_rules(&create_listing(tasks)).unwrap()
}

/// Formats each finding as `kind [task indices]: detail`.
pub(super) fn summarize_findings(findings: &[Finding]) -> Vec<String> {
    let summarize = |finding: &Finding| {
        let indices: Vec<u32> = finding.tasks.iter().map(TaskId::task).collect();
        format!("{} {indices:?}: {}", finding.kind, finding.detail)
    };
    findings.iter().map(summarize).collect()
}
