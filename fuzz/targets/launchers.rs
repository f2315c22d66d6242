//! No launcher variables or flags cause a panic, and every identity is consistent.
#![no_main]

use devd_core::launcher::{RankHosts, RankOptions, identify_rank};
use devd_core::{Env, cluster};

const NAMES: &str = "\
    TORCHELASTIC_RUN_ID RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT \
    PET_NODE_RANK PET_NNODES PET_MASTER_ADDR OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE \
    OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE PMI_RANK PMI_SIZE MPI_LOCALRANKID \
    JAX_PROCESS_ID JAX_NUM_PROCESSES JAX_COORDINATOR_ADDRESS SKYPILOT_NODE_RANK SKYPILOT_NUM_NODES \
    SKYPILOT_NODE_IPS SLURM_JOB_NODELIST SLURM_STEP_NODELIST SLURM_STEP_TASKS_PER_NODE SLURM_PROCID \
    SLURM_LOCALID SLURMD_NODENAME LWS_WORKER_INDEX LWS_GROUP_SIZE LWS_LEADER_ADDRESS VC_TASK_INDEX \
    VC_A_HOSTS VC_B_HOSTS AWS_BATCH_JOB_NODE_INDEX AWS_BATCH_JOB_NUM_NODES JOB_COMPLETION_INDEX \
    node_file coordinator host_name task";

// The first byte of each line selects a name, and the rest is its value.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let names: Vec<&str> = NAMES.split(' ').collect();
    let pairs = text.lines().filter_map(|line| line.split_at_checked(1));
    let env: Env = pairs.map(|(key, value)| (names[usize::from(key.as_bytes()[0]) % names.len()], value)).collect();
    let spec = env.get("node_file").and_then(|text| cluster::from_hostfile(text, 2222).ok());
    let members = spec.iter().flat_map(|spec| spec.cluster.members());
    let local_tasks: Vec<_> = members.take(text.len() % 3).map(|member| member.id.clone()).collect();
    let options = RankOptions {
        cluster_spec: spec.as_ref(),
        local_tasks: &local_tasks,
        host_name: env.get("host_name").unwrap_or_default(),
        coordinator: env.get("coordinator"),
        task: env.get("task").and_then(|task| task.parse().ok()),
        ..RankOptions::default()
    };
    let Ok(identity) = identify_rank(&env, &options) else { return };
    assert_eq!(identity.get_task_id(identity.rank).as_ref(), Some(&identity.task_id));
    match identity.hosts {
        RankHosts::Unknown => {}
        RankHosts::ByRank(hosts) => assert_eq!(hosts.len(), identity.size as usize),
        RankHosts::Counts(counts) => assert_eq!(counts.iter().map(|count| count.rank_count).sum::<u32>(), identity.size),
    }
});
