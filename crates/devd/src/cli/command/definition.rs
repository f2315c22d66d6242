//! The top-level clap definition, and dispatch to the subcommands.

use clap::{Arg, CommandFactory, Parser, Subcommand};

use super::{certs, check, cluster, health, list, local, manual, name, place, serve, topo, watch};
use crate::cli::exit_code::CommandResult;
use crate::cli::logs::LogArgs;

/// Reports which devices a cluster has, under which names, and which tasks are missing
#[derive(Parser)]
#[command(
    name = "devd",
    bin_name = "devd",
    version,
    override_usage = "devd <COMMAND>\n       devd --job <JOB> --task <N> [OPTIONS]   (the same as `devd serve`)",
    after_help = "Examples:\n  devd list\n  devd local worker=2 ps=1\n  devd check --cluster 'worker=gpu[01-16]' --expect GPU=8\n\nExit codes: 0 for a complete result, 1 for a partial result or a failed check, 2 for invalid usage or input."
)]
pub(in crate::cli) struct Cli {
    #[command(subcommand)]
    pub(in crate::cli) command: Command,
    #[command(flatten)]
    pub(in crate::cli) logs: LogArgs,
}

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// Run one task of a cluster, serving worker and master on one port
    #[command(
        after_help = "Example:\n  devd serve --cluster 'worker=gpu[01-16]' --allow 10.0.0.0/8"
    )]
    Serve(serve::Serve),
    /// Run a cluster in this process, on free loopback ports
    #[command(after_help = "Example:\n  devd local worker=2 ps=1 --simulate GPU=8")]
    Local(local::Local),
    /// List devices
    #[command(
        after_help = "Example:\n  devd list --target gpu01:2222 --where 'device.memory_free_bytes > 70 * GiB' -o name"
    )]
    List(list::List),
    /// Check that the cluster is complete, healthy and homogeneous
    #[command(
        after_help = "Example:\n  srun devd check --join --expect GPU=8 && srun python train.py"
    )]
    Check(check::Check),
    /// Print changes as they happen
    #[command(after_help = "Example:\n  devd watch --target gpu01:2222 -o json")]
    Watch(watch::Watch),
    /// Print each task's device-to-device links
    #[command(after_help = "Example:\n  devd topo --cluster 'worker=gpu[01-16]'")]
    Topo(topo::Topo),
    /// Resolve a partial name to one device
    #[command(after_help = "Example:\n  devd place /job:worker/gpu:0 --soft --target gpu01:2222")]
    Place(place::Place),
    /// Parse device names and merge them left to right
    #[command(after_help = "Example:\n  devd name /job:ps/gpu:1 /task:3 --canonical")]
    Name(name::Name),
    /// Parse and print a cluster spec without contacting any task
    #[command(after_help = "Example:\n  devd cluster --cluster env -o json")]
    Cluster(cluster::Cluster),
    /// Create a certificate authority and the files that --tls reads
    #[command(after_help = "Example:\n  devd certs /etc/devd/tls")]
    Certs(certs::Certs),
    /// Exit 0 if a server is serving
    #[command(after_help = "Example:\n  devd health --target 127.0.0.1:2222")]
    Health(health::Health),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  devd completions bash > /etc/bash_completion.d/devd")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(after_help = "Example:\n  devd man /usr/local/share/man/man1")]
    Man { directory: std::path::PathBuf },
}

impl Command {
    pub(in crate::cli) fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Local(_))
    }

    pub(in crate::cli) async fn run(self) -> CommandResult {
        match self {
            Self::Serve(command) => Box::pin(command.run()).await,
            Self::Local(command) => Box::pin(command.run()).await,
            Self::List(command) => Box::pin(command.run()).await,
            Self::Check(command) => Box::pin(command.run()).await,
            Self::Watch(command) => Box::pin(command.run()).await,
            Self::Topo(command) => Box::pin(command.run()).await,
            Self::Place(command) => Box::pin(command.run()).await,
            Self::Name(command) => command.run(),
            Self::Cluster(command) => Box::pin(command.run()).await,
            Self::Certs(command) => command.run(),
            Self::Health(command) => Box::pin(command.run()).await,
            Self::Completions { shell } => manual::print_completions(build_definition(), shell),
            Self::Man { directory } => manual::write_man_pages(build_definition(), &directory),
        }
    }
}

/// Builds the clap definition. Every flag of `serve`, and `--tls` and the log flags of every
/// command, can also be set through a `DEVD_` variable.
pub(in crate::cli) fn build_definition() -> clap::Command {
    let bind_if_shared = |arg: Arg| match arg.get_long() {
        Some("tls" | "log-level" | "log-format") => bind_env_variable(arg),
        _ => arg,
    };
    Cli::command().mut_args(bind_if_shared).mut_subcommands(|command| match command.get_name() {
        "serve" => command.mut_args(bind_env_variable),
        _ => command.mut_args(bind_if_shared),
    })
}

fn bind_env_variable(arg: Arg) -> Arg {
    let name =
        format!("DEVD_{}", arg.get_long().unwrap_or_default().replace('-', "_").to_uppercase());
    // Compose and systemd files often use an empty value to mean unset.
    if std::env::var_os(&name).is_some_and(|value| value.is_empty()) {
        arg
    } else {
        arg.env(name).hide_env_values(true)
    }
}
