//! Platforms that start one process on each node or pod.

use super::identity::{PortUse, RankHosts};
use super::launch::{
    Launch, LauncherPort, build_job_key, parse_address, parse_host, read_host, read_job_port,
    read_number,
};
use super::slurm::get_enclosing_job_id;
use crate::address::is_same_host;
use crate::text::quote_input;
use crate::{Env, InputError, Text, bail_input, hostlist};

pub(super) fn read_jax(env: &Env) -> Result<Launch, InputError> {
    const ADDRESS: &str = "JAX_COORDINATOR_ADDRESS";
    let address = env.get_non_empty(ADDRESS).map(|value| parse_address(value, 0));
    let address = address.transpose().map_err(|error| error.with_context(ADDRESS))?;
    let port = match address.as_ref().map(|address| address.port()) {
        None | Some(0) => read_job_port(env, "JAX_COORDINATOR_PORT")?,
        Some(number) => Some(LauncherPort { number, port_use: PortUse::Job }),
    };
    Ok(Launch {
        job_key: get_enclosing_job_id(env).into(),
        coordinator_host: address.map(|address| address.host().into()),
        port,
        ..Launch::read("JAX", env, "JAX_PROCESS_ID", Some("JAX_NUM_PROCESSES"))?
    })
}

pub(super) fn read_leader_worker_set(env: &Env) -> Result<Launch, InputError> {
    let launch = Launch {
        job_key: build_job_key(env, &["LWS_LEADER_ADDRESS"]),
        coordinator_host: read_host(env, "LWS_LEADER_ADDRESS")?,
        ..Launch::read("LeaderWorkerSet", env, "LWS_WORKER_INDEX", Some("LWS_GROUP_SIZE"))?
    };
    Ok(launch.with_one_rank_per_node())
}

pub(super) fn read_skypilot(env: &Env) -> Result<Launch, InputError> {
    const NODE_IPS: &str = "SKYPILOT_NODE_IPS";
    let launch = Launch::read("SkyPilot", env, "SKYPILOT_NODE_RANK", Some("SKYPILOT_NUM_NODES"))?;
    let hosts = env.get_required(NODE_IPS)?.split_whitespace().map(|ip| parse_host(NODE_IPS, ip));
    let hosts: Vec<Text> = hosts.collect::<Result<_, _>>()?;
    if launch.size.map(|size| size as usize) != Some(hosts.len()) {
        bail_input!(
            "count_mismatch",
            "{NODE_IPS} has {} addresses, which differs from SKYPILOT_NUM_NODES",
            hosts.len()
        );
    }
    Ok(with_hosts(Launch { job_key: build_job_key(env, &["SKYPILOT_TASK_ID"]), ..launch }, hosts))
}

/// Volcano's `env` and `svc` plugins. Ranks follow the job's tasks in name order.
pub(super) fn read_volcano(env: &Env, host_name: &str) -> Result<Launch, InputError> {
    let launch = Launch::read("Volcano", env, "VC_TASK_INDEX", None)?;
    let mut hosts = Vec::new();
    let mut task_count = 0;
    for name in env.names().filter(|name| name.strip_circumfix("VC_", "_HOSTS").is_some()) {
        let Some(value) = env.get_non_empty(name) else { continue };
        task_count += 1;
        for host in value.split(',') {
            hosts.push(parse_host(name, host)?);
        }
    }
    hostlist::check_host_count(hosts.len() as u64)?;
    // VC_TASK_INDEX counts within one task, and only the pod's host name tells which.
    let rank = match task_count {
        0 => return Ok(launch.with_one_rank_per_node()),
        1 => Some(launch.rank as usize).filter(|&rank| rank < hosts.len()),
        _ => hosts.iter().position(|host| is_same_host(host, host_name)),
    };
    let Some(rank) = rank else {
        bail_input!(
            "task_not_in_cluster",
            "no VC_<TASK>_HOSTS has an entry for this pod, {} with VC_TASK_INDEX {}",
            quote_input(host_name),
            launch.rank
        );
    };
    let (rank, size) = (rank as u32, Some(hosts.len() as u32));
    Ok(with_hosts(Launch { job_key: hosts[0].to_string(), rank, size, ..launch }, hosts))
}

pub(super) fn read_aws_batch(env: &Env) -> Result<Launch, InputError> {
    let size_variable = Some("AWS_BATCH_JOB_NUM_NODES");
    let launch = Launch::read("AWS Batch", env, "AWS_BATCH_JOB_NODE_INDEX", size_variable)?;
    let is_main = launch.rank == read_number(env, "AWS_BATCH_JOB_MAIN_NODE_INDEX")?.unwrap_or(0);
    let main_host = read_host(env, "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS")?;
    // Each node's id is `JOB#INDEX`.
    let job_id = env.get_non_empty("AWS_BATCH_JOB_ID").and_then(|id| id.split('#').next());
    let launch = Launch {
        job_key: job_id.unwrap_or_default().into(),
        coordinator_host: main_host.or_else(|| is_main.then(|| "localhost".into())),
        is_coordinator: Some(is_main),
        ..launch
    };
    Ok(launch.with_one_rank_per_node())
}

/// A Kubernetes Job with `completionMode: Indexed`, which gives neither a size nor an address.
pub(super) fn read_indexed_job(env: &Env) -> Result<Launch, InputError> {
    let size_variable = env.get_non_empty("WORLD_SIZE").map(|_| "WORLD_SIZE");
    let launch = Launch {
        coordinator_host: read_host(env, "MASTER_ADDR")?,
        port: read_job_port(env, "MASTER_PORT")?,
        ..Launch::read("Indexed Job", env, "JOB_COMPLETION_INDEX", size_variable)?
    };
    Ok(launch.with_one_rank_per_node())
}

/// Adds `hosts`, which has an entry for each rank of `launch`.
fn with_hosts(launch: Launch, hosts: Vec<Text>) -> Launch {
    Launch {
        host: hosts.get(launch.rank as usize).cloned(),
        coordinator_host: hosts.first().cloned(),
        hosts: RankHosts::ByRank(hosts),
        ..launch.with_one_rank_per_node()
    }
}
