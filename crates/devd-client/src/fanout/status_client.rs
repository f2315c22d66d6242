//! `GetStatus` for one address: its pooled connection, its cached inventory, and one attempt.

use std::sync::Arc;
use std::time::Duration;

use devd_core::{Address, InputError, Inventory, InventorySnapshot, bail_input, limits};
use devd_proto::convert::{self, from_unix_ms};
use devd_proto::tensorflow::worker_service_client::WorkerServiceClient;
use devd_proto::tensorflow::{GetStatusRequest, GetStatusResponse};
use devd_proto::v1::{InventoryRequest, PendingRefresh};
use devd_transport::{Connection, DialError, PeerFailure, Phase, PhaseCell, is_connection_lost};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::config::LocalInventorySource;
use super::context::FanoutContext;
use crate::error::BusyError;
use crate::timestamp::Timestamp;

/// Options for one `GetStatus` request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RequestOptions {
    /// How long the peer may withhold an unchanged inventory.
    pub(super) long_poll_duration: Duration,
    /// 0 to start a refresh of the peer's probes, or the id of a pending one.
    pub(super) refresh_id: Option<u64>,
    /// Whether the connection stays open after the reply.
    pub(super) keeps_connection: bool,
}

pub(crate) struct StatusReply {
    pub(super) snapshot: InventorySnapshot,
    pub(super) pending_refresh: Option<PendingRefresh>,
}

pub(super) enum AttemptError {
    /// The peer, or the path to it, failed.
    Peer(PeerFailure),
    /// The connection ended during the request, so a new one may succeed.
    ConnectionLost(PeerFailure),
    /// This machine has no file descriptor or buffer for a socket.
    Socket(std::io::Error),
    /// The inventory does not fit in this process's budget.
    Busy(BusyError),
}

/// The result of one attempt, and the earliest time at which it can have been true.
pub(super) struct Attempt {
    pub(super) result: Result<StatusReply, AttemptError>,
    pub(super) observed_at: Timestamp,
}

/// How an attempt reaches the peer.
pub(super) enum PeerTransport {
    Local(Arc<dyn LocalInventorySource>),
    Pooled(Connection),
    Dial(OwnedSemaphorePermit),
}

pub(super) struct StatusClient {
    pub(super) address: Address,
    /// Whether an untrusted client sent the address, which must then be in the allowlist.
    is_restricted: bool,
    local_source: Option<Arc<dyn LocalInventorySource>>,
    /// The phase of the latest attempt.
    pub(super) phase: PhaseCell,
    cache: Mutex<PeerCache>,
}

#[derive(Default)]
struct PeerCache {
    connection: Option<Connection>,
    inventory: Option<KnownInventory>,
    /// The inventory's share of the engine's memory budget.
    memory_permit: Option<OwnedSemaphorePermit>,
}

/// The last inventory and the peer's digest of it, so that an unchanged one is not resent.
#[derive(Clone)]
struct KnownInventory {
    digest: u64,
    inventory: Arc<Inventory>,
}

impl StatusClient {
    pub(super) fn new(
        address: Address,
        is_restricted: bool,
        local_source: Option<Arc<dyn LocalInventorySource>>,
    ) -> Self {
        let (phase, cache) = Default::default();
        Self { address, is_restricted, local_source, phase, cache }
    }

    pub(super) fn is_local(&self) -> bool {
        self.local_source.is_some()
    }

    /// The transport that needs no new connection, if there is one.
    pub(super) fn get_open_transport(&self) -> Option<PeerTransport> {
        if let Some(source) = &self.local_source {
            return Some(PeerTransport::Local(source.clone()));
        }
        let pooled = self.cache.lock().connection.clone();
        pooled.filter(|connection| !connection.is_closed()).map(PeerTransport::Pooled)
    }

    /// Drops the pooled connection, which closes once no request uses it.
    pub(super) fn disconnect(&self) {
        self.cache.lock().connection = None;
    }

    pub(super) async fn fetch_inventory(
        &self,
        context: &FanoutContext,
        transport: PeerTransport,
        options: RequestOptions,
    ) -> Attempt {
        let started_at = Timestamp::now();
        let known = self.cache.lock().inventory.clone();
        let request = InventoryRequest {
            known_digest: known.as_ref().map_or(0, |known| known.digest),
            hold_ms: options.long_poll_duration.as_millis() as u32,
            refresh_id: options.refresh_id,
        };
        let result = match self.send_request(context, transport, request).await {
            Ok((response, connection)) => {
                self.store_response(context, response, known.as_ref(), connection, options)
            }
            Err(error) => Err(error),
        };
        // An unchanged inventory was sent at the end of the long poll, however late it arrived.
        let is_unchanged = matches!((&result, &known), (Ok(reply), Some(known))
            if Arc::ptr_eq(&reply.snapshot.inventory, &known.inventory));
        let observed_at = match is_unchanged {
            true => {
                let long_poll_end = started_at.instant + options.long_poll_duration;
                started_at.with_instant(long_poll_end.min(Instant::now()))
            }
            false => started_at,
        };
        Attempt { result, observed_at }
    }

