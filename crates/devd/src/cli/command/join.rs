//! `devd check --join`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devd_core::{Env, InputError, bail_input};
use devd_join::{
    JoinConfig, JoinOutcome, RankFlags, SlurmNetwork, SystemBinder, Token, join, resolve_identity,
};

use crate::cli::args::{QueryArgs, TaskArgs};
use crate::cli::signal::listen_for_shutdown;
use crate::{Check, Error, Sampler, UnavailableError};

const DEFAULT_WAIT: Duration = Duration::from_secs(60);

/// The flags that only `--join` reads.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct RankArgs {
    /// The host of rank 0, for a launcher that does not name it
    #[arg(long, value_name = "HOST[:PORT]")]
    coordinator: Option<String>,
    /// Admit only ranks that have the secret in this file [default: the variable DEVD_TOKEN]
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    task: TaskArgs,
}

impl RankArgs {
    /// Fails if any of these flags is given, for a check without `--join`.
    pub(super) fn reject_flags(&self) -> Result<(), InputError> {
        if self.coordinator.is_some() || self.token_file.is_some() {
            bail_input!("usage", "--coordinator and --token-file require --join");
        }
        if self.task.has_any_flag() {
            bail_input!(
                "usage",
                "--job, --task, --listen and --allow require --join; use --filter to select the tasks to check"
            );
        }
        Ok(())
    }

    pub(super) async fn run_rank(
        &self,
        check: Check,
        wait: Option<Duration>,
        query: &QueryArgs,
        on_progress: impl FnMut(&str) + Send,
    ) -> Result<JoinOutcome, Error> {
        let config = self.build_config(check, wait.unwrap_or(DEFAULT_WAIT), query).await?;
        let shutdown_signal = listen_for_shutdown().map_err(|_| {
            Error::internal("install signal handlers", "signal registration failed")
        })?;
        tokio::select! {
            outcome = join(config, on_progress) => outcome,
            () = shutdown_signal => Err(UnavailableError::Interrupted.into()),
        }
    }

    async fn build_config(
        &self,
        check: Check,
        wait: Duration,
        query: &QueryArgs,
    ) -> Result<JoinConfig, Error> {
        let env = Env::current();
        let token = Token::load(self.token_file.as_deref(), &env)?;
        let server = self.task.build_config(&query.cluster, &query.tls)?;
        let flags = RankFlags {
            identity: server.identity(),
            cluster: server.cluster,
            is_cluster_env: query.cluster.cluster == ["env"],
            coordinator: self.coordinator.clone(),
            port: query.cluster.port,
            port_offset: query.cluster.port_offset,
            wait,
        };
        let mut dialer = server.dialer;
        let identity = resolve_identity(&flags, &check, &env, &*dialer.network).await?;
        if env.get_non_empty("SLURM_JOB_ID").is_some() {
            let node_name = identity.coordinator.address.host();
            dialer.network = Arc::new(SlurmNetwork::new(dialer.network, node_name));
        }
        // Ranks on one host initialize the driver concurrently, which can take as long as
        // their startup.
        let probe_timeout = query.timeout.max(wait / 2);
        Ok(JoinConfig {
            identity,
            sampler: Sampler::start(&query.discovery.build_discovery(), Some(probe_timeout))?,
            check,
            wait,
            timeout: query.timeout,
            token,
            allow: server.allow,
            listen: flags.identity.listen,
            dialer,
            binder: Arc::new(SystemBinder),
        })
    }
}
