//! Cluster specs of the form `JOB=HOSTS`, such as `worker=gpu[01-16]:2222`.

use std::collections::BTreeMap;

use super::host_entry::HostEntry;
use super::members::{Cluster, Member};
use super::spec::ClusterSpec;
use crate::name::check_job;
use crate::text::quote_input;
use crate::{InputError, TaskId, bail_input};

/// Parses pairs of a job name and a host list. Each host is one task, including a repeated host,
/// and a repeated job continues its task indexes.
pub fn from_host_lists<'a>(
    lists: impl IntoIterator<Item = (&'a str, &'a str)>,
    default_port: u16,
) -> Result<ClusterSpec, InputError> {
    let mut members = Vec::new();
    let mut task_counts = BTreeMap::new();
    for (job, list) in lists {
        let job = check_job(job.trim())?;
        let task_count = task_counts.entry(job.clone()).or_insert(0);
        let previous_count = *task_count;
        for entry in HostEntry::parse_list(list) {
            for address in entry.expand_addresses(default_port, members.len())? {
                members.push(Member { id: TaskId::new(&job, *task_count)?, address });
                *task_count += 1;
            }
        }
        if *task_count == previous_count {
            bail_input!(
                "invalid_hostlist",
                "job {} has no hosts; expected JOB=HOST[,HOST…]",
                quote_input(&job)
            );
        }
    }
    Ok(Cluster::new(members)?.into())
}
