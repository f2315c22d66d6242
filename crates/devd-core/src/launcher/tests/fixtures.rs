//! Builds environments from text, and formats identities for comparison.

use crate::launcher::{RankHosts, RankIdentity, RankOptions, identify_rank};
use crate::{Env, InputError};

/// Parses `NAME=VALUE` pairs that are separated by spaces. A later pair replaces an earlier one.
pub(super) fn parse_env(variables: &str) -> Env {
    let pairs = variables.split(' ').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap()).collect()
}

/// The variables of task `rank` of a step with two tasks on each of `n1` and `n2`.
pub(super) fn build_step(rank: u32, node_name: &str, local_rank: u32) -> String {
    format!(
        "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_JOB_NODELIST=n[1-2] SLURM_STEP_NODELIST=n[1-2] \
         SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_STEP_NUM_TASKS=4 SLURM_PROCID={rank} \
         SLURMD_NODENAME={node_name} SLURM_LOCALID={local_rank}"
    )
}

pub(super) fn identify(variables: &str, options: RankOptions) -> Result<RankIdentity, InputError> {
    identify_rank(&parse_env(variables), &options)
}

/// Formats the result as `RANK/SIZE ROLE COORDINATOR PORT_USE [host=] [hosts=] [entry=]`, or as the
/// kind of the error.
pub(super) fn summarize(variables: &str, options: RankOptions) -> String {
    let identity = match identify(variables, options) {
        Ok(identity) => identity,
        Err(error) => return error.kind().into(),
    };
    let RankIdentity { rank, size, coordinator, .. } = &identity;
    let role = if identity.is_coordinator { "listens" } else { "dials" };
    let hosts = match &identity.hosts {
        RankHosts::Unknown => None,
        RankHosts::ByRank(hosts) => Some(hosts.join(",")),
        RankHosts::Counts(counts) => {
            let counts = counts.iter().map(|count| format!("{}*{}", count.host, count.rank_count));
            Some(counts.collect::<Vec<_>>().join(","))
        }
    };
    let fields = [
        Some(format!("{rank}/{size} {role} {} {:?}", coordinator.address, coordinator.port_use)),
        identity.host.map(|host| format!("host={host}")),
        hosts.map(|hosts| format!("hosts={hosts}")),
        identity.entry.map(|entry| format!("entry={entry}")),
    ];
    fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub(super) fn assert_cases(options: RankOptions, cases: &[(&str, &str)]) {
    for (variables, expected) in cases {
        assert_eq!(summarize(variables, options), *expected, "{variables}");
    }
}
