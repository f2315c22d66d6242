//! Conversion between a cluster and TensorFlow's `ClusterDef`.

use std::collections::HashSet;

use devd_core::name::check_job;
use devd_core::{Cluster, InputError, Member, TaskId, bail_input};

use crate::tensorflow::{ClusterDef, JobDef};

/// Converts `cluster` to a `ClusterDef`.
pub fn to_cluster_def(cluster: &Cluster) -> ClusterDef {
    let to_job_def = |members: &[Member]| JobDef {
        name: members[0].id.job().into(),
        tasks: members
            .iter()
            .map(|member| (member.id.task() as i32, member.address.to_string()))
            .collect(),
    };
    ClusterDef {
        job: cluster.members().chunk_by(|a, b| a.id.job() == b.id.job()).map(to_job_def).collect(),
    }
}

/// Validates a client's `ClusterDef`. Returns `None` if it is absent or has no jobs.
pub fn from_cluster_def(definition: Option<&ClusterDef>) -> Result<Option<Cluster>, InputError> {
    let Some(jobs) = definition.map(|definition| &definition.job).filter(|jobs| !jobs.is_empty())
    else {
        return Ok(None);
    };
    let mut job_names = HashSet::new();
    let mut members = Vec::new();
    for job in jobs {
        if !job_names.insert(check_job(&job.name)?) {
            bail_input!("duplicate_key", "the ClusterDef has job '{}' twice", job.name);
        }
        for (&task, address) in &job.tasks {
            let Ok(task) = u32::try_from(task) else {
                bail_input!(
                    "invalid_task_index",
                    "job '{}' has the negative task index {task}",
                    job.name
                );
            };
            let id = TaskId::new(&job.name, task)?;
            let address = address.parse().map_err(|error: InputError| error.with_context(&id))?;
            members.push(Member { id, address });
        }
    }
    if members.is_empty() {
        bail_input!("no_tasks", "the ClusterDef has no tasks");
    }
    Cluster::new(members).map(Some)
}
