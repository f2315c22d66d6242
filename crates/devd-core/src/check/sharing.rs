//! The `shared_device` rule: each task of a job must be assignable to a distinct GPU.
//!
//! Up to eight tasks may see the same eight GPUs, so the rule computes a maximum bipartite
//! matching of tasks to GPUs. It reports the tasks that a failed search for an augmenting path
//! visits.

use std::collections::HashMap;

use super::finding::{Finding, Kind};
use super::report::Report;
use crate::text::{format_count, format_list};
use crate::{Task, Text};

/// Identifies a GPU, or one partition of it, across tasks.
#[derive(PartialEq, Eq, Hash)]
struct GpuKey<'a> {
    uuid: &'a Text,
    partition: Option<String>,
}

pub(super) fn evaluate_rules(job: &[&Task], report: &mut Report) {
    let (mut gpu_indices, mut uuids) = (HashMap::new(), Vec::new());
    let mut get_gpu_index = |key| {
        *gpu_indices.entry(key).or_insert_with_key(|key: &GpuKey<'_>| {
            uuids.push(key.uuid);
            uuids.len() - 1
        })
    };
    let visible_gpus: Vec<Vec<usize>> = (job.iter())
        .map(|task| collect_gpu_keys(task).into_iter().map(&mut get_gpu_index).collect())
        .collect();

    let mut matching = Matching::new(&visible_gpus, uuids.len());
    let mut task_indices: Vec<usize> = (0..job.len())
        .filter(|&task| !visible_gpus[task].is_empty() && !matching.assign_gpu(task))
        .collect();
    if task_indices.is_empty() {
        return;
    }
    let contested_gpus: Vec<usize> =
        (0..uuids.len()).filter(|&gpu| matching.visited[gpu]).collect();
    task_indices.extend(contested_gpus.iter().filter_map(|&gpu| matching.owners[gpu]));
    task_indices.sort_unstable();
    let tasks: Vec<&Task> = task_indices.into_iter().map(|index| job[index]).collect();
    let detail = format!(
        "{} see only {} between them: {}",
        format_count(tasks.len(), "task"),
        format_count(contested_gpus.len(), "GPU"),
        format_list(contested_gpus.iter().map(|&gpu| uuids[gpu]), 2)
    );
    let remedy = "give each task its own CUDA_VISIBLE_DEVICES, or start fewer tasks on the host";
    report.findings.push(Finding::new(Kind::SharedDevice, &tasks, detail).with_remedy(remedy));
}

/// Returns the task's usable, non-simulated GPUs. Returns none if one lacks a UUID, because that
/// GPU may be exclusive to the task.
fn collect_gpu_keys(task: &Task) -> Vec<GpuKey<'_>> {
    let gpus = (task.inventory.devices.iter())
        .filter(|device| device.device_type == "GPU" && !device.simulated && device.is_usable());
    let keys = gpus.map(|gpu| {
        let partition = gpu.attributes.get("partition").map(ToString::to_string);
        Some(GpuKey { uuid: gpu.uuid.as_ref()?, partition })
    });
    keys.collect::<Option<_>>().unwrap_or_default()
}

/// A matching of task indices to GPU indices.
struct Matching<'a> {
    /// For each task, the GPUs that it can use.
    visible_gpus: &'a [Vec<usize>],
    /// For each GPU, the task that it is assigned to.
    owners: Vec<Option<usize>>,
    /// For each GPU, whether a failed search visited it. No later search can succeed through it.
    visited: Vec<bool>,
}

/// One edge of an alternating path.
struct SearchStep {
    gpu: usize,
    /// The task that would be assigned `gpu`.
    task: usize,
    /// The index of the step whose GPU `task` would release.
    parent: Option<usize>,
}

impl<'a> Matching<'a> {
    fn new(visible_gpus: &'a [Vec<usize>], gpu_count: usize) -> Self {
        Self { visible_gpus, owners: vec![None; gpu_count], visited: vec![false; gpu_count] }
    }

    /// Assigns a GPU to `task` by breadth-first search for an augmenting path. Returns false if
    /// there is none.
    fn assign_gpu(&mut self, mut task: usize) -> bool {
        let (mut steps, mut parent) = (Vec::<SearchStep>::new(), None);
        loop {
            for &gpu in &self.visible_gpus[task] {
                if std::mem::replace(&mut self.visited[gpu], true) {
                    continue;
                }
                steps.push(SearchStep { gpu, task, parent });
                if self.owners[gpu].is_none() {
                    steps.iter().for_each(|step| self.visited[step.gpu] = false);
                    std::iter::successors(steps.last(), |step| Some(&steps[step.parent?]))
                        .for_each(|step| self.owners[step.gpu] = Some(step.task));
                    return true;
                }
            }
            let next_index = parent.map_or(0, |index| index + 1);
            let Some(owner) = steps.get(next_index).and_then(|step| self.owners[step.gpu]) else {
                return false;
            };
            (task, parent) = (owner, Some(next_index));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Device;
    use crate::check::fixtures::{create_worker, edit_inventory};

    proptest! {
        /// Hall's theorem: an assignment exists unless some tasks outnumber the GPUs that they see.
        #[test]
        fn there_is_a_finding_exactly_if_no_assignment_exists(masks in prop::collection::vec(1..32u32, 1..7)) {
            let tasks: Vec<Task> = (0..).zip(&masks).map(|(index, mask)| {
                let mut task = create_worker(index, 0);
                let create_gpu = |index: u32| Device { index, uuid: Some(index.to_string().into()), ..Device::new("GPU") };
                edit_inventory(&mut task).devices = (0..5).filter(|gpu| mask >> gpu & 1 == 1).map(create_gpu).collect();
                task
            }).collect();
            let outnumbers_gpus = |subset: u32| {
                let members = masks.iter().enumerate().filter(|(index, _)| subset >> index & 1 == 1);
                subset.count_ones() > members.fold(0, |union, (_, mask)| union | mask).count_ones()
            };
            let mut report = Report::default();
            evaluate_rules(&Vec::from_iter(&tasks), &mut report);
            prop_assert_eq!(!report.findings.is_empty(), (0..1 << masks.len()).any(outnumbers_gpus));
            for finding in &report.findings {
                prop_assert!(outnumbers_gpus(finding.tasks.iter().map(|id| 1 << id.task()).sum()));
            }
        }
    }
}
