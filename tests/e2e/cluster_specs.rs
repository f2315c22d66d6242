//! Every form of `--cluster`, and files in the encodings that editors produce.

use serde_json::{Value, json};

use crate::harness::{
    CommandOutput, Daemon, TestDirectory, allocate_address, assert_contains, build_command,
    run_command, run_devd,
};

fn parse_cluster(flags: &str) -> Value {
    run_devd(&format!("cluster -o json {flags}")).parse_json(0)["cluster"].take()
}

/// Encodes `text` with each byte-order mark, line ending and spacing that editors produce.
fn encode_variants(text: &str) -> Vec<Vec<u8>> {
    let encode_utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
    };
    let utf8_variants = [
        text.to_owned(),
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        format!("\n\n{}\n\n", text.replace('\n', "  \n\n")),
        text.trim().into(),
    ];
    utf8_variants
        .into_iter()
        .map(String::into_bytes)
        .chain([encode_utf16(u16::to_le_bytes), encode_utf16(u16::to_be_bytes)])
        .collect()
}

#[test]
fn every_encoding_of_a_file_gives_the_same_result() {
    let (directory, expected) =
        (TestDirectory::new(), json!({"worker": {"0": "a:2222", "1": "b:7000"}}));
    let files = [
        ("c.json", "{\"worker\": [\n\"a:2222\",\n\"b:7000\"]}\n"),
        ("c.YAML", "# nodes\nworker:\n  - a:2222\n  - \"b:7000\"\n"),
        (
            "c.yml",
            "cluster:\n  worker:\n    1: b:7000\n    0: a:2222\ntask: {type: worker, index: 1}\n",
        ),
        ("hosts", "# nodes\n a slots=8\nb:7000\tslots = 8 max_slots=8 # big\n"),
    ];
    for (name, text) in files {
        for bytes in encode_variants(text) {
            directory.write_file(name, bytes);
            assert_eq!(parse_cluster(&format!("--cluster {directory}/{name}")), expected, "{name}");
        }
    }
    for bytes in encode_variants(
        "{\"tasks\": [\n{\"name\": \"/job:a/task:0\",\n\"devices\": [{\"name\": \"/gpu:1\"}]}]}\n",
    ) {
        directory.write_file("saved.json", bytes);
        assert_eq!(
            run_devd(&format!("list -o name --inventory {directory}/saved.json"))
                .assert_exit_code(0)
                .stdout,
            "/job:a/replica:0/task:0/device:GPU:1\n"
        );
    }
}

