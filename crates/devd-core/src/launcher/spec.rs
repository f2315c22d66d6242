//! Identifies a rank in a cluster spec, which has an entry for each rank or for each host.

use std::collections::HashSet;

use super::detect::Launcher;
use super::identity::{PortUse, RankHosts, RankIdentity};
use super::launch::{Launch, LauncherPort};
use super::options::RankOptions;
use super::slurm::get_enclosing_job_id;
use crate::cluster::format_tasks;
use crate::text::quote_input;
use crate::{ClusterSpec, Env, InputError, Member, TaskId, Text, bail_input};

/// The own task is given by `--job` and `--task`, the spec, the launcher or the host, in that order.
pub(super) fn identify_in_spec(
    spec: &ClusterSpec,
    launcher: Option<Launcher>,
    env: &Env,
    options: &RankOptions,
) -> Result<RankIdentity, InputError> {
    check_spec(spec)?;
    let members = spec.cluster.members();
    let own_task = spec.own.as_ref().filter(|own| matches_flags(own, options));
    let launcher = launcher.filter(|_| spec.own.is_none() && options.task.is_none());
    let launch = launcher.map(|launcher| launcher.read(env, options)).transpose()?;
    // A step for each node numbers every process 0, and the host identifies it instead.
    let is_slurm = launcher == Some(Launcher::SlurmStep);
    let launch = launch.filter(|launch| {
        !is_slurm || launch.size.is_some_and(|size| size as usize >= members.len())
    });
    let local_members: Vec<&Member> = (options.local_tasks.iter())
        .filter(|id| matches_flags(id, options))
        .filter_map(|id| spec.cluster.get(id))
        .collect();

    let Some(launch) = launch else {
        let own_id =
            own_task.map_or_else(|| find_own_task(members, &local_members, options), Ok)?;
        return identify_member(spec, own_id, get_enclosing_job_id(env), options);
    };
    if is_node_file(members) && needs_hosts(&launch, members, options) {
        return identify_in_node_file(members, launch, &local_members, options);
    }
    // Slurm's rank order depends on the distribution, so its tasks take this host's entries.
    let owns_local_members = is_slurm && launch.local_size == Some(local_members.len() as u32);
    let own_member = match launch.local_rank.filter(|_| owns_local_members) {
        Some(local_rank) => local_members[local_rank as usize],
        None => get_ranked_member(members, &launch)?,
    };
    identify_member(spec, &own_member.id, &launch.job_key, options)
}

fn check_spec(spec: &ClusterSpec) -> Result<(), InputError> {
    if spec.dynamic {
        bail_input!(
            "wrong_shape",
            "--join needs a fixed list of ranks, and dns: changes as they start; give a host list"
        );
    }
    if spec.partial {
        bail_input!(
            "wrong_shape",
            "--join needs the whole cluster, but a sparseCluster gives no rank more than a part of it"
        );
    }
    if spec.cluster.members().is_empty() {
        bail_input!("no_tasks", "the cluster has no tasks to check");
    }
    if let Some(address) = spec.cluster.find_duplicate_address() {
        bail_input!(
            "duplicate_address",
            "{address} is the address of more than one task, and only one can listen on it; give each task its own port"
        );
    }
    Ok(())
}

fn matches_flags(id: &TaskId, options: &RankOptions) -> bool {
    options.job.is_none_or(|job| job == id.job()) && options.task.is_none_or(|n| n == id.task())
}

/// Whether `members` is one job with consecutive indexes and distinct hosts.
fn is_node_file(members: &[Member]) -> bool {
    let mut hosts = HashSet::with_capacity(members.len());
    members.iter().zip(0..).all(|(Member { id, address }, index)| {
        id.job() == members[0].id.job() && id.task() == index && hosts.insert(address.host())
    })
}

/// Whether a node file must be read as a list of hosts, since rank N may not be on its host N.
fn needs_hosts(launch: &Launch, members: &[Member], options: &RankOptions) -> bool {
    launch.size.is_some_and(|size| size as usize > members.len()) || options.local_tasks.len() == 1
}

fn get_ranked_member<'a>(members: &'a [Member], launch: &Launch) -> Result<&'a Member, InputError> {
    match members.get(launch.rank as usize) {
        Some(member) => Ok(member),
        None => bail_input!(
            "invalid_rank",
            "{} is '{}', but the cluster has {} tasks; it needs an entry for each rank",
            launch.rank_variable,
            launch.rank,
            members.len()
        ),
    }
}

