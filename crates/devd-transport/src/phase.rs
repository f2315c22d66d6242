//! The phase of a request, which determines the reported cause of a timeout.

use std::time::Duration;

use devd_core::{Address, State};
use parking_lot::Mutex;

use crate::failure::PeerFailure;

/// The step that a request is waiting on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The host name lookup.
    Resolving,
    /// The TCP handshake.
    #[default]
    Connecting,
    /// The TLS handshake.
    Handshaking,
    /// The reply.
    AwaitingReply,
}

impl Phase {
    /// The failure of a request to `address` that is still in this phase after `timeout`.
    pub fn describe_timeout(self, address: &Address, timeout: Duration) -> PeerFailure {
        let rounded_millis = (timeout.as_millis() as u64 + 5) / 10 * 10;
        let timeout = Duration::from_millis(rounded_millis.max(1));
        let (state, cause) = match self {
            Self::Resolving => (
                State::Unresolved,
                format!("the lookup of the name '{}' did not finish", address.host()),
            ),
            Self::Connecting => (State::Unreachable, format!("no TCP connection to {address}")),
            Self::Handshaking => {
                (State::Silent, format!("connected to {address}, but no TLS handshake"))
            }
            Self::AwaitingReply => return PeerFailure::silent(address, timeout),
        };
        PeerFailure::new(state, format!("{cause} within {timeout:?}"))
    }
}

/// A [`Phase`] that a request updates while others read it.
#[derive(Default)]
pub struct PhaseCell(Mutex<Phase>);

impl PhaseCell {
    /// The current phase.
    pub fn get(&self) -> Phase {
        *self.0.lock()
    }

    /// Enters `phase`.
    pub fn set(&self, phase: Phase) {
        *self.0.lock() = phase;
    }
}