#[test]
fn each_error_names_the_entry_and_the_expected_form() {
    let directory = TestDirectory::new();
    let files: [(&str, &str, &[&str]); 6] = [
        (
            "c.json",
            r#"{"worker": ["w1:1", "ann@w0:7000"]}"#,
            &["worker/1", "'ann@w0:7000'", "HOST:PORT"],
        ),
        ("c.json", "{\"worker\": [\n\"a:1\",]}", &["invalid JSON", "line 2"]),
        ("c.yaml", "worker: a:1", &["job 'worker'", "a list of addresses"]),
        ("c.yaml", "worker: [a:1]\nworker: [b:1]", &["duplicate mapping key", "worker"]),
        ("hosts", "a\nb 2222\n", &["line 2", "'b 2222'", "slots=N"]),
        ("hosts", "n[1-70000]\n", &["limit of 65536"]),
    ];
    for (name, text, parts) in files {
        directory.write_file(name, text);
        assert_contains(
            &run_devd(&format!("cluster --cluster {directory}/{name}")).assert_exit_code(2).stderr,
            parts,
        );
    }
    std::fs::File::create(directory.path("huge")).unwrap().set_len(1 << 40).unwrap();
    assert_contains(
        &run_devd(&format!("cluster --cluster {directory}/huge")).assert_exit_code(2).stderr,
        &["limit of 16 MiB"],
    );
    directory.write_file("saved.json", r#"{"version": 2, "tasks": []}"#);
    assert_contains(
        &run_devd(&format!("list --inventory {directory}/saved.json")).assert_exit_code(2).stderr,
        &["version 2"],
    );
}

#[test]
fn host_lists_take_ports_repeats_and_an_offset() {
    let expected = json!({"ps": {"0": "[::1]:11"}, "worker": {"0": "gpu09:2232", "1": "gpu10:2232", "2": "big:7010"}});
    assert_eq!(
        parse_cluster(
            "--cluster worker=gpu[09-10]:2222 --cluster ps=[::1]:1 --cluster worker=big --port 7000 --port-offset 10"
        ),
        expected
    );
    assert_eq!(
        run_devd(r#"cluster -o name --cluster {"worker":{"7":"w7:7000"}}"#)
            .assert_exit_code(0)
            .stdout,
        "/job:worker/replica:0/task:7\n"
    );
}

#[test]
fn a_slurm_step_overrides_its_allocation_and_an_invalid_list_is_an_error() {
    let mut env = vec![
        ("TF_CONFIG", " "),
        ("SLURM_JOB_NODELIST", "n[1-4]"),
        ("SLURM_TASKS_PER_NODE", "1(x4)"),
        ("SLURM_STEP_NODELIST", "n[2-3]"),
        ("SLURM_STEP_TASKS_PER_NODE", "2(x2)"),
        ("SLURM_PROCID", "3"),
    ];
    let spec = run_command(
        build_command("cluster -o json --cluster env --jobs worker=3,ps=1").envs(env.clone()),
    )
    .parse_json(0);
    assert_eq!(
        spec["cluster"],
        json!({"ps": {"0": "n2:2222"}, "worker": {"0": "n2:2223", "1": "n3:2222", "2": "n3:2223"}})
    );
    assert_eq!(spec["own"], json!({"job": "worker", "task": 2, "address": "n3:2223"}));
    assert_contains(
        &run_devd("cluster --cluster a=n1 --jobs ps=1").assert_exit_code(2).stderr,
        &["--cluster env"],
    );
    env.push(("SLURM_STEP_NODELIST", "n[2-"));
    assert_contains(
        &run_command(build_command("cluster --cluster env").envs(env)).assert_exit_code(2).stderr,
        &["SLURM_STEP_NODELIST", "not closed"],
    );
}

#[test]
fn an_evaluator_can_list_but_not_serve() {
    let worker = Daemon::serve("--port 0");
    let config =
        json!({"cluster": {"worker": [worker.address]}, "task": {"type": "evaluator", "index": 0}})
            .to_string();
    run_command(build_command("list --cluster env").env("TF_CONFIG", &config)).assert_exit_code(0);
    assert_contains(
        &run_command(build_command("--cluster env").env("TF_CONFIG", &config))
            .assert_exit_code(2)
            .stderr,
        &["evaluator/0", "no address"],
    );
}

#[test]
fn a_listing_that_a_script_rewrote_keeps_its_numbers_and_times() {
    let text = r#"{"version": 1.0, "tasks": [{"name": "a/0", "probed_at": "2027-01-05T00:00:12+05:30",
        "devices": [{"name": "/gpu:0", "memory_bytes": 8e10}]}]}"#;
    let task = json!(devd::Listing::from_json(text).unwrap())["tasks"][0].take();
    assert_eq!(task["probed_at"], "2027-01-04T18:30:12Z");
    assert_eq!(task["devices"][0]["memory_bytes"], 80_000_000_000u64);
    assert_contains(
        devd::Listing::from_json(&text.replace("8e10", "1.5")).unwrap_err(),
        &["1.5 is not a whole number", "line 2"],
    );
}

