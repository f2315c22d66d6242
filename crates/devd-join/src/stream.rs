//! A participant's authenticated stream to the coordinator.

use std::time::Duration;

use devd_core::{Address, State};
use devd_proto::v1::coordinator_message::Body as CoordinatorBody;
use devd_proto::v1::join_service_client::JoinServiceClient;
use devd_proto::v1::rank_message::{Authentication, Body as RankBody};
use devd_proto::v1::{CoordinatorMessage, RankMessage};
use devd_transport::{Connection, PeerFailure};
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::auth::{Role, Transcript, generate_random_bytes};
use crate::rank::Rank;

const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub(crate) struct CoordinatorStream {
    /// The index in the port sequence at which the coordinator listens.
    pub port_index: usize,
    /// Identifies the check that the coordinator runs.
    pub attempt_id: u64,
    address: Address,
    /// Unbounded, but a participant sends only in response to the coordinator's messages.
    outbound: mpsc::UnboundedSender<RankMessage>,
    inbound: Streaming<CoordinatorMessage>,
}

impl CoordinatorStream {
    /// Connects to one port of the sequence and authenticates, each within `timeout`. Nothing
    /// about the rank is sent until the peer has proved that it is this job's coordinator.
    pub(crate) async fn open(
        rank: &Rank,
        port_index: usize,
        timeout: Duration,
    ) -> Result<Self, PeerFailure> {
        let address = &rank.coordinator_addresses[port_index];
        let connection = rank.config.dialer.connect(address, timeout).await?;
        let handshake = Box::pin(Self::authenticate(rank, port_index, connection));
        let result = tokio::time::timeout(timeout, handshake).await;
        result.map_err(|_| PeerFailure::silent(address, timeout))?
    }

    async fn authenticate(
        rank: &Rank,
        port_index: usize,
        connection: Connection,
    ) -> Result<Self, PeerFailure> {
        let address = &rank.coordinator_addresses[port_index];
        let (outbound, mut requests) = mpsc::unbounded_channel();
        let requests = futures_util::stream::poll_fn(move |cx| requests.poll_recv(cx));
        let mut client =
            JoinServiceClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let response = client.join(requests).await;
        let inbound =
            response.map_err(|status| PeerFailure::from_status(address, &status))?.into_inner();
        let mut stream =
            Self { port_index, attempt_id: 0, address: address.clone(), outbound, inbound };

        let create_malformed = |reason| PeerFailure::malformed(address, reason);
        let Some(CoordinatorBody::Challenge(challenge)) = stream.receive_message().await? else {
            return Err(create_malformed("expected a challenge"));
        };
        let transcript = Transcript {
            port_index,
            coordinator_nonce: (challenge.nonce.try_into())
                .map_err(|_| create_malformed("the nonce has the wrong length"))?,
            participant_nonce: generate_random_bytes()
                .map_err(|error| PeerFailure::new(State::Unreachable, error.to_string()))?,
        };
        stream.send_message(RankBody::Authentication(Authentication {
            nonce: transcript.participant_nonce.into(),
            proof: rank.key.compute_proof(Role::Participant, &transcript),
        }));
        match stream.receive_message().await? {
            Some(CoordinatorBody::Admission(admission))
                if rank.key.verify_proof(Role::Coordinator, &transcript, &admission.proof) =>
            {
                Ok(Self { attempt_id: admission.attempt_id, ..stream })
            }
            _ => Err(create_malformed("it did not prove that it is this job's coordinator")),
        }
    }

    /// Queues `body`. If the stream has ended, [`Self::receive_message`] returns the reason.
    pub(crate) fn send_message(&self, body: RankBody) {
        let _ = self.outbound.send(RankMessage { body: Some(body) });
    }

    /// Returns `None` for a message of an unknown type. Cancelling this loses no message.
    pub(crate) async fn receive_message(&mut self) -> Result<Option<CoordinatorBody>, PeerFailure> {
        match self.inbound.message().await {
            Ok(Some(message)) => Ok(message.body),
            Ok(None) => {
                let detail = format!("{} ended the stream without a verdict", self.address);
                Err(PeerFailure::new(State::Invalid, detail))
            }
            Err(status) => Err(PeerFailure::from_status(&self.address, &status)),
        }
    }
}
