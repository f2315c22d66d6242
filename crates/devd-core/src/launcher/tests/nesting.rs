//! Launchers inside other launchers, whose variables they inherit.

use super::fixtures::{assert_cases, build_step, parse_env, summarize};
use crate::cluster::from_env;
use crate::launcher::RankOptions;

const BATCH_SCRIPT: &str = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_TASKS_PER_NODE=2(x2) SLURM_PROCID=0 SLURM_LOCALID=0 SLURMD_NODENAME=n1";
const TORCHRUN: &str =
    "TORCHELASTIC_RUN_ID=x MASTER_ADDR=a RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2";

#[test]
fn the_innermost_launcher_wins() {
    let pod = "PET_NODE_RANK=0 PET_NNODES=2 MASTER_ADDR=b RANK=0 WORLD_SIZE=16";
    let step = build_step(1, "n2", 0);
    assert_cases(
        RankOptions::default(),
        &[
            (
                &format!("{BATCH_SCRIPT} {OPEN_MPI} {pod} {TORCHRUN}"),
                "5/8 dials a:29500 HeldByLauncher",
            ),
            (&format!("{pod} {OPEN_MPI}"), "2/4 dials b:2222 CheckOnly"),
            (&format!("{pod} RANK=9 LOCAL_RANK=1"), "9/16 dials b:29500 Job"),
            (
                &format!("{step} PMI_RANK=1 PMI_SIZE=4 JOB_COMPLETION_INDEX=0"),
                "1/4 dials n1:2222 CheckOnly host=n2 hosts=n1*2,n2*2",
            ),
        ],
    );
}

#[test]
fn an_enclosing_step_names_the_hosts_if_it_accounts_for_every_rank() {
    let step = build_step(1, "n2", 0);
    assert_cases(
        RankOptions::default(),
        &[
            (
                &format!("{step} {TORCHRUN}"),
                "5/8 dials a:29500 HeldByLauncher host=n2 hosts=n1*4,n2*4",
            ),
            (
                &format!("{step} {TORCHRUN} WORLD_SIZE=6"),
                "5/6 dials a:29500 HeldByLauncher host=n2",
            ),
            (
                &format!("{step} MASTER_ADDR=a RANK=1 WORLD_SIZE=4"),
                "1/4 dials a:29500 Job host=n2 hosts=n1*2,n2*2",
            ),
        ],
    );
}

#[test]
fn mpirun_uses_the_enclosing_allocation_as_its_node_file() {
    let rank = format!("{BATCH_SCRIPT} {OPEN_MPI}");
    let on_first_host = "2/4 listens n1:2222 CheckOnly host=n1 hosts=n1*2,n2*2";
    assert_cases(
        RankOptions { host_name: "alias", ..RankOptions::default() },
        &[
            (&rank, on_first_host),
            (&format!("{rank} MASTER_ADDR=localhost"), on_first_host),
            (
                &format!("{rank} OMPI_COMM_WORLD_LOCAL_SIZE=3"),
                "2/4 listens n1:2222 CheckOnly host=n1",
            ),
            (
                &format!("{rank} OMPI_COMM_WORLD_LOCAL_SIZE=4"),
                "2/4 dials localhost:2222 CheckOnly host=n1",
            ),
        ],
    );

    let spec = from_env(&parse_env(&rank), &[], 2222).unwrap();
    for cluster_spec in [None, Some(&spec)] {
        let options = RankOptions {
            host_name: "n2.example",
            cluster_spec,
            is_cluster_env: true,
            ..RankOptions::default()
        };
        assert_eq!(
            summarize(&rank, options),
            "2/4 dials n1:2222 CheckOnly host=n2 hosts=n1*2,n2*2"
        );
    }
}

#[test]
fn an_allocation_without_a_step_covers_only_its_own_node() {
    let interactive_step = format!("{} SLURM_STEP_ID=4294967290", build_step(0, "n1", 0));
    assert_cases(
        RankOptions::default(),
        &[
            (BATCH_SCRIPT, "missing_variable"),
            (&interactive_step, "missing_variable"),
            ("SLURM_JOB_NODELIST=n1 SLURM_TASKS_PER_NODE=1", "missing_variable"),
            (
                &format!("{BATCH_SCRIPT} SLURM_JOB_NODELIST=n1"),
                "0/1 listens localhost:2222 CheckOnly host=n1",
            ),
        ],
    );
}
