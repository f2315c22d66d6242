//! Each launcher on its own.

use proptest::prelude::*;

use super::fixtures::{assert_cases, build_step, identify, summarize};
use crate::launcher::RankOptions;

#[test]
fn torch_variables_name_the_port_that_the_job_binds() {
    assert_cases(
        RankOptions::default(),
        &[
            ("MASTER_ADDR=a MASTER_PORT=1234 RANK=0 WORLD_SIZE=2", "0/2 listens a:1234 Job"),
            ("MASTER_ADDR=fd00::1 RANK=1 WORLD_SIZE=2", "1/2 dials [fd00::1]:29500 Job"),
            ("MASTER_ADDR=localhost RANK=1 WORLD_SIZE=2", "1/2 dials localhost:29500 Job"),
            ("RANK=0 WORLD_SIZE=1", "0/1 listens localhost:2222 CheckOnly"),
            ("RANK=0 WORLD_SIZE=2", "missing_variable"),
            ("MASTER_ADDR=a RANK=0", "missing_variable"),
            ("MASTER_ADDR=a RANK=2 WORLD_SIZE=2", "invalid_rank"),
            ("MASTER_ADDR=a RANK=-1 WORLD_SIZE=2", "invalid_rank"),
            ("MASTER_ADDR=a RANK=0 WORLD_SIZE=0", "invalid_size"),
            ("MASTER_ADDR=a RANK=0 WORLD_SIZE=65537", "invalid_size"),
            ("MASTER_ADDR=a:80 RANK=0 WORLD_SIZE=2", "invalid_address"),
            ("MASTER_ADDR=a MASTER_PORT=0 RANK=0 WORLD_SIZE=2", "invalid_address"),
            (
                "TORCHELASTIC_RUN_ID=none MASTER_ADDR=a MASTER_PORT=29400 RANK=3 WORLD_SIZE=4",
                "3/4 dials a:29400 HeldByLauncher",
            ),
        ],
    );
}

#[test]
fn kubeflow_has_one_rank_for_each_pod() {
    let pytorch_job =
        "MASTER_ADDR=job-master-0 MASTER_PORT=23456 WORLD_SIZE=16 RANK=1 PET_NODE_RANK=1";
    assert_cases(
        RankOptions::default(),
        &[
            (&format!("{pytorch_job} PET_NNODES=2"), "1/2 dials job-master-0:23456 Job"),
            (&format!("{pytorch_job} PET_NNODES=2:2"), "1/2 dials job-master-0:23456 Job"),
            (&format!("{pytorch_job} PET_NNODES=2:4"), "invalid_size"),
            (&format!("{pytorch_job} PET_NNODES=1"), "invalid_rank"),
            (
                "PET_MASTER_ADDR=job-node-0-0.job PET_MASTER_PORT=29500 PET_NNODES=3 PET_NODE_RANK=0 JOB_COMPLETION_INDEX=0",
                "0/3 listens job-node-0-0.job:29500 Job",
            ),
        ],
    );
}

#[test]
fn platforms_name_their_coordinator() {
    let batch = "AWS_BATCH_JOB_NUM_NODES=3 AWS_BATCH_JOB_MAIN_NODE_INDEX=1";
    let skypilot = "SKYPILOT_NODE_IPS=192.0.2.1\n192.0.2.2 SKYPILOT_NODE_RANK=1";
    assert_cases(
        RankOptions::default(),
        &[
            (
                "JAX_COORDINATOR_ADDRESS=a:1234 JAX_PROCESS_ID=1 JAX_NUM_PROCESSES=2",
                "1/2 dials a:1234 Job",
            ),
            (
                "LWS_LEADER_ADDRESS=s-1.s.default LWS_WORKER_INDEX=0 LWS_GROUP_SIZE=3",
                "0/3 listens s-1.s.default:2222 CheckOnly",
            ),
            (
                &format!("{skypilot} SKYPILOT_NUM_NODES=2"),
                "1/2 dials 192.0.2.1:2222 CheckOnly host=192.0.2.2 hosts=192.0.2.1,192.0.2.2",
            ),
            (&format!("{skypilot} SKYPILOT_NUM_NODES=3"), "count_mismatch"),
            (
                &format!("{batch} AWS_BATCH_JOB_NODE_INDEX=1"),
                "1/3 listens localhost:2222 CheckOnly",
            ),
            (&format!("{batch} AWS_BATCH_JOB_NODE_INDEX=0"), "missing_variable"),
            (
                &format!(
                    "{batch} AWS_BATCH_JOB_NODE_INDEX=0 AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=192.0.2.1"
                ),
                "0/3 dials 192.0.2.1:2222 CheckOnly",
            ),
            (
                "JOB_COMPLETION_INDEX=1 MASTER_ADDR=t-0.t MASTER_PORT=29500 WORLD_SIZE=4",
                "1/4 dials t-0.t:29500 Job",
            ),
            (
                r#"TF_CONFIG={"cluster":{"worker":["a:1","b:2"]},"task":{"type":"worker","index":1}}"#,
                "1/2 dials a:1 Job host=b hosts=a,b entry=b:2",
            ),
        ],
    );
}

