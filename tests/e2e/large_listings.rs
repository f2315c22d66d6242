//! Large listings under a limit on the address space.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{
    CommandOutput, TestDirectory, assert_contains, build_command, run_command, run_devd,
};

/// `devd ARGUMENTS` under `ulimit -v`. The limit is far below the size of the buffers that the
/// tests guard against, and one malloc arena keeps it independent of the thread count.
fn create_limited_command(arguments: &str) -> Command {
    let devd = build_command(arguments);
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 250000 && exec "$0" "$@""#]).env("MALLOC_ARENA_MAX", "1");
    shell.arg(devd.get_program()).args(devd.get_args());
    shell
}

#[test]
fn a_listing_larger_than_the_address_space_is_streamed() {
    let mut child = create_limited_command("check --inventory /dev/stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, padding) = (child.stdin.take().unwrap(), " ".repeat(128 << 10));
    let write_result = (0..2_100).try_for_each(|index| {
        let prefix = if index == 0 { r#"{"tasks": ["# } else { "," };
        write!(stdin, r#"{prefix}{padding}{{"name": "worker/{index}"}}"#)
    });
    let write_result = write_result.and_then(|()| stdin.write_all(b"]}"));
    drop(stdin);
    let output = CommandOutput::from(child.wait_with_output().unwrap());
    assert_contains(&output.assert_exit_code(0).stdout, &["2100 tasks"]);
    write_result.unwrap();
}

#[test]
fn topology_json_is_streamed() {
    let devices: Vec<_> =
        (0..1_000).map(|index| json!({"name": format!("/gpu:{index}")})).collect();
    let tasks: Vec<_> = (0..8)
        .map(|index| json!({"name": format!("worker/{index}"), "devices": devices}))
        .collect();
    let directory = TestDirectory::new();
    directory.write_file("listing.json", json!({"tasks": tasks}).to_string());
    let arguments = format!("topo -o json --inventory {directory}/listing.json");
    run_command(create_limited_command(&arguments).stdout(Stdio::null())).assert_exit_code(0);
}

#[test]
fn a_file_over_the_limit_is_rejected_unread() {
    let directory = TestDirectory::new();
    std::fs::File::create(directory.path("sparse.json")).unwrap().set_len((4 << 30) + 1).unwrap();
    let output = run_devd(&format!("list --inventory {directory}/sparse.json"));
    assert_contains(&output.assert_exit_code(2).stderr, &["limit of 4 GiB"]);
}
