//! Slurm steps, and the allocations that enclose other launchers.

use super::identity::{HostRankCount, RankHosts};
use super::launch::{Launch, build_job_key, parse_host, read_job_port};
use crate::address::is_same_host;
use crate::cluster::SlurmLayout;
use crate::{Env, InputError, Text, bail_input, hostlist};

/// Step ids from this one up denote the batch script, the shell of `salloc` and the like.
const FIRST_RESERVED_STEP_ID: u32 = 0xffff_fff0;

/// Whether this process descends from `srun`. A batch script has `SLURM_PROCID` too.
pub(super) fn is_step(env: &Env) -> bool {
    let step_id = env.get_non_empty("SLURM_STEP_ID").and_then(|id| id.parse::<u32>().ok());
    env.get_non_empty("SLURM_STEP_NODELIST").is_some()
        && step_id.is_none_or(|id| id < FIRST_RESERVED_STEP_ID)
}

/// Returns the id of the Slurm job whose step started every rank of an inner launcher, or "". A
/// step of one task is typically an interactive shell, whose peers may be in other jobs.
pub(super) fn get_enclosing_job_id(env: &Env) -> &str {
    let has_peers = env.get_non_empty("SLURM_STEP_NUM_TASKS").is_some_and(|count| count != "1");
    env.get_non_empty("SLURM_JOB_ID").filter(|_| is_step(env) && has_peers).unwrap_or_default()
}

/// A task of `srun`, in any distribution.
pub(super) fn read_step(env: &Env) -> Result<Launch, InputError> {
    let layout = SlurmLayout::read(env)?;
    let slot = layout.find_own_slot(env, env.get_required("SLURM_PROCID")?)?;
    let hosts = layout.hosts.iter().zip(&layout.task_counts);
    let hosts = hosts.map(|(host, &rank_count)| HostRankCount { host: host.into(), rank_count });
    let first_host = parse_host("SLURM_STEP_NODELIST", &layout.hosts[0])?;
    let is_master = env.get_non_empty("MASTER_ADDR").is_some_and(|a| is_same_host(a, &first_host));
    Ok(Launch {
        job_key: build_job_key(env, &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
        size: Some(layout.rank_count),
        local_rank: Some(slot.local_rank),
        local_size: Some(layout.task_counts[slot.node_index]),
        host: Some(layout.hosts[slot.node_index].as_str().into()),
        hosts: RankHosts::Counts(hosts.collect()),
        coordinator_host: Some(first_host),
        port: if is_master { read_job_port(env, "MASTER_PORT")? } else { None },
        is_coordinator: Some(slot.node_index == 0 && slot.local_rank == 0),
        ..Launch::read("Slurm", env, "SLURM_PROCID", None)?
    })
}

/// Names the hosts of `launch` after those of the enclosing step, if each task of that step is one
/// rank or one torchrun agent.
pub(super) fn add_step_hosts(launch: Launch, env: &Env) -> Launch {
    let step = is_step(env).then(|| read_step(env).ok()).flatten();
    let Some(Launch { size: Some(task_count), host, hosts: RankHosts::Counts(mut counts), .. }) =
        step
    else {
        return launch;
    };
    let is_complete =
        |factor: &u32| launch.size.is_some() && task_count.checked_mul(*factor) == launch.size;
    let Some(factor) = [1, launch.local_size.unwrap_or(1).max(1)].into_iter().find(is_complete)
    else {
        return Launch { host, ..launch };
    };
    counts.iter_mut().for_each(|count| count.rank_count *= factor);
    Launch { host, hosts: RankHosts::Counts(counts), ..launch }
}

/// A batch script or the shell of `salloc`, which runs devd once. That covers the job only if the
/// script runs on its only node.
pub(super) fn read_allocation(env: &Env) -> Result<Launch, InputError> {
    match &expand_allocation(env)?[..] {
        [host] if env.get_non_empty("SLURMD_NODENAME") == Some(host) => Ok(Launch {
            launcher: "Slurm",
            job_key: build_job_key(env, &["SLURM_JOB_ID"]),
            size: Some(1),
            host: Some(host.clone()),
            ..Launch::default()
        }),
        _ => bail_input!(
            "missing_variable",
            "--join runs once on each node, but this process is in a Slurm allocation and not in a step; run `srun devd check --join`"
        ),
    }
}

/// Makes local rank 0 on the first host of the enclosing allocation, if any, the coordinator of
/// `launch`. The step and task variables describe the launcher's daemons, so they are not read.
pub(super) fn locate_in_allocation(
    launch: Launch,
    env: &Env,
    host_name: &str,
) -> Result<Launch, InputError> {
    let hosts = expand_allocation(env)?;
    let Some(first_host) = hosts.first() else { return Ok(launch) };
    // A launcher may copy SLURMD_NODENAME from the batch script, so the host name has priority.
    let find_host = |name: &str| hosts.iter().find(|host| is_same_host(host, name)).cloned();
    let host = find_host(host_name).or_else(|| find_host(env.get_non_empty("SLURMD_NODENAME")?));
    let job_key = format!("{}/{}", launch.job_key, build_job_key(env, &["SLURM_JOB_ID"]));
    if launch.size.is_some() && launch.size == launch.local_size {
        return Ok(Launch { job_key, host, ..launch });
    }
    let is_coordinator =
        host.as_ref().zip(launch.local_rank).map(|(host, rank)| host == first_host && rank == 0);
    Ok(Launch {
        job_key,
        coordinator_host: Some(first_host.clone()),
        is_coordinator,
        host,
        hosts: launch.spread_over(&hosts),
        ..launch
    })
}

fn expand_allocation(env: &Env) -> Result<Vec<Text>, InputError> {
    const NODE_LIST: &str = "SLURM_JOB_NODELIST";
    let Some(value) = env.get_non_empty(NODE_LIST) else { return Ok(Vec::new()) };
    let hosts = hostlist::expand_hosts(value).map_err(|error| error.with_context(NODE_LIST))?;
    hosts.iter().map(|host| parse_host(NODE_LIST, host)).collect()
}