#[test]
fn volcano_numbers_the_pods_of_all_tasks() {
    let workers = "VC_WORKER_HOSTS=j-worker-0.j,j-worker-1.j VC_TASK_INDEX=1";
    let two_tasks = format!("{workers} VC_MASTER_HOSTS=j-master-0.j");
    assert_cases(
        RankOptions { host_name: "j-worker-1", ..RankOptions::default() },
        &[
            (
                workers,
                "1/2 dials j-worker-0.j:2222 CheckOnly host=j-worker-1.j hosts=j-worker-0.j,j-worker-1.j",
            ),
            (
                &two_tasks,
                "2/3 dials j-master-0.j:2222 CheckOnly host=j-worker-1.j hosts=j-master-0.j,j-worker-0.j,j-worker-1.j",
            ),
            ("VC_WORKER_HOSTS=j-worker-0.j VC_TASK_INDEX=1", "task_not_in_cluster"),
        ],
    );
    let options = RankOptions { host_name: "other", ..RankOptions::default() };
    assert_eq!(summarize(&two_tasks, options), "task_not_in_cluster");
}

#[test]
fn slurm_coordinates_from_the_first_host_in_any_distribution() {
    let master = "MASTER_PORT=1234 WORLD_SIZE=32 MASTER_ADDR";
    assert_cases(
        RankOptions::default(),
        &[
            (&build_step(0, "n1", 0), "0/4 listens n1:2222 CheckOnly host=n1 hosts=n1*2,n2*2"),
            (&build_step(1, "n2", 0), "1/4 dials n1:2222 CheckOnly host=n2 hosts=n1*2,n2*2"),
            (&build_step(0, "n2", 0), "0/4 dials n1:2222 CheckOnly host=n2 hosts=n1*2,n2*2"),
            (&build_step(2, "n1", 0), "2/4 listens n1:2222 CheckOnly host=n1 hosts=n1*2,n2*2"),
            (
                &format!("{} {master}=n1", build_step(2, "n1", 1)),
                "2/4 dials n1:1234 Job host=n1 hosts=n1*2,n2*2",
            ),
            (
                &format!("{} {master}=localhost", build_step(2, "n1", 1)),
                "2/4 dials n1:2222 CheckOnly host=n1 hosts=n1*2,n2*2",
            ),
            (&build_step(4, "n1", 0), "invalid_rank"),
            (&build_step(0, "n3", 0), "rank_node_mismatch"),
            (&build_step(0, "n1", 2), "rank_node_mismatch"),
        ],
    );
}