    async fn send_request(
        &self,
        context: &FanoutContext,
        transport: PeerTransport,
        request: InventoryRequest,
    ) -> Result<(GetStatusResponse, Option<Connection>), AttemptError> {
        let config = &context.config;
        let connection = match transport {
            PeerTransport::Local(source) => {
                self.phase.set(Phase::AwaitingReply);
                let devd = Some(source.fetch_inventory(request).await);
                return Ok((GetStatusResponse { devd, ..GetStatusResponse::default() }, None));
            }
            PeerTransport::Pooled(connection) => connection,
            PeerTransport::Dial(fd_permit) => {
                let allowlist = self.is_restricted.then_some(config.allowlist.as_slice());
                // Boxed, so that the state of a dial is not part of every peer's task.
                Box::pin(config.dialer.dial(&self.address, allowlist, Some(fd_permit), &self.phase))
                    .await
                    .map_err(|error| match error {
                        DialError::Peer(failure) => AttemptError::Peer(failure),
                        DialError::Socket(error) => AttemptError::Socket(error),
                    })?
            }
        };
        self.phase.set(Phase::AwaitingReply);
        let request = GetStatusRequest { devd: Some(request) };
        let mut client = WorkerServiceClient::new(connection.clone())
            .max_decoding_message_size(limits::MAX_REPLY_BYTES);
        match Box::pin(client.get_status(request)).await {
            Ok(response) => Ok((response.into_inner(), Some(connection))),
            Err(status) => Err(match PeerFailure::from_status(&self.address, &status) {
                failure if is_connection_lost(&status) => AttemptError::ConnectionLost(failure),
                failure => AttemptError::Peer(failure),
            }),
        }
    }

    /// Validates `response`, and caches its inventory and `connection`.
    fn store_response(
        &self,
        context: &FanoutContext,
        mut response: GetStatusResponse,
        known: Option<&KnownInventory>,
        connection: Option<Connection>,
        options: RequestOptions,
    ) -> Result<StatusReply, AttemptError> {
        let has_inventory = response.devd.as_ref().is_none_or(|reply| reply.task.is_some());
        let memory_permit = has_inventory
            .then(|| context.reserve_inventory(response.encoded_len()))
            .transpose()
            .map_err(AttemptError::Busy)?;
        let reply = response.devd.as_mut();
        let probed_at = reply.as_ref().and_then(|reply| from_unix_ms(reply.probed_at_unix_ms?));
        let pending_refresh = reply.and_then(|reply| reply.pending_refresh.take());
        let decoded = decode_inventory(response, known)
            .map_err(|error| AttemptError::Peer(PeerFailure::malformed(&self.address, error)))?;
        let snapshot = InventorySnapshot { inventory: decoded.inventory.clone(), probed_at };

        let keeps_connection = (options.keeps_connection || pending_refresh.is_some())
            && !context.fd_budget.is_exhausted();
        let mut cache = self.cache.lock();
        *cache = PeerCache {
            connection: connection.filter(|_| keeps_connection),
            inventory: Some(decoded),
            memory_permit: memory_permit.or(cache.memory_permit.take()),
        };
        Ok(StatusReply { snapshot, pending_refresh })
    }
}

/// Decodes devd's or TensorFlow's reply. An unchanged inventory keeps the allocation of `known`.
fn decode_inventory(
    response: GetStatusResponse,
    known: Option<&KnownInventory>,
) -> Result<KnownInventory, InputError> {
    let (digest, inventory) = match response.devd {
        Some(reply) => (
            reply.digest,
            reply.task.map(|task| convert::task::decode_inventory(*task)).transpose()?,
        ),
        None => (0, Some(convert::tensorflow::decode_worker_devices(response.device_attributes)?)),
    };
    let inventory = match (inventory, known) {
        (Some(inventory), Some(known)) if inventory == *known.inventory => known.inventory.clone(),
        (Some(inventory), _) => Arc::new(inventory),
        (None, Some(known)) if known.digest == digest => known.inventory.clone(),
        (None, _) => bail_input!("wrong_shape", "the reply has no inventory"),
    };
    Ok(KnownInventory { digest, inventory })
}
