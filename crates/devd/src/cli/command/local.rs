//! `devd local`.

use devd_core::Text;

use crate::cli::args::{DiscoveryArgs, HttpArgs, TlsArgs};
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, Format, OutputArgs};
use crate::cli::signal::listen_for_shutdown;
use crate::cli::values;
use crate::{LocalCluster, Sampler, Session};

#[derive(clap::Args)]
pub(crate) struct Local {
    /// Job names and their task counts
    #[arg(value_name = "JOB=N", required = true, value_delimiter = ',', value_parser = values::parse_job_size)]
    jobs: Vec<(Text, u32)>,
    /// Exit after printing the listing
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
    #[command(flatten)]
    http: HttpArgs,
}

impl Local {
    pub(super) async fn run(self) -> CommandResult {
        let mut shutdown_signal = listen_for_shutdown()?;
        let sampler = Sampler::start(&self.discovery.build_discovery(), None)?;
        let cluster = tokio::select! {
            result = LocalCluster::start(&self.jobs, sampler, self.tls.build_dialer()?, self.http.build_config()) => result?,
            () = &mut shutdown_signal => return Ok(false),
        };
        let master = &cluster.servers[0];
        let mut session = Session::new().target(&master.target())?;
        if let Some(directory) = &self.tls.tls {
            session = session.tls(directory)?;
        }
        let listing = tokio::select! {
            listing = session.listing() => listing?,
            () = &mut shutdown_signal => return Ok(false),
        };
        drop(session);
        output::print_listing(&listing, self.output.output)?;

        let mut hints = format!("target: {}", master.target());
        if !self.once {
            hints += &format!(
                "\ntry:    {}",
                output::format_list_command(master, self.tls.tls.as_deref())
            );
            hints.extend(
                master.http_address().map(|address| format!("\npage:   http://{address}/")),
            );
        }
        match self.output.output {
            Format::Table | Format::Wide => output::print_stdout(|out| writeln!(out, "{hints}"))?,
            Format::Name | Format::Json => output::print_stderr(hints),
        }
        let is_complete = listing.is_complete();
        if self.once || output::is_stdout_closed() {
            return Ok(is_complete);
        }
        drop(listing);
        shutdown_signal.await;
        cluster.shutdown().await;
        Ok(is_complete)
    }
}
