//! Host lists as schedulers and launchers write them: each is parsed correctly or rejected.

use serde_json::json;

use crate::harness::{
    CommandOutput, Daemon, TestDirectory, allocate_address, assert_contains, build_command,
    run_command, run_devd,
};

fn run_cluster_command(hostfile: &str) -> CommandOutput {
    let directory = TestDirectory::new();
    directory.write_file("hosts", hostfile);
    run_devd(&format!("cluster -o json --cluster {directory}/hosts --port 7000"))
}

/// The addresses of the job `worker`, in task order.
#[track_caller]
fn get_worker_addresses(output: &CommandOutput) -> String {
    let tasks = output.parse_json(0)["cluster"]["worker"].take();
    let task_count = tasks.as_object().unwrap().len();
    let addresses = (0..task_count).map(|index| tasks[index.to_string()].as_str().unwrap());
    addresses.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_two_hosts(hostfile: &str) {
    let output = run_cluster_command(hostfile);
    assert_eq!(get_worker_addresses(&output), "gpu02:7000 gpu01:7000", "{hostfile}");
    assert_eq!(output.parse_json(0)["warnings"], json!([]), "{hostfile}");
}

#[test]
fn a_slot_count_after_a_colon_is_not_a_port() {
    assert_two_hosts("gpu02:8\ngpu01:8\n");
    assert_two_hosts("gpu02:1023 binding=map=0,3 user=ann # Hydra\ngpu01:1 ifhn=gpu01-ib\n");
}

#[test]
fn a_user_name_is_removed() {
    assert_two_hosts("alice@gpu02 slots=2\nroot@gpu01 slots=1\n");
}

#[test]
fn a_host_repeated_for_each_slot_is_one_task() {
    assert_two_hosts("gpu02\ngpu02\ngpu01\ngpu01\n");
    assert_two_hosts("gpu02\ngpu01\nGPU02\ngpu[01-02]\n");
}

#[test]
fn open_mpi_and_grid_engine_fields_are_ignored() {
    assert_two_hosts("gpu02 slots = 4 max-slots=8\ngpu01 cpu=2 username=ann\n");
    assert_two_hosts(
        "gpu02 4 all.q@gpu02 UNDEFINED\ngpu01 2 all.q@gpu01 0,0:0,1\ngpu01 2 long.q@gpu01 <NULL>\n",
    );
}

#[test]
fn explicit_ports_distinguish_tasks_on_one_host() {
    let output = run_cluster_command("a:2222\na:1024 slots=8\n[::1]:80\na\nnode slots=1\na:2222\n");
    assert_eq!(get_worker_addresses(&output), "a:2222 a:1024 [::1]:80 a:7000 node:7000");
    assert_eq!(output.parse_json(0)["warnings"], json!(["duplicate_address"]));
    assert_eq!(
        get_worker_addresses(&run_cluster_command("node slots=1\nip\n")),
        "node:7000 ip:7000"
    );
}

#[test]
fn a_job_list_takes_slot_counts_and_user_names_and_keeps_repeats() {
    let output = run_devd("cluster -o json --cluster worker=ann@a:8,a:8,b:2223,grpc://c:443");
    assert_eq!(get_worker_addresses(&output), "a:2222 a:2222 b:2223 c:443");
}

#[test]
fn other_formats_are_rejected_with_the_cause() {
    let cases = [
        ("gpu01,2222\n", "a number is not a host name"),
        ("gpu01,8\n", "a number is not a host name"),
        ("10.0.0.[008-012]\n", "leading zeros"),
        ("gpu01:0\n", "0 is not a port or a slot count"),
        ("gpu01:4:ib0\n", "more than one ':'"),
        ("cn[01:04]\n", "as in [01-04]"),
        ("[gpus]\ngpu01\n", "INI section"),
        ("[all:children]\ngpus\n", "INI section"),
        ("web ansible_host=192.0.2.7\n", "unexpected 'ansible_host=192.0.2.7'"),
        ("gpu01 slots=8 port=2200\n", "unexpected 'port=2200'"),
        ("---\ngpu01\n", ".yaml"),
        ("all:\n  hosts:\n    gpu01:\n", ".yaml"),
        ("- gpu01\n", ".yaml"),
        ("[\"gpu01\"]\n", ".json"),
        ("node/gpu01\n", "'node/' prefix"),
        ("NAME\ngpu01\n", "table header"),
        ("NODELIST\ngpu[01-04]\n", "table header"),
        ("HOSTNAMES\ngpu01\n", "table header"),
        ("hostname,state\ngpu01,idle\n", "table header"),
        ("NAME STATUS ROLES\ngpu01 Ready worker\n", "table header"),
        ("gpu01\n-----\n", "cannot start with '-'"),
        ("gpu01 1 batch* idle\n", "unexpected '1 batch* idle'"),
        ("gpu01 8 gpu02 8\n", "slots=N"),
        ("192.0.2.7 gpu01\n", "unexpected 'gpu01'"),
        ("gpu01/0+gpu01/1\n", "is not HOST:PORT"),
        ("^gpu01\n", "is not HOST:PORT"),
    ];
    let failures: Vec<_> = cases
        .into_iter()
        .map(|(hostfile, cause)| (run_cluster_command(hostfile), hostfile, cause))
        .filter(|(output, _, cause)| output.code != 2 || !output.stderr.contains(cause))
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// A PBS node file with two loopback hosts of four slots each, and their common port.
fn write_node_file(directory: &TestDirectory) -> ([String; 2], u16) {
    let address = allocate_address();
    let std::net::IpAddr::V4(ip) = address.ip() else { unreachable!() };
    let [_, a, b, c] = ip.octets();
    // Process ids are below 2^22, so no other test process uses the second host.
    let hosts = [ip.to_string(), format!("127.{}.{b}.{c}", a + 128)];
    directory
        .write_file("nodes", hosts.each_ref().map(|host| format!("{host}\n").repeat(4)).concat());
    (hosts, address.port())
}

#[test]
fn a_check_counts_the_devices_of_a_repeated_host_once() {
    let directory = TestDirectory::new();
    let (hosts, port) = write_node_file(&directory);
    let _servers =
        hosts.map(|host| Daemon::serve(&format!("--listen {host}:{port} --simulate NPU=2")));
    let report =
        run_devd(&format!("check -o json --cluster {directory}/nodes --port {port}")).parse_json(0);
    assert_eq!((&report["tasks"], &report["devices"]["NPU"]), (&json!(2), &json!(4)));
}

#[test]
fn join_takes_one_rank_for_each_host_of_a_node_file() {
    let directory = TestDirectory::new();
    let (_, port) = write_node_file(&directory);
    let run_rank = |rank: u32| {
        let line = format!("check --join -o json --cluster {directory}/nodes --port {port}");
        run_command(build_command(&line).env("OMPI_COMM_WORLD_RANK", rank.to_string()))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| _ = run_rank(1).assert_exit_code(0));
        assert_eq!(run_rank(0).parse_json(0)["tasks"], 2);
    });
    assert_contains(&run_rank(2).assert_exit_code(2).stderr, &["2 tasks", "each rank"]);
}
