//! Detection of tasks that reply at another task's address.

use std::collections::HashMap;

use devd_core::{Cluster, Task};

/// Sets `answers_as` on each task that was started as another member of `cluster`. A server whose
/// own cluster spec has another size belongs to another cluster, of which `cluster` may be a
/// subset, so it is marked only if a second server reports the same name.
pub(super) fn mark_misplaced_tasks(cluster: &Cluster, tasks: &mut [Task]) {
    let get_conflicting_name = |task: &Task| {
        let started_as = task.inventory.started_as.as_ref();
        started_as.filter(|name| **name != task.id && cluster.get(name).is_some()).cloned()
    };
    if !tasks.iter().any(|task| get_conflicting_name(task).is_some()) {
        return;
    }
    let get_reported_identity =
        |task: &Task| (task.inventory.started_as.clone(), task.inventory.cluster_fingerprint);
    let mut identity_counts = HashMap::<_, usize>::new();
    for task in tasks.iter() {
        *identity_counts.entry(get_reported_identity(task)).or_default() += 1;
    }
    for task in tasks {
        let is_same_cluster = (task.inventory.cluster_fingerprint).is_none_or(|fingerprint| {
            fingerprint.task_count == Some(cluster.members().len() as u32)
        });
        task.answers_as = get_conflicting_name(task)
            .filter(|_| is_same_cluster || identity_counts[&get_reported_identity(task)] > 1);
    }
}