#[test]
fn flags_supply_what_a_launcher_omits() {
    let open_mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2";
    let hydra = "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALRANKID=0";
    assert_cases(
        RankOptions::default(),
        &[
            (open_mpi, "missing_variable"),
            (hydra, "missing_variable"),
            (
                &format!("{open_mpi} OMPI_COMM_WORLD_LOCAL_SIZE=2"),
                "1/2 dials localhost:2222 CheckOnly",
            ),
        ],
    );
    let options = RankOptions { coordinator: Some("a"), ..RankOptions::default() };
    assert_cases(
        options,
        &[
            (open_mpi, "1/2 dials a:2222 CheckOnly"),
            (hydra, "0/2 listens a:2222 CheckOnly"),
            ("MASTER_ADDR=b RANK=1 WORLD_SIZE=2", "1/2 dials a:29500 Job"),
            ("JOB_COMPLETION_INDEX=1", "missing_variable"),
        ],
    );
    let options = RankOptions { port: Some(7), expected_task_count: Some(3), ..options };
    assert_cases(
        options,
        &[
            ("JOB_COMPLETION_INDEX=1", "1/3 dials a:7 CheckOnly"),
            ("MASTER_ADDR=b RANK=1 WORLD_SIZE=2", "1/2 dials a:7 CheckOnly"),
        ],
    );
    let options =
        RankOptions { coordinator: Some("a:8"), job: Some("ps"), task: Some(2), ..options };
    assert_eq!(summarize("", options), "2/3 dials a:8 CheckOnly");
    let identity = identify("", options).unwrap();
    assert_eq!(identity.get_task_id(2), Some(identity.task_id.clone()));
    assert_eq!((identity.task_id.job(), identity.get_task_id(3)), ("ps", None));
    assert_eq!(
        summarize("", RankOptions { coordinator: Some("a:0"), ..options }),
        "invalid_address"
    );
}

#[test]
fn the_error_without_a_launcher_lists_the_variables() {
    let message = identify("", RankOptions::default()).unwrap_err().to_string();
    for name in ["TORCHELASTIC_RUN_ID", "RANK", "SLURM_STEP_NODELIST", "TF_CONFIG", "--cluster"] {
        assert!(message.contains(name), "{message}");
    }
}

#[test]
fn the_job_id_is_shared_by_ranks_and_differs_between_jobs() {
    let torch = "MASTER_ADDR=a RANK=1 WORLD_SIZE=2";
    let torchrun = format!("{torch} TORCHELASTIC_RUN_ID=x");
    let step = build_step(0, "n1", 0);
    let open_mpi = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 MASTER_ADDR=a PMIX_NAMESPACE=x";
    let batch = "AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_NODE_INDEX=0 AWS_BATCH_JOB_ID=x#0";
    let child = "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_ID=x#1 AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=192.0.2.1";
    let cases = [
        (torch, "RANK=0 WORLD_SIZE=3 MASTER_ADDR=localhost SLURM_JOB_ID=7", "MASTER_PORT=29501"),
        (&torchrun, "RANK=0 TORCHELASTIC_RESTART_COUNT=1", "TORCHELASTIC_RUN_ID=y"),
        (&format!("{step} {torchrun}"), "SLURM_STEP_ID=1", "SLURM_JOB_ID=8"),
        (&step, &build_step(3, "n2", 1), "SLURM_STEP_ID=1"),
        (&step, &build_step(3, "n2", 1), "SLURM_JOB_ID=8"),
        (open_mpi, "OMPI_COMM_WORLD_RANK=1", "PMIX_NAMESPACE=y"),
        (batch, child, "AWS_BATCH_JOB_ID=y#0"),
    ];
    for (base, same_job, other_job) in cases {
        let get_job_id = |changes| {
            identify(&format!("{base} {changes}"), RankOptions::default()).unwrap().job_id
        };
        assert_eq!(get_job_id(""), get_job_id(same_job), "{base}");
        assert_ne!(get_job_id(""), get_job_id(other_job), "{base}");
    }
}

proptest! {
    #[test]
    fn a_step_has_one_coordinator_in_any_rank_order(ranks in Just(vec![0, 1, 2, 3]).prop_shuffle()) {
        let slots = [("n1", 0), ("n1", 1), ("n2", 0), ("n2", 1)];
        for (index, (&rank, (node_name, local_rank))) in ranks.iter().zip(slots).enumerate() {
            let identity = identify(&build_step(rank, node_name, local_rank), RankOptions::default())?;
            prop_assert_eq!((identity.rank, identity.is_coordinator), (rank, index == 0));
        }
    }
}
