//! Opening a connection: name lookup, TCP, TLS and HTTP/2.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use devd_core::{Address, State};
use http::uri::Scheme;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::RETRY_INTERVAL;
use crate::allowlist::{self, IpNet};
use crate::{
    Connection, Io, Network, PeerFailure, Phase, PhaseCell, SystemNetwork, Tls,
    is_resource_exhausted,
};

/// Limits the TCP connects that run in parallel with a first one that has had no response.
static PARALLEL_CONNECT_PERMITS: Semaphore = Semaphore::const_new(32);

/// Why a dial failed.
pub enum DialError {
    /// The peer, or the path to it, failed.
    Peer(PeerFailure),
    /// This machine has no file descriptor or buffer for a socket.
    Socket(io::Error),
}

impl From<PeerFailure> for DialError {
    fn from(failure: PeerFailure) -> Self {
        Self::Peer(failure)
    }
}

/// Opens connections: plaintext, or all of them with mutual TLS.
#[derive(Clone)]
pub struct Dialer {
    /// Name lookups and TCP.
    pub network: Arc<dyn Network>,
    /// The certificates, if any.
    pub tls: Option<Tls>,
}

impl Dialer {
    /// A dialer for the real network.
    pub fn new(tls: Option<Tls>) -> Self {
        Self { network: Arc::new(SystemNetwork::default()), tls }
    }

    /// Connects within `timeout`.
    pub async fn connect(
        &self,
        address: &Address,
        timeout: Duration,
    ) -> Result<Connection, PeerFailure> {
        let phase = PhaseCell::default();
        match tokio::time::timeout(timeout, self.dial(address, None, None, &phase)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(DialError::Peer(failure))) => Err(failure),
            Ok(Err(DialError::Socket(error))) => Err(PeerFailure::new(
                State::Unreachable,
                format!("this machine cannot open a socket: {error}"),
            )),
            Err(_) => Err(phase.get().describe_timeout(address, timeout)),
        }
    }

    /// Connects with no timeout. With an `allowlist`, only addresses in it are dialed. `fd_permit`
    /// is released when the socket closes.
    pub async fn dial(
        &self,
        address: &Address,
        allowlist: Option<&[IpNet]>,
        fd_permit: Option<OwnedSemaphorePermit>,
        phase: &PhaseCell,
    ) -> Result<Connection, DialError> {
        let mut ips = match address.ip() {
            Some(ip) => vec![ip],
            None => {
                phase.set(Phase::Resolving);
                self.resolve_host(address.host()).await?
            }
        };
        // The allowlist is applied to the resolved addresses, so a name cannot bypass it.
        let rejection = ips.iter().find_map(|&ip| allowlist::check_destination(ip, allowlist));
        ips.retain(|&ip| allowlist::check_destination(ip, allowlist).is_none());
        if let Some(reason) = rejection.filter(|_| ips.is_empty()) {
            return Err(PeerFailure::new(
                State::Denied,
                format!("{address} was not dialed: {reason}"),
            )
            .into());
        }

        phase.set(Phase::Connecting);
        let mut io =
            self.connect_tcp(&ips, address.port()).await.map_err(|error| match error.kind() {
                _ if is_resource_exhausted(&error) => DialError::Socket(error),
                io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => {
                    PeerFailure::new(State::Refused, format!("nothing is listening on {address}"))
                        .into()
                }
                kind => PeerFailure::new(
                    State::Unreachable,
                    format!("cannot connect to {address}: {kind}"),
                )
                .into(),
            })?;
        if let Some(tls) = &self.tls {
            phase.set(Phase::Handshaking);
            io = Box::pin(tls.connect(address, io)).await?;
        }
        phase.set(Phase::AwaitingReply);
        let scheme = if self.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP };
        let authority = address
            .to_string()
            .try_into()
            .unwrap_or_else(|_| http::uri::Authority::from_static("devd"));
        let connection = Connection::start(io, scheme, authority, fd_permit).await;
        connection.map_err(|status| PeerFailure::from_status(address, &status).into())
    }

    async fn resolve_host(&self, host: &str) -> Result<Vec<IpAddr>, DialError> {
        match self.network.resolve(host).await {
            Ok(ips) if !ips.is_empty() => Ok(ips),
            Err(error) if is_resource_exhausted(&error) => Err(DialError::Socket(error)),
            _ => Err(PeerFailure::new(
                State::Unresolved,
                format!("the name '{host}' does not resolve"),
            )
            .into()),
        }
    }

    /// Tries the addresses in order. While that has no response, further attempts run in parallel,
    /// since the kernel repeats a lost SYN only after seconds and a host may have a dead address.
    async fn connect_tcp(&self, ips: &[IpAddr], port: u16) -> io::Result<Box<dyn Io>> {
        let connect = |ip: &IpAddr| self.network.connect(SocketAddr::new(*ip, port));
        let sequential = async {
            let mut best_error: Option<io::Error> = None;
            for ip in ips {
                match connect(ip).await {
                    Ok(io) => return Ok(io),
                    Err(error) if is_resource_exhausted(&error) => return Err(error),
                    // A refusal is more informative than an address family that has no route.
                    Err(error) => {
                        best_error = best_error
                            .filter(|e| e.kind() == io::ErrorKind::ConnectionRefused)
                            .or(Some(error))
                    }
                }
            }
            Err(best_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into()))
        };
        let parallel = async {
            let mut next_attempt_at = Instant::now();
            for ip in ips.iter().cycle().skip(1) {
                next_attempt_at += RETRY_INTERVAL;
                sleep_until(next_attempt_at).await;
                if let Ok(_permit) = PARALLEL_CONNECT_PERMITS.try_acquire()
                    && let Ok(result) = tokio::time::timeout(RETRY_INTERVAL, connect(ip)).await
                {
                    match result {
                        // A host with several addresses may still be listening on another.
                        Err(error)
                            if ips.len() > 1
                                || error.kind() != io::ErrorKind::ConnectionRefused => {}
                        result => return result,
                    }
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = sequential => result,
            result = parallel => result,
        }
    }
}
