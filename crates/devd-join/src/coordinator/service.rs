//! `devd.v1.JoinService`: authenticates each stream, and relays between it and the driver.

use std::sync::Arc;

use devd_core::InputError;
use devd_proto::v1::coordinator_message::{
    self, Admission, Body as CoordinatorBody, Challenge, Heartbeat, Release, ReportRequest,
};
use devd_proto::v1::join_service_server::JoinService;
use devd_proto::v1::rank_message::Body as RankBody;
use devd_proto::v1::{CoordinatorMessage, RankMessage};
use devd_server::JoinServer;
use devd_transport::REFUSAL_HEADER;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::admission::PendingConnections;
use super::machine::{Command, Event};
use super::process::SessionId;
use crate::auth::{JobKey, Nonce, Role, Transcript, generate_random_bytes};
use crate::messages::{Registration, ReportDecoder};
use crate::timing::HEARTBEAT_INTERVAL;

/// A message from a stream to the driver.
pub(super) struct SessionEvent {
    pub session: SessionId,
    pub event: Event,
    /// The stream's command queue, with its registration.
    pub commands: Option<mpsc::UnboundedSender<Command>>,
}

/// What the streams of one coordinator share.
pub(super) struct ServiceState {
    pub key: JobKey,
    pub port_index: usize,
    pub attempt_id: u64,
    pub pending_connections: PendingConnections,
    /// Unbounded, so that a destructor can send. Only authenticated streams have events.
    pub events: mpsc::UnboundedSender<SessionEvent>,
}

pub(super) struct CoordinatorService(pub Arc<ServiceState>);

#[tonic::async_trait]
impl JoinService for CoordinatorService {
    type JoinStream = BoxStream<'static, Result<CoordinatorMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<RankMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let id = JoinServer::get_connection_id(&request)
            .filter(|&id| self.0.pending_connections.claim_stream(id))
            .ok_or_else(|| Status::resource_exhausted("a connection may have only one stream"))?;
        let nonce: Nonce =
            generate_random_bytes().map_err(|error| Status::internal(error.to_string()))?;
        let session = Session {
            id,
            service: self.0.clone(),
            inbound: request.into_inner(),
            challenge_nonce: Some(nonce),
            commands: None,
            report_decoder: ReportDecoder::default(),
        };
        // The response body owns the session, so a reset or a lost connection drops it.
        let bodies = stream::try_unfold(session, async |mut session| {
            Ok(session.produce_message().await?.map(|body| (body, session)))
        });
        let challenge = CoordinatorBody::Challenge(Challenge { nonce: nonce.into() });
        let bodies = stream::iter([Ok(challenge)]).chain(bodies);
        let messages = bodies.map(|body| body.map(|body| CoordinatorMessage { body: Some(body) }));
        Ok(Response::new(messages.boxed()))
    }
}

struct Session {
    id: SessionId,
    service: Arc<ServiceState>,
    inbound: Streaming<RankMessage>,
    /// Set until the rank has authenticated.
    challenge_nonce: Option<Nonce>,
    /// Set once the rank has registered.
    commands: Option<mpsc::UnboundedReceiver<Command>>,
    report_decoder: ReportDecoder,
}

impl Session {
    /// Handles the rank's messages until there is one to send. `None` ends the stream.
    async fn produce_message(&mut self) -> Result<Option<CoordinatorBody>, Status> {
        if let Some(nonce) = self.challenge_nonce.take() {
            return self.authenticate_rank(nonce).await.map(Some);
        }
        let heartbeat_at = Instant::now() + HEARTBEAT_INTERVAL;
        loop {
            let receive_command = async {
                match &mut self.commands {
                    Some(commands) => commands.recv().await,
                    None => std::future::pending().await,
                }
            };
            let message = tokio::select! {
                biased;
                command = receive_command => return Ok(command.and_then(encode_command)),
                message = self.inbound.message() => message?,
                () = sleep_until(heartbeat_at) => {
                    return Ok(Some(CoordinatorBody::Heartbeat(Heartbeat {})));
                }
            };
            let Some(message) = message else { return Ok(None) };
            self.handle_message(message.body).map_err(create_denial)?;
        }
    }

    async fn authenticate_rank(
        &mut self,
        coordinator_nonce: Nonce,
    ) -> Result<CoordinatorBody, Status> {
        let ServiceState { key, port_index, attempt_id, pending_connections, .. } = &*self.service;
        if let Some(RankMessage { body: Some(RankBody::Authentication(message)) }) =
            self.inbound.message().await?
            && let Ok(participant_nonce) = message.nonce.try_into()
            && let transcript =
                (Transcript { port_index: *port_index, coordinator_nonce, participant_nonce })
            && key.verify_proof(Role::Participant, &transcript, &message.proof)
        {
            pending_connections.mark_authenticated(self.id);
            let proof = key.compute_proof(Role::Coordinator, &transcript);
            return Ok(CoordinatorBody::Admission(Admission { proof, attempt_id: *attempt_id }));
        }
        Err(create_denial("this coordinator has another job id or token"))
    }

    fn handle_message(&mut self, body: Option<RankBody>) -> Result<(), InputError> {
        match body {
            Some(RankBody::Registration(message)) if self.commands.is_none() => {
                let event = Event::Registered(Registration::decode(message)?);
                let (sender, receiver) = mpsc::unbounded_channel();
                self.commands = Some(receiver);
                self.send_event(event, Some(sender));
            }
            Some(RankBody::ReportChunk(chunk)) => {
                if let Some(report) = self.report_decoder.push_chunk(chunk)? {
                    self.send_event(Event::Reported(report), None);
                }
            }
            Some(RankBody::VerdictAck(_)) => self.send_event(Event::Acknowledged, None),
            _ => {}
        }
        Ok(())
    }

    fn send_event(&self, event: Event, commands: Option<mpsc::UnboundedSender<Command>>) {
        let _ = self.service.events.send(SessionEvent { session: self.id, event, commands });
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.commands.is_some() {
            self.send_event(Event::Closed, None);
        }
    }
}

fn encode_command(command: Command) -> Option<CoordinatorBody> {
    Some(match command {
        Command::RequestReport => CoordinatorBody::ReportRequest(ReportRequest {}),
        Command::SendVerdict(verdict) => CoordinatorBody::Verdict(coordinator_message::Verdict {
            ok: verdict.ok,
            summary: verdict.summary.into(),
        }),
        Command::Release => CoordinatorBody::Release(Release {}),
        Command::Close => return None,
    })
}

/// A status whose message a rank shows to its user.
fn create_denial(reason: impl ToString) -> Status {
    let mut status = Status::permission_denied(reason.to_string());
    status.metadata_mut().insert(REFUSAL_HEADER, MetadataValue::from_static("1"));
    status
}