#[test]
fn empty_clusters_are_equal_regardless_of_their_source() {
    let parse_json = |text| devd_core::cluster::from_json(text, 2222).unwrap().cluster;
    assert_eq!(parse_json(r#"{"task": {"type": "worker", "index": 0}}"#), parse_json("{}"));
}

fn run_with_tf_config(line: &str, config: &Value) -> CommandOutput {
    run_command(build_command(line).env("TF_CONFIG", config.to_string()))
}

#[test]
fn a_job_outside_the_cluster_key_is_rejected() {
    let directory = TestDirectory::new();
    let run_with_yaml = |yaml: &str| {
        directory.write_file("c.yaml", yaml);
        run_devd(&format!("cluster -o name --cluster {directory}/c.yaml"))
    };
    for yaml in [
        "cluster:\n  worker: [a:2222]\nps: [b:2222]\n",
        "cluster:\n  worker: [a:2222]\nps: {0: b}\n",
        "cluster:\n  worker: [a:2222]\nps: b:2222\n",
        "ps: [b:2222]\ntask: {type: ps, index: 0}\n",
    ] {
        assert_contains(&run_with_yaml(yaml).assert_exit_code(2).stderr, &["job 'ps'"]);
    }
    let yaml = "cluster:\n  worker: [a:2222]\nenvironment: cloud\nsession_master: a:2222\njob: {args: [x]}\n";
    assert_eq!(run_with_yaml(yaml).assert_exit_code(0).stdout, "/job:worker/replica:0/task:0\n");

    let config = json!({"cluster": {"worker": ["a:2222"]}, "ps": ["b:2222"]});
    run_with_tf_config("cluster --cluster env", &config).assert_exit_code(2);
    let config = json!({"cluster": {"worker": ["a:2222"]}, "tags": ["nightly"]});
    run_with_tf_config("cluster --cluster env", &config).assert_exit_code(0);
}

#[test]
fn document_addresses_are_literal_and_default_to_the_port_flag() {
    let directory = TestDirectory::new();
    directory.write_file("c.yaml", "worker: [gpu01, gpu01:8, gpu01]\n");
    assert_eq!(
        parse_cluster(&format!("--cluster {directory}/c.yaml --port 7000")),
        json!({"worker": {"0": "gpu01:7000", "1": "gpu01:8", "2": "gpu01:7000"}})
    );
    let config = json!({"cluster": {"worker": ["gpu01"]}});
    assert_contains(
        &run_with_tf_config("cluster --cluster env", &config).assert_exit_code(2).stderr,
        &["has no port"],
    );
}

#[test]
fn yaml_errors_do_not_mention_the_parser_api() {
    let directory = TestDirectory::new();
    let nested = "[".repeat(200) + &"]".repeat(200);
    let cases = [
        ("worker: [a:1]\n---\nps: [b:1]\n", "several documents"),
        ("worker: [a:1]\nworker: [b:1]\n", "duplicate mapping key"),
        (&nested, "too deeply nested"),
    ];
    for (yaml, cause) in cases {
        directory.write_file("c.yaml", yaml);
        let output = run_devd(&format!("cluster --cluster {directory}/c.yaml"));
        assert_contains(&output.assert_exit_code(2).stderr, &[cause]);
        for identifier in ["from_multiple", "Options", "Policy", "Depth"] {
            assert!(!output.stderr.contains(identifier), "{}", output.stderr);
        }
    }
    directory.write_file("c.yaml", "---\nworker: [a:1]\n...\n");
    run_devd(&format!("cluster --cluster {directory}/c.yaml")).assert_exit_code(0);
}

#[test]
fn a_spec_with_no_tasks_is_an_error() {
    let directory = TestDirectory::new();
    directory.write_file("hosts", "# none yet\n");
    for source in ["{}", r#"{"worker":[]}"#, &format!("{directory}/hosts")] {
        let output = run_devd(&format!("cluster -o json --cluster {source}"));
        assert_contains(&output.assert_exit_code(2).stderr, &["no tasks"]);
    }
    let expected = json!({"ps": {}, "worker": {"0": "a:1"}});
    assert_eq!(parse_cluster(r#"--cluster {"ps":[],"worker":["a:1"]}"#), expected);
}

#[test]
fn a_sparse_cluster_is_parsed_for_every_kubeflow_role() {
    let run_role = |key: &str, jobs: Value, job: &str, index: u32| {
        let config = json!({key: jobs, "task": {"type": job, "index": index}});
        run_with_tf_config("cluster -o json --cluster env", &config)
    };
    let worker_jobs = json!({"worker": {"2": "w2:2222"}, "ps": null});
    let worker = run_role("sparseCluster", worker_jobs.clone(), "worker", 2).parse_json(0);
    assert_eq!(worker["cluster"], json!({"ps": {}, "worker": {"2": "w2:2222"}}));

    let ps_jobs = json!({"worker": {}, "ps": ["p3:2222"]});
    let ps = run_role("sparseCluster", ps_jobs.clone(), "ps", 3).parse_json(0);
    assert_eq!(ps["own"], json!({"job": "ps", "task": 3, "address": "p3:2222"}));

    let chief_jobs = json!({"worker": {}, "ps": []});
    let chief = run_role("sparseCluster", chief_jobs.clone(), "chief", 0).parse_json(0);
    assert_eq!(chief["own"], json!({"job": "chief", "task": 0, "address": null}));

    run_role("sparseCluster", worker_jobs.clone(), "worker", 1).assert_exit_code(2);
    run_role("cluster", worker_jobs, "worker", 2).assert_exit_code(2);
    run_role("cluster", ps_jobs, "ps", 3).assert_exit_code(2);
    run_role("cluster", chief_jobs, "chief", 0).assert_exit_code(2);
}

#[test]
fn a_slurm_allocation_needs_no_rank_but_a_step_does() {
    let run_with_env = |env: [(&str, &str); 2]| {
        run_command(build_command("cluster -o json --cluster env").envs(env))
    };
    let spec = run_with_env([("SLURM_JOB_NODELIST", "n[1-2]"), ("SLURM_TASKS_PER_NODE", "1(x2)")])
        .parse_json(0);
    assert_eq!(spec["cluster"], json!({"worker": {"0": "n1:2222", "1": "n2:2222"}}));
    assert_eq!(spec["own"], Value::Null);
    let step =
        run_with_env([("SLURM_STEP_NODELIST", "n[1-2]"), ("SLURM_STEP_TASKS_PER_NODE", "1(x2)")]);
    assert_contains(&step.assert_exit_code(2).stderr, &["SLURM_PROCID is not set"]);
}

#[test]
fn a_server_rejects_port_0_for_any_task_but_its_own() {
    let source = "--cluster worker=127.0.0.1:0,127.0.0.1:0";
    let mut server =
        Daemon::spawn(&mut build_command(&format!("serve {source} --job worker --task 0")));
    assert_contains(server.wait_for_log("worker/"), &["port 0 to worker/1"]);
    assert_eq!(server.child.wait().unwrap().code(), Some(2));
    assert_eq!(parse_cluster(source), json!({"worker": {"0": "127.0.0.1:0", "1": "127.0.0.1:0"}}));
    let peer = allocate_address();
    Daemon::serve(&format!("--cluster worker=127.0.0.1:0,{peer} --job worker --task 0"));
}

#[test]
fn a_target_without_a_port_uses_the_port_flag() {
    let address = allocate_address();
    let (host, port) = (address.ip(), address.port());
    let _server = Daemon::serve(&format!("--listen {address}"));
    for subcommand in ["list", "health"] {
        run_devd(&format!("{subcommand} --target {host} --port {port}")).assert_exit_code(0);
        run_devd(&format!("{subcommand} --target {address} --port 1")).assert_exit_code(0);
    }
    run_devd(&format!("list --target {host} --port {} --port-offset 5", port - 5))
        .assert_exit_code(0);
    let _default_port_server = Daemon::serve(&format!("--listen {host}:2222"));
    run_devd(&format!("list --target {host}")).assert_exit_code(0);
}

#[test]
fn a_list_of_targets_names_the_cluster_flag() {
    let output = run_devd("list --target a:1,b:1");
    assert_contains(&output.assert_exit_code(2).stderr, &["--cluster"]);
    assert!(!output.stderr.contains("IPv6"), "{}", output.stderr);
}

#[test]
fn a_saved_listing_keeps_a_numeric_host() {
    let text = r#"{"tasks": [{"name": "a/0", "address": "10.0.0.010:2222", "state": "refused"}]}"#;
    let listing = json!(devd::Listing::from_json(text).unwrap());
    assert_eq!(listing["tasks"][0]["address"], "10.0.0.010:2222");
}
