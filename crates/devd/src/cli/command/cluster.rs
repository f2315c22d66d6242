//! `devd cluster`.

use std::collections::BTreeSet;
use std::io::{self, Write};

use devd_core::hostlist;
use devd_core::name::fold_tasks;
use devd_transport::SystemNetwork;

use crate::ClusterSpec;
use crate::cli::args::ClusterArgs;
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, Format, OutputArgs};

#[derive(clap::Args)]
pub(crate) struct Cluster {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Cluster {
    pub(super) async fn run(self) -> CommandResult {
        let Some(source) = self.cluster.parse_source()? else {
            devd_core::bail_input!(
                "usage",
                "give a cluster spec with --cluster, such as --cluster env"
            );
        };
        let cluster_spec = source.load(&SystemNetwork::default()).await?;
        cluster_spec.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let members = cluster_spec.cluster.members();
        // Kubeflow gives a chief a sparseCluster that names the own task and has no addresses.
        if members.is_empty() && !(cluster_spec.partial && cluster_spec.own.is_some()) {
            devd_core::bail_input!("no_tasks", "the cluster has no tasks");
        }
        match self.output.output {
            Format::Json => output::print_json(&cluster_spec)?,
            Format::Name => output::print_stdout(|out| {
                members.iter().try_for_each(|member| writeln!(out, "{}", member.id))
            })?,
            format => {
                output::print_table(|out| write_rows(out, &cluster_spec, format == Format::Table))?
            }
        }
        Ok(true)
    }
}

/// Writes one row for each job if `fold_jobs`, and otherwise one for each task.
fn write_rows(out: &mut dyn Write, cluster_spec: &ClusterSpec, fold_jobs: bool) -> io::Result<()> {
    writeln!(out, "TASKS\tHOSTS\tPORTS")?;
    for members in
        cluster_spec.cluster.members().chunk_by(|a, b| fold_jobs && a.id.job() == b.id.job())
    {
        let ports: BTreeSet<u64> =
            members.iter().map(|member| member.address.port().into()).collect();
        let tasks = fold_tasks(members.iter().map(|member| &member.id));
        let hosts = hostlist::fold_hosts(members.iter().map(|member| member.address.host()));
        writeln!(out, "{tasks}\t{hosts}\t{}", hostlist::fold_numbers(ports, 0))?;
    }
    cluster_spec.own.iter().try_for_each(|own| match cluster_spec.cluster.get(own) {
        Some(member) => writeln!(out, "this task: {} at {}", own.short_name(), member.address),
        None => writeln!(out, "this task: {}, which has no address", own.short_name()),
    })
}
