//! Runs the commands in the README's `console` blocks, and compares their output and exit codes.

use crate::harness::{TestDirectory, build_command, run_command};

/// Splits `text` into lines without CPU details, ephemeral ports or column padding.
fn normalize_output(text: &str) -> Vec<String> {
    let normalize_line = |line: &str| {
        let line = line.split(" × CPU (").next().unwrap().split("127.0.0.1:").next().unwrap();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    text.lines().map(normalize_line).collect()
}

#[test]
fn readme_commands_produce_the_documented_output_and_exit_code() {
    let repository_root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let system_root = TestDirectory::new();
    system_root.write_file("sys/devices/system/cpu/online", "0-1");
    let readme = std::fs::read_to_string(format!("{repository_root}/README.md")).unwrap();
    let blocks =
        readme.split("```console\n").skip(1).map(|block| block.split("```").next().unwrap());
    let examples: Vec<_> = blocks
        .flat_map(|block| block.split("$ ").skip(1))
        .map(|example| example.split_once('\n').unwrap())
        .collect();
    assert!(examples.len() >= 3);
    for (command_line, documented_output) in examples {
        let mut arguments = command_line
            .trim_start_matches("cargo run --release -p devd --")
            .trim_start_matches("devd")
            .to_owned();
        if arguments.starts_with(" local") {
            arguments += &format!(" --once --root {system_root}");
        }
        // `--once` omits the hint.
        let expected_output: String = documented_output
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("try: "))
            .collect();
        let expects_failure = expected_output.starts_with("failed:")
            || expected_output.contains("the list is partial");
        let output = run_command(build_command(&arguments).current_dir(repository_root));
        output.assert_exit_code(expects_failure.into());
        assert_eq!(
            normalize_output(&output.stdout),
            normalize_output(&expected_output),
            "{command_line}"
        );
    }
}
