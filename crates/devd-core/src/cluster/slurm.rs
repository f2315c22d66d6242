//! The cluster spec of a Slurm step or allocation, read from environment variables alone.

use std::collections::{BTreeMap, HashSet};

use super::env::Env;
use super::members::{Cluster, Member};
use super::spec::ClusterSpec;
use crate::hostlist::{self, parse_digits};
use crate::text::quote_input;
use crate::{Address, InputError, TaskId, bail_input};

/// The names of the variables that describe a step or an allocation.
struct LayoutVariables {
    node_list: &'static str,
    tasks_per_node: &'static str,
    task_count: &'static str,
}

const STEP: LayoutVariables = LayoutVariables {
    node_list: "SLURM_STEP_NODELIST",
    tasks_per_node: "SLURM_STEP_TASKS_PER_NODE",
    task_count: "SLURM_STEP_NUM_TASKS",
};
const ALLOCATION: LayoutVariables = LayoutVariables {
    node_list: "SLURM_JOB_NODELIST",
    tasks_per_node: "SLURM_TASKS_PER_NODE",
    task_count: "SLURM_NTASKS",
};
const RANK_VARIABLE: &str = "SLURM_PROCID";

/// The hosts of a step or an allocation, and the number of tasks on each.
pub(crate) struct SlurmLayout {
    /// Distinct, and not empty.
    pub hosts: Vec<String>,
    pub task_counts: Vec<u32>,
    /// The sum of `task_counts`.
    pub rank_count: u32,
}

/// The position of one task in a [`SlurmLayout`].
pub(crate) struct TaskSlot {
    pub node_index: usize,
    pub local_rank: u32,
}

pub(super) fn has_slurm_nodes(env: &Env) -> bool {
    [STEP, ALLOCATION].iter().any(|variables| env.get_non_empty(variables.node_list).is_some())
}

/// Reads Slurm's variables. Tasks fill each host in turn, on ports from `base_port` up, whatever
/// the distribution of the ranks. The jobs of `job_sizes` take consecutive tasks in name order; if
/// it is empty, every task is a `worker`.
pub fn from_slurm(
    env: &Env,
    job_sizes: &[(String, u32)],
    base_port: u16,
) -> Result<ClusterSpec, InputError> {
    let layout = SlurmLayout::read(env)?;
    // Every process of a step has a rank. The shell that `salloc` starts has none.
    let rank_value = match env.get_non_empty(STEP.node_list) {
        Some(_) => Some(env.get_required(RANK_VARIABLE)?),
        None => env.get_non_empty(RANK_VARIABLE),
    };
    let job_sizes = resolve_job_sizes(job_sizes, layout.rank_count.into())?;
    let addresses = layout.assign_addresses(base_port)?;
    let own_slot = rank_value.map(|value| layout.find_own_slot(env, value)).transpose()?;

    let ids = job_sizes
        .into_iter()
        .flat_map(|(job, size)| (0..size).map(move |task_index| TaskId::new(job, task_index)));
    let members: Vec<Member> = ids
        .zip(addresses)
        .map(|(id, address)| Ok(Member { id: id?, address }))
        .collect::<Result<_, InputError>>()?;
    let own = own_slot.map(|TaskSlot { node_index, local_rank }| {
        let first_index: u32 = layout.task_counts[..node_index].iter().sum();
        members[(first_index + local_rank) as usize].id.clone()
    });
    Ok(ClusterSpec { own, ..Cluster::new(members)?.into() })
}

impl SlurmLayout {
    /// Reads the step's variables, or else the allocation's.
    pub(crate) fn read(env: &Env) -> Result<Self, InputError> {
        let LayoutVariables { node_list, tasks_per_node, task_count } =
            if env.get_non_empty(STEP.node_list).is_some() { STEP } else { ALLOCATION };
        let node_list_value = env.get_required(node_list)?;
        let tasks_per_node_value = env.get_required(tasks_per_node)?;
        let hosts = hostlist::expand_hosts(node_list_value)
            .map_err(|error| error.with_context(node_list))?;
        let mut seen_hosts = HashSet::with_capacity(hosts.len());
        if let Some(host) = hosts.iter().find(|host| !seen_hosts.insert(*host)) {
            bail_input!("duplicate_host", "{node_list} contains {} twice", quote_input(host));
        }
        let task_counts = parse_tasks_per_node(tasks_per_node_value, hosts.len())
            .map_err(|error| error.with_context(tasks_per_node))?;
        let rank_count: u64 = task_counts.iter().copied().map(u64::from).sum();
        if let Some(value) = env.get_non_empty(task_count)
            && value.parse() != Ok(rank_count)
        {
            bail_input!(
                "count_mismatch",
                "{task_count} is {}, but {tasks_per_node} adds up to {rank_count}",
                quote_input(value)
            );
        }
        hostlist::check_host_count(rank_count)?;
        Ok(Self { hosts, task_counts, rank_count: rank_count as u32 })
    }

