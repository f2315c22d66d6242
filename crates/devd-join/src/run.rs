//! Selects a rank's role, and binds the coordinator's port.

use std::net::SocketAddr;
use std::time::Duration;

use devd_client::Error;
use devd_core::launcher::PortUse;
use devd_core::{InputError, bail_input};
use devd_transport::get_fd_limit;

use crate::config::{JoinConfig, JoinOutcome};
use crate::coordinator::{BoundPort, run_coordinator};
use crate::participant::{find_coordinator, run_participant};
use crate::ports::select_bind_ip;
use crate::rank::Rank;
use crate::reporter::check_entry_port;
use crate::stream::CoordinatorStream;

/// How long the coordinator waits for the holder of a port to prove that it belongs to this job.
const HOLDER_PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// File descriptors for the probes and the runtime.
const RESERVED_FDS: usize = 32;

/// Runs one rank. Only the coordinator calls `on_progress`. When this returns a verdict, the
/// coordinator's port is free again.
pub async fn join(
    config: JoinConfig,
    on_progress: impl FnMut(&str) + Send,
) -> Result<JoinOutcome, Error> {
    config.check.validate()?;
    let rank = Rank::new(config)?;
    if rank.config.identity.is_coordinator
        && let Some(port) = bind_first_free_port(&rank).await?
    {
        tokio::select! {
            biased;
            report = Box::pin(run_coordinator(&rank, port, on_progress)) => {
                return Ok(JoinOutcome::Report(report?));
            }
            true = has_other_coordinator(&rank), if rank.config.identity.coordinator.is_foreign => {}
        }
    }
    Ok(run_participant(&rank).await)
}

/// Whether the coordinator's address leads to another process, which must learn of this duplicate.
async fn has_other_coordinator(rank: &Rank) -> bool {
    let stream = find_coordinator(rank).await;
    stream.is_ok_and(|stream| stream.attempt_id != rank.registration.process_id)
}

/// Returns `None` if this job already has a coordinator, which must learn of this duplicate.
async fn bind_first_free_port(rank: &Rank) -> Result<Option<BoundPort>, InputError> {
    let (config, identity) = (&rank.config, &rank.config.identity);
    check_fd_limit(identity.size, get_fd_limit())?;
    let mut errors: Vec<InputError> = Vec::new();
    for (port_index, address) in rank.coordinator_addresses.iter().enumerate() {
        let bind_address = match config.listen {
            Some(listen) if *address == identity.coordinator.address => listen,
            Some(listen) => SocketAddr::new(listen.ip(), address.port()),
            None => SocketAddr::new(select_bind_ip(identity, address), address.port()),
        };
        match config.binder.bind(bind_address) {
            Ok(listener) => {
                let preferred = &identity.coordinator;
                let job_port_error = errors.first().filter(|_| preferred.port_use == PortUse::Job);
                let has_other_entry = config.listen.is_none()
                    && identity
                        .entry
                        .as_ref()
                        .is_some_and(|e| e.port() != preferred.address.port());
                let port_error = (job_port_error.map(|error| error.to_string().into()))
                    .or_else(|| has_other_entry.then(|| check_entry_port(config))?);
                return Ok(Some(BoundPort { listener, port_index, port_error }));
            }
            Err(error) => errors.push(error),
        }
        if CoordinatorStream::open(rank, port_index, HOLDER_PROBE_TIMEOUT).await.is_ok() {
            return Ok(None);
        }
    }
    Err(errors.swap_remove(0).with_context("the coordinator has no free port"))
}

/// Otherwise the ranks that cannot connect would be reported as absent.
fn check_fd_limit(size: u32, fd_limit: usize) -> Result<(), InputError> {
    let required_count = size as usize + RESERVED_FDS;
    if fd_limit < required_count {
        bail_input!(
            "too_many",
            "the coordinator of {size} ranks needs {required_count} file descriptors, but the limit is {fd_limit}; raise `ulimit -Hn`, or run one rank on each host"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_coordinator_needs_a_descriptor_for_each_rank() {
        assert_eq!([992, 993].map(|size| check_fd_limit(size, 1_024).is_ok()), [true, false]);
    }
}
