//! Parses the command line and runs the command.

use std::ffi::OsString;

use clap::FromArgMatches;

use super::command::{Cli, build_definition};
use super::exit_code::{CommandError, CommandResult, get_exit_code};
use super::{logs, output};

/// Runs the command line `args`, whose first element is the program name, and returns the exit code.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome =
        parse_args(args.into_iter().collect()).map_err(CommandError::Usage).and_then(run_command);
    match &outcome {
        Ok(_) => {}
        Err(CommandError::Usage(error)) => _ = error.print(),
        Err(CommandError::Failed(error)) => output::print_stderr(format_args!("devd: {error}")),
        Err(CommandError::Output(error)) => output::print_stderr(format_args!("devd: {error}")),
    }
    get_exit_code(&outcome)
}

fn run_command(cli: Cli) -> CommandResult {
    logs::init_logging(&cli.logs, cli.command.is_server());
    devd_transport::raise_fd_limit();
    // A single-threaded runtime has the lowest latency and memory use. Fan-outs and CPU-bound work
    // run on other threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(CommandError::Output)?;
    let outcome = runtime.block_on(cli.command.run());
    // Dropping the runtime would wait for a blocked DNS lookup.
    runtime.shutdown_background();
    outcome
}

/// Parses `args`. The subcommand defaults to `serve` if the first argument is a flag, or if there
/// is no argument and a variable such as `DEVD_JOB` is set.
fn parse_args(mut args: Vec<OsString>) -> Result<Cli, clap::Error> {
    let definition = build_definition();
    let is_subcommand = |arg: &OsString| {
        definition.find_subcommand(arg).is_some()
            || ["help", "-h", "--help", "-V", "--version"].iter().any(|name| arg == name)
    };
    let has_prefix = |arg: &OsString, prefix| arg.to_string_lossy().starts_with(prefix);
    let has_server_variable = ["DEVD_JOB", "DEVD_TASK", "DEVD_CLUSTER", "DEVD_LISTEN"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    match args.get(1) {
        None if has_server_variable => args.push("serve".into()),
        None => args.push("--help".into()),
        Some(first) if is_subcommand(first) => {}
        Some(first) if has_prefix(first, "--log-") && args[1..].iter().any(is_subcommand) => {}
        Some(first) if has_prefix(first, "-") => args.insert(1, "serve".into()),
        Some(_) => {}
    }
    Cli::from_arg_matches(&definition.try_get_matches_from(args)?)
}