    /// Locates this process, whose `SLURM_PROCID` is `rank_value`. `SLURMD_NODENAME` and
    /// `SLURM_LOCALID` hold in every distribution; without them, only `block` can be derived.
    pub(crate) fn find_own_slot(
        &self,
        env: &Env,
        rank_value: &str,
    ) -> Result<TaskSlot, InputError> {
        let block_slot = parse_digits(rank_value).and_then(|rank| self.list_slots().nth(rank));
        let Some(block_slot) = block_slot else {
            bail_input!(
                "invalid_rank",
                "{RANK_VARIABLE} is {}, not a rank from 0 to {}",
                quote_input(rank_value),
                self.rank_count - 1
            );
        };
        if let Some(node_name) = env.get_non_empty("SLURMD_NODENAME")
            && let Some(local_id) = env.get_non_empty("SLURM_LOCALID")
        {
            let node_index = self.hosts.iter().position(|host| host == node_name);
            let slot = node_index.zip(parse_digits(local_id));
            return match slot.filter(|&(index, rank)| rank < self.task_counts[index]) {
                Some((node_index, local_rank)) => Ok(TaskSlot { node_index, local_rank }),
                None => bail_input!(
                    "rank_node_mismatch",
                    "SLURMD_NODENAME is {} and SLURM_LOCALID is {}, but Slurm's node list and task counts have no such task",
                    quote_input(node_name),
                    quote_input(local_id)
                ),
            };
        }
        if let Some(node_id) = env.get_non_empty("SLURM_NODEID")
            && node_id.parse() != Ok(block_slot.node_index)
        {
            bail_input!(
                "rank_node_mismatch",
                "block distribution puts rank {rank_value} on node {} ({}), but SLURM_NODEID is {}; pass SLURMD_NODENAME and SLURM_LOCALID to this process",
                block_slot.node_index,
                self.hosts[block_slot.node_index],
                quote_input(node_id)
            );
        }
        Ok(block_slot)
    }

    /// Every slot, in block order.
    fn list_slots(&self) -> impl Iterator<Item = TaskSlot> {
        self.task_counts.iter().enumerate().flat_map(|(node_index, &task_count)| {
            (0..task_count).map(move |local_rank| TaskSlot { node_index, local_rank })
        })
    }

    /// The address of each slot, in block order.
    fn assign_addresses(&self, base_port: u16) -> Result<Vec<Address>, InputError> {
        let assign_address = |TaskSlot { node_index, local_rank }| {
            Address::parse_with_default_port(&self.hosts[node_index], Some(base_port))?
                .with_port_offset(local_rank as i32)
        };
        self.list_slots().map(assign_address).collect()
    }
}

/// Expands `2(x3),1` into one positive task count for each of `host_count` hosts.
fn parse_tasks_per_node(value: &str, host_count: usize) -> Result<Vec<u32>, InputError> {
    let parse_positive = |digits| parse_digits(digits).filter(|&number: &u32| number > 0);
    let groups = value.split(',').map(|item| {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (task_count, node_count) = repeated.unwrap_or((item, "1"));
        Some(std::iter::repeat_n(parse_positive(task_count)?, parse_positive(node_count)? as usize))
    });
    let Some(groups) = groups.collect::<Option<Vec<_>>>() else {
        bail_input!(
            "invalid_tasks_per_node",
            "{} is not a list of N or N(xM), such as 2(x3),1",
            quote_input(value)
        );
    };
    let node_count: usize = groups.iter().map(ExactSizeIterator::len).sum();
    if node_count != host_count {
        bail_input!(
            "count_mismatch",
            "{} covers {node_count} nodes, but the host list has {host_count}",
            quote_input(value)
        );
    }
    Ok(groups.into_iter().flatten().collect())
}

/// Sorts `job_sizes` by name and verifies that they add up to `rank_count`.
fn resolve_job_sizes(
    job_sizes: &[(String, u32)],
    rank_count: u64,
) -> Result<BTreeMap<&str, u32>, InputError> {
    if job_sizes.is_empty() {
        return Ok([("worker", u32::try_from(rank_count).unwrap_or(u32::MAX))].into());
    }
    let sorted: BTreeMap<&str, u32> =
        job_sizes.iter().map(|(job, size)| (job.as_str(), *size)).collect();
    if sorted.len() != job_sizes.len() {
        bail_input!("duplicate_key", "--jobs names a job twice");
    }
    let total: u64 = sorted.values().copied().map(u64::from).sum();
    if total != rank_count {
        bail_input!(
            "count_mismatch",
            "--jobs adds up to {total} tasks, but Slurm has {rank_count}"
        );
    }
    Ok(sorted)
}
