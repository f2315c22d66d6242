//! Ranks as real processes, on loopback.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::harness::{
    CommandOutput, Daemon, TestDirectory, allocate_address, assert_contains, build_command,
    collect_field, run_command, run_devd, wait_until,
};

fn spawn_process(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn wait_for_output(child: Child) -> CommandOutput {
    child.wait_with_output().unwrap().into()
}

/// A rank under the variables of PyTorch's `env://`.
fn create_torch_rank(master: SocketAddr, rank: u32, size: u32, flags: &str) -> Command {
    let mut command = build_command(&format!("check --join {flags}"));
    command.env("MASTER_ADDR", master.ip().to_string());
    command.env("MASTER_PORT", master.port().to_string());
    command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
    command
}

fn run_ranks<const N: usize>(commands: [Command; N]) -> [CommandOutput; N] {
    commands.map(|mut command| spawn_process(&mut command)).map(wait_for_output)
}

#[test]
fn a_pass_prints_one_report_and_no_warning_and_frees_every_entry() {
    let (addresses, directory) = ([(); 8].map(|()| allocate_address()), TestDirectory::new());
    directory.write_file("hosts", addresses.map(|address| format!("{address}\n")).concat());
    let line = format!(
        "check --join -o json --root {directory} --cluster {directory}/hosts --simulate GPU=8 --expect GPU=8 --timeout 60s"
    );
    let [participants @ .., coordinator] = run_ranks([3, 5, 7, 1, 6, 2, 4, 0].map(|rank| {
        let mut command = build_command(&line);
        command.env("RANK", rank.to_string());
        command
    }));
    let report = coordinator.parse_json(0);
    assert_eq!(report["devices"], json!({"CPU": 8, "GPU": 64}));
    assert_eq!((&report["simulated"], &*coordinator.stderr), (&json!(true), ""));
    assert_eq!(report["healthy"], json!([addresses[0].ip()]));
    assert_eq!(
        (&report["exclude"], &report["devd_version"]),
        (&json!([]), &json!(env!("CARGO_PKG_VERSION")))
    );
    assert!(report["checked_at"].as_str().unwrap().ends_with('Z'));
    for output in participants {
        assert_eq!((output.code, &*output.stdout, &*output.stderr), (0, "", ""));
    }
    for address in addresses {
        // Without SO_REUSEADDR, as a training job may bind.
        tokio::net::TcpSocket::new_v4().unwrap().bind(address).unwrap();
    }
}

#[test]
fn a_participants_own_expectation_fails_every_rank_with_one_line() {
    let master = allocate_address();
    let [coordinator, participants @ ..] = run_ranks(
        [(0, "-o json"), (1, "--expect NPU=1"), (2, "")]
            .map(|(rank, flags)| create_torch_rank(master, rank, 3, flags)),
    );
    assert_eq!(
        collect_field(&coordinator.parse_json(1)["findings"], "tasks"),
        json!([["/job:worker/replica:0/task:1"]])
    );
    for output in participants {
        assert_eq!((output.code, &*output.stdout, output.stderr.lines().count()), (1, "", 1));
        assert_contains(&output.stderr, &["worker/1", "0 usable NPUs, not 1"]);
    }
}

#[test]
fn an_occupied_port_is_a_finding_only_if_the_job_needs_it() {
    let master = allocate_address();
    let _daemon = Daemon::serve(&format!("serve --listen {master}"));
    let [coordinator, participant] =
        run_ranks([0, 1].map(|rank| create_torch_rank(master, rank, 2, "")));
    assert_contains(&coordinator.assert_exit_code(1).stdout, &["network", "the port is in use"]);
    assert_contains(&participant.assert_exit_code(1).stderr, &["the port is in use"]);

    let outputs = run_ranks([0, 1].map(|rank| {
        build_command(&format!(
            "check --join --coordinator {master} --task {rank} --expect-tasks 2"
        ))
    }));
    assert_eq!(
        outputs.map(|output| (output.code, output.stderr)),
        [(0, String::new()), (0, String::new())]
    );
}

#[test]
fn a_participants_occupied_entry_fails_every_rank() {
    let [first, second] = [(); 2].map(|()| allocate_address());
    let _holder = TcpListener::bind(second).unwrap();
    let [coordinator, participant] = run_ranks([0, 1].map(|task| {
        build_command(&format!(
            "check --join -o json --cluster worker={first},{second} --task {task}"
        ))
    }));
    let findings = &coordinator.parse_json(1)["findings"];
    assert_eq!(collect_field(findings, "tasks"), json!([["/job:worker/replica:0/task:1"]]));
    assert_contains(&participant.assert_exit_code(1).stderr, &[&second.to_string(), "in use"]);
}

#[test]
fn a_token_from_a_file_equals_one_from_the_variable() {
    let (master, directory) = (allocate_address(), TestDirectory::new());
    directory.write_file("token", "s3cret\n");
    let flags = format!("--token-file {directory}/token --log-level trace");
    let mut coordinator = Daemon::spawn(&mut create_torch_rank(master, 0, 2, &flags));
    wait_until("the listener", || std::net::TcpStream::connect(master).ok());

    let denied =
        run_command(create_torch_rank(master, 1, 2, "--wait 0s").env("DEVD_TOKEN", "other"));
    assert_contains(&denied.assert_exit_code(1).stdout, &["denied", "another job id or token"]);
    run_command(create_torch_rank(master, 1, 2, "").env("DEVD_TOKEN", "s3cret"))
        .assert_exit_code(0);
    assert_eq!(coordinator.child.wait().unwrap().code(), Some(0));
    assert_eq!(coordinator.find_log_line("s3cret"), None);
}

#[test]
fn tls_admits_only_ranks_with_the_certificates() {
    let (master, directory) = (allocate_address(), TestDirectory::new());
    run_devd(&format!("certs {directory}/tls")).assert_exit_code(0);
    let flags = format!("--tls {directory}/tls");
    let coordinator = spawn_process(&mut create_torch_rank(master, 0, 2, &flags));
    wait_until("the listener", || std::net::TcpStream::connect(master).ok());

    let denied = run_command(&mut create_torch_rank(master, 1, 2, "--wait 0s"));
    assert_contains(&denied.assert_exit_code(1).stdout, &["denied", "requires TLS"]);
    run_command(&mut create_torch_rank(master, 1, 2, &flags)).assert_exit_code(0);
    assert_eq!(wait_for_output(coordinator).assert_exit_code(0).stderr, "");
}

#[test]
fn invalid_flags_are_rejected_with_the_reason() {
    let directory = TestDirectory::new();
    directory.write_file("empty", "\n");
    for (flags, expected) in [
        ("--join", "OMPI_COMM_WORLD_RANK"),
        ("--coordinator localhost", "require --join"),
        (&format!("--join --token-file {directory}/empty"), "is empty"),
        (&format!("--join --token-file {directory}/absent"), "cannot read"),
        ("--join --cluster worker=dns:localhost:1", "fixed list of ranks"),
    ] {
        assert_contains(
            &run_devd(&format!("check {flags}")).assert_exit_code(2).stderr,
            &[expected],
        );
    }
}

#[test]
fn a_rank_that_has_waited_probes_again_and_a_rank_that_has_not_probes_once() {
    let (master, directory) = (allocate_address(), TestDirectory::new());
    for rank in [0, 1] {
        directory.write_script(
            &format!("plugin{rank}"),
            &format!("echo run >>{directory}/runs{rank}; echo '{{\"devices\": []}}'"),
        );
    }
    let create_rank = |rank| {
        create_torch_rank(
            master,
            rank,
            2,
            &format!("--plugin {directory}/plugin{rank} --plugin-timeout 60s"),
        )
    };
    let count_runs = |rank| {
        std::fs::read_to_string(directory.path(&format!("runs{rank}")))
            .ok()
            .map(|runs| runs.lines().count())
    };
    let participant = spawn_process(&mut create_rank(1));
    wait_until("the first probe", || count_runs(1));
    // A report counts for about 2 s.
    std::thread::sleep(std::time::Duration::from_secs(4));
    run_command(&mut create_rank(0)).assert_exit_code(0);
    wait_for_output(participant).assert_exit_code(0);
    assert_eq!([0, 1].map(count_runs), [Some(1), Some(2)]);
}
