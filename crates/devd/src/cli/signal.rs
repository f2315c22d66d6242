//! Termination signals.

use tokio::signal::unix::{SignalKind, signal};

use super::exit_code::CommandError;

/// Installs handlers for SIGTERM and SIGINT, and returns a future that completes at the first one.
pub(super) fn listen_for_shutdown() -> Result<impl Future<Output = ()> + Unpin, CommandError> {
    let mut sigterm = signal(SignalKind::terminate()).map_err(CommandError::Output)?;
    let mut sigint = signal(SignalKind::interrupt()).map_err(CommandError::Output)?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = sigint.recv() => {}
        }
    }))
}
