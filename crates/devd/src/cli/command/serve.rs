//! `devd serve`.

use std::io::Write;

use sd_notify::NotifyState;

use crate::cli::args::{ClusterArgs, DiscoveryArgs, HttpArgs, TaskArgs, TlsArgs};
use crate::cli::exit_code::CommandResult;
use crate::cli::output;
use crate::cli::signal::listen_for_shutdown;
use crate::{Sampler, Server, ServerConfig};

#[derive(clap::Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
    #[command(flatten)]
    http: HttpArgs,
}

impl Serve {
    pub(super) async fn run(self) -> CommandResult {
        let mut shutdown_signal = listen_for_shutdown()?;
        let sampler = Some(Sampler::start(&self.discovery.build_discovery(), None)?);
        let config = ServerConfig {
            sampler,
            http: self.http.build_config(),
            ..self.task.build_config(&self.cluster, &self.tls)?
        };
        let server = tokio::select! {
            server = Server::start(config) => server?,
            () = &mut shutdown_signal => return Ok(true),
        };

        // A write error on stdout must not stop the server.
        let _ = writeln!(std::io::stdout(), "listening on {}", server.address());
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        tracing::info!(
            "serving as {}; try `{}`",
            server.name(),
            output::format_list_command(&server, self.tls.tls.as_deref())
        );
        server
            .http_address()
            .iter()
            .for_each(|address| tracing::info!("the status page is at http://{address}/"));
        if self.cluster.cluster.is_empty()
            && let Err(error) = devd_core::name::check_portable("job name", server.name().job())
        {
            tracing::warn!("{error}");
        }

        shutdown_signal.await;
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        server.shutdown().await;
        Ok(true)
    }
}