/// Finds the only member that matches `--task`, or else the only one on this machine.
fn find_own_task<'a>(
    members: &'a [Member],
    local_members: &[&'a Member],
    options: &RankOptions,
) -> Result<&'a TaskId, InputError> {
    let candidates: Vec<_> = members.iter().filter(|m| matches_flags(&m.id, options)).collect();
    match (&candidates[..], local_members) {
        ([], _) => bail_input!(
            "task_not_in_cluster",
            "the cluster ({}) has no task {}",
            format_tasks(members),
            TaskId::new(options.job.unwrap_or("any"), options.task.unwrap_or(0))?.short_name()
        ),
        ([member], _) if options.task.is_some() => Ok(&member.id),
        (_, [member]) => Ok(&member.id),
        (_, []) => bail_input!(
            "task_not_in_cluster",
            "no entry of the cluster ({}) is this machine, {}; give --job and --task",
            format_tasks(members),
            quote_input(options.host_name)
        ),
        _ => bail_input!(
            "task_not_in_cluster",
            "several entries are this machine ({}); give --job and --task",
            format_tasks(local_members.iter().copied())
        ),
    }
}

/// Rank N is member N, and `own_id` is this one.
fn identify_member(
    spec: &ClusterSpec,
    own_id: &TaskId,
    job_key: &str,
    options: &RankOptions,
) -> Result<RankIdentity, InputError> {
    let members = spec.cluster.members();
    let Some(rank) = members.iter().position(|member| member.id == *own_id) else {
        bail_input!(
            "task_not_in_cluster",
            "this task is {}, which has no address in the cluster ({})",
            own_id.short_name(),
            format_tasks(members)
        );
    };
    let is_checked = |m: &&Member| options.filters.is_none_or(|f| f.matches_task(&m.id));
    let Some(first) = members.iter().find(is_checked) else {
        bail_input!("no_tasks", "the cluster has no tasks to check");
    };
    let own_address = &members[rank].address;
    let launch = Launch {
        job_key: job_key.into(),
        rank: rank as u32,
        size: Some(members.len() as u32),
        host: Some(own_address.host().into()),
        hosts: RankHosts::ByRank(list_hosts(members)),
        is_coordinator: Some(first.id == *own_id),
        ..Launch::default()
    };
    Ok(RankIdentity {
        task_id: own_id.clone(),
        entry: Some(own_address.clone()),
        cluster: Some(spec.cluster.clone()),
        ..build_identity(launch, first, PortUse::Job, options)?
    })
}

/// The launcher numbers the ranks, and local rank 0 on the first host is the coordinator.
fn identify_in_node_file(
    members: &[Member],
    launch: Launch,
    local_members: &[&Member],
    options: &RankOptions,
) -> Result<RankIdentity, InputError> {
    let host_count = members.len() as u32;
    // A launcher may fill a host's slots before it uses the next host.
    let size = launch.size.unwrap_or(host_count);
    let has_own_entry = size == host_count && launch.local_size.is_none_or(|count| count == 1);
    if has_own_entry || launch.local_rank.is_none() {
        get_ranked_member(members, &launch)?;
    }
    let own_member = match local_members {
        [member] => Some(*member),
        _ => None,
    };
    let is_coordinator = own_member.map(|member| {
        member.id == members[0].id
            && launch.local_rank.map_or(has_own_entry || launch.rank == 0, |rank| rank == 0)
    });
    let local_size = if has_own_entry { Some(1) } else { launch.local_size };
    let launch = Launch { size: Some(size), local_size, is_coordinator, ..launch };
    let launch = Launch {
        host: own_member.map(|member| member.address.host().into()),
        hosts: launch.spread_over(&list_hosts(members)),
        ..launch
    };
    let port_use = if has_own_entry { PortUse::Job } else { PortUse::CheckOnly };
    Ok(RankIdentity {
        entry: own_member.filter(|_| has_own_entry).map(|member| member.address.clone()),
        ..build_identity(launch, &members[0], port_use, options)?
    })
}

/// Completes `launch` with the address of `first`, unless `--coordinator` replaces it.
fn build_identity(
    launch: Launch,
    first: &Member,
    port_use: PortUse,
    options: &RankOptions,
) -> Result<RankIdentity, InputError> {
    let launch = Launch {
        launcher: "cluster spec",
        coordinator_host: Some(first.address.host().into()),
        port: Some(LauncherPort { number: first.address.port(), port_use }),
        ..launch
    };
    // `--port` is already applied to the spec.
    launch.into_identity(&RankOptions { port: None, job: Some(first.id.job()), ..*options })
}

fn list_hosts(members: &[Member]) -> Vec<Text> {
    members.iter().map(|member| member.address.host().into()).collect()
}
