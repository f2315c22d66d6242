//! Ranks in a cluster spec or a node file.

use super::fixtures::{assert_cases, build_step, identify, parse_env, summarize};
use crate::cluster::{from_env, from_hostfile, from_json};
use crate::launcher::RankOptions;
use crate::{ClusterSpec, TaskId};

fn build_options<'a>(spec: &'a ClusterSpec, local_tasks: &'a [TaskId]) -> RankOptions<'a> {
    RankOptions {
        cluster_spec: Some(spec),
        local_tasks,
        port: Some(2222),
        ..RankOptions::default()
    }
}

fn list_workers(indexes: &[u32]) -> Vec<TaskId> {
    indexes.iter().map(|&index| TaskId::new("worker", index).unwrap()).collect()
}

fn build_mpi_rank(rank: u32, size: u32, local_rank: u32) -> String {
    format!(
        "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} OMPI_COMM_WORLD_LOCAL_RANK={local_rank} OMPI_COMM_WORLD_LOCAL_SIZE={}",
        size / 2
    )
}

#[test]
fn flags_the_spec_the_launcher_and_the_host_apply_in_that_order() {
    let mut spec = from_json(r#"{"ps": ["a:1"], "worker": ["b:2", "c:3", "d:4"]}"#, 2222).unwrap();
    let local_tasks = list_workers(&[2]);
    let get_entry =
        |variables, options| identify(variables, options).unwrap().entry.unwrap().to_string();
    assert_eq!(get_entry("", build_options(&spec, &local_tasks)), "d:4");
    assert_eq!(get_entry("RANK=2", build_options(&spec, &local_tasks)), "c:3");
    spec.own = list_workers(&[0]).pop();
    let options = RankOptions { cluster_spec: Some(&spec), ..RankOptions::default() };
    assert_eq!(summarize("RANK=2", options), "1/4 dials a:1 Job host=b hosts=a,b,c,d entry=b:2");
    let identity =
        identify("RANK=2", RankOptions { job: Some("ps"), task: Some(0), ..options }).unwrap();
    assert!(identity.is_coordinator);
    assert_eq!((identity.task_id.job(), identity.get_task_id(3)), ("ps", list_workers(&[2]).pop()));
}

#[test]
fn rank_0_may_be_on_any_host_of_a_node_file() {
    let spec = from_hostfile("a\nb", 2222).unwrap();
    assert_cases(
        build_options(&spec, &list_workers(&[0])),
        &[
            (&build_mpi_rank(1, 2, 0), "1/2 listens a:2222 Job host=a hosts=a*1,b*1 entry=a:2222"),
            (&build_mpi_rank(2, 4, 0), "2/4 listens a:2222 CheckOnly host=a hosts=a*2,b*2"),
            (&build_mpi_rank(3, 4, 1), "3/4 dials a:2222 CheckOnly host=a hosts=a*2,b*2"),
            ("JOB_COMPLETION_INDEX=0", "0/2 listens a:2222 Job host=a hosts=a*1,b*1 entry=a:2222"),
            ("RANK=2", "invalid_rank"),
        ],
    );
    assert_cases(
        build_options(&spec, &list_workers(&[1])),
        &[
            (&build_mpi_rank(0, 2, 0), "0/2 dials a:2222 Job host=b hosts=a*1,b*1 entry=b:2222"),
            (&build_mpi_rank(0, 4, 0), "0/4 dials a:2222 CheckOnly host=b hosts=a*2,b*2"),
        ],
    );
    for local_tasks in [list_workers(&[]), list_workers(&[0, 1])] {
        assert_cases(
            build_options(&spec, &local_tasks),
            &[
                (&build_mpi_rank(1, 2, 0), "1/2 dials a:2222 Job host=b hosts=a,b entry=b:2222"),
                (&build_mpi_rank(0, 4, 0), "0/4 listens a:2222 CheckOnly hosts=a*2,b*2"),
                ("", "task_not_in_cluster"),
            ],
        );
    }
}

#[test]
fn a_launcher_may_leave_hosts_of_a_node_file_unused() {
    let spec = from_hostfile("a\nb\nc", 2222).unwrap();
    let build_rank = |size, local_size| {
        format!("PMI_RANK=0 PMI_SIZE={size} MPI_LOCALRANKID=0 MPI_LOCALNRANKS={local_size}")
    };
    assert_cases(
        build_options(&spec, &list_workers(&[0])),
        &[
            (&build_rank(2, 1), "0/2 listens a:2222 CheckOnly host=a"),
            (&build_rank(3, 2), "0/3 listens a:2222 CheckOnly host=a"),
        ],
    );
}

#[test]
fn a_launchers_node_file_reserves_only_ports_that_it_states() {
    for (text, expected) in [
        ("a\nb", "0/2 listens a:2222 CheckOnly host=a hosts=a*1,b*1"),
        ("a:2222\nb:2222", "0/2 listens a:2222 Job host=a hosts=a*1,b*1 entry=a:2222"),
    ] {
        let (spec, local_tasks) = (from_hostfile(text, 2222).unwrap(), list_workers(&[0]));
        let options = RankOptions { port: None, ..build_options(&spec, &local_tasks) };
        assert_eq!(summarize(&build_mpi_rank(0, 2, 0), options), expected);
    }
}

#[test]
fn a_slurm_task_takes_an_entry_of_its_own_host() {
    let step = build_step(1, "n2", 0);
    let expected = "2/4 dials n1:2222 Job host=n2 hosts=n1,n1,n2,n2 entry=n2:2222";
    let spec = from_env(&parse_env(&step), &[], 2222).unwrap();
    assert_eq!(
        summarize(&step, RankOptions { is_cluster_env: true, ..build_options(&spec, &[]) }),
        expected
    );
    let spec = ClusterSpec { own: None, ..spec };
    assert_eq!(summarize(&step, build_options(&spec, &list_workers(&[2, 3]))), expected);

    let single_task_step = "SLURM_STEP_NODELIST=n2 SLURM_STEP_TASKS_PER_NODE=1 SLURM_PROCID=0";
    assert_eq!(summarize(single_task_step, build_options(&spec, &list_workers(&[2]))), expected);
}

#[test]
fn an_incomplete_spec_is_rejected() {
    let spec = from_hostfile("a\nb", 2222).unwrap();
    let cases = [
        (ClusterSpec { dynamic: true, ..spec.clone() }, "wrong_shape"),
        (ClusterSpec { partial: true, ..spec.clone() }, "wrong_shape"),
        (ClusterSpec { own: list_workers(&[2]).pop(), ..spec }, "task_not_in_cluster"),
        (ClusterSpec::default(), "no_tasks"),
        (from_json(r#"{"worker": ["a:1", "b:1", "b:1"]}"#, 2222).unwrap(), "duplicate_address"),
    ];
    for (spec, expected) in cases {
        assert_eq!(summarize("RANK=0", build_options(&spec, &[])), expected);
    }
}
