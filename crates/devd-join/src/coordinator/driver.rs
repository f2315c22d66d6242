//! Runs the state machine: feeds it the streams' events and the time, and performs its actions.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devd_client::Error;
use devd_core::Text;
use devd_core::check::Report;
use devd_server::JoinServer;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::admission::{AUTHENTICATION_TIMEOUT, PendingConnections};
use super::evaluate::{evaluate_processes, summarize_report};
use super::machine::{Action, Command, Event, Machine, Settings};
use super::process::SessionId;
use super::service::{CoordinatorService, ServiceState, SessionEvent};
use crate::listener::Listener;
use crate::rank::Rank;
use crate::reporter::{PortCheck, Reporter};

/// Unauthenticated connections that are allowed in addition to one for each rank.
const SPARE_CONNECTIONS: usize = 256;
/// How long released ranks get to close their connections.
const CLIENT_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// The coordinator's own rank, which needs no connection.
const LOCAL_SESSION: SessionId = SessionId::MAX;

/// The port on which the coordinator listens.
pub(crate) struct BoundPort {
    pub listener: Box<dyn Listener>,
    /// The index in the port sequence.
    pub port_index: usize,
    /// Why a port that the job needs on this host could not be bound.
    pub port_error: Option<Text>,
}

pub(crate) async fn run_coordinator(
    rank: &Rank,
    port: BoundPort,
    on_progress: impl FnMut(&str) + Send,
) -> Result<Report, Error> {
    let config = &rank.config;
    let max_pending_count = config.identity.size as usize + SPARE_CONNECTIONS;
    let (event_sender, events) = mpsc::unbounded_channel();
    let service = Arc::new(ServiceState {
        key: rank.key.clone(),
        port_index: port.port_index,
        attempt_id: rank.registration.process_id,
        pending_connections: PendingConnections::new(max_pending_count),
        events: event_sender,
    });
    // Ranks, unauthenticated connections, and connections that are closing.
    let server = JoinServer::new(
        Arc::new(CoordinatorService(service.clone())),
        config.allow.clone(),
        config.dialer.tls.clone(),
        3 * max_pending_count,
    );
    let pending_connections = &service.pending_connections;
    let accept_connection = |io, client_ip| {
        pending_connections.track_connection(|| server.accept_connection(io, client_ip));
    };
    let expire_connections = async {
        loop {
            sleep(AUTHENTICATION_TIMEOUT / 10).await;
            pending_connections.close_expired_connections();
        }
    };
    let reporter = Reporter::default();
    let mut driver = Driver::new(rank, events, port.listener.run_accept_loop(&accept_connection));
    let report = tokio::select! {
        biased;
        never = reporter.run_probes(config, PortCheck::Completed(port.port_error)) => match never {},
        never = run_local_session(rank, &reporter, &service.events) => match never {},
        report = driver.run_machine(on_progress) => report,
        report = expire_connections => report,
    };
    pending_connections.close_all_connections();
    // Closing a rank's socket first could discard its Release, and cost it a reconnection.
    let _ = timeout(CLIENT_CLOSE_TIMEOUT, server.wait_until_idle()).await;
    server.close_connections().await;
    Ok(report)
}

struct Driver<'a> {
    rank: &'a Rank,
    machine: Machine,
    start: Instant,
    events: mpsc::UnboundedReceiver<SessionEvent>,
    command_queues: HashMap<SessionId, mpsc::UnboundedSender<Command>>,
    accept_loop: BoxFuture<'a, ()>,
}

impl<'a> Driver<'a> {
    fn new(
        rank: &'a Rank,
        events: mpsc::UnboundedReceiver<SessionEvent>,
        accept_loop: BoxFuture<'a, ()>,
    ) -> Self {
        let config = &rank.config;
        let settings =
            Settings { size: config.identity.size, wait: config.wait, timeout: config.timeout };
        let (machine, command_queues) = (Machine::new(settings), HashMap::new());
        Self { rank, machine, start: Instant::now(), events, command_queues, accept_loop }
    }

    /// Returns the report when the ranks have been released.
    async fn run_machine(&mut self, mut on_progress: impl FnMut(&str)) -> Report {
        let (config, mut report, mut shown_rank_count) = (&self.rank.config, Report::default(), 0);
        while let Some(deadline) = self.machine.get_next_deadline() {
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => self.handle_event(event),
                () = sleep_until(self.start + deadline) => {}
                // Last, so that a flood of connections cannot starve the other branches.
                () = &mut self.accept_loop => self.close_listener(),
            }
            while let Ok(event) = self.events.try_recv() {
                self.handle_event(event);
            }
            self.machine.advance(self.start.elapsed());
            if self.machine.needs_verdict() {
                report = evaluate_processes(config, self.machine.processes());
                let verdict = summarize_report(&report, &self.rank.registration.host);
                self.machine.publish_verdict(self.start.elapsed(), verdict);
            }
            self.perform_actions();
            let rank_count = self.machine.processes().counts().reported_ranks;
            if std::mem::replace(&mut shown_rank_count, rank_count) != rank_count {
                on_progress(&format!(
                    "{rank_count} of {} ranks have reported",
                    config.identity.size
                ));
            }
        }
        report
    }

    fn handle_event(&mut self, SessionEvent { session, event, commands }: SessionEvent) {
        self.command_queues.extend(commands.map(|commands| (session, commands)));
        if matches!(event, Event::Closed) {
            self.command_queues.remove(&session);
        }
        self.machine.handle_event(self.start.elapsed(), session, event);
    }

    fn perform_actions(&mut self) {
        for action in self.machine.take_actions() {
            match action {
                Action::Send { session, command } => {
                    let _ = self.command_queues.get(&session).map(|queue| queue.send(command));
                }
                Action::CloseListener => self.close_listener(),
            }
        }
    }

    fn close_listener(&mut self) {
        self.accept_loop = Box::pin(std::future::pending());
    }
}

/// Acts as the participant for the coordinator's own rank.
async fn run_local_session(
    rank: &Rank,
    reporter: &Reporter,
    events: &mpsc::UnboundedSender<SessionEvent>,
) -> Infallible {
    let send_event =
        |event, commands| _ = events.send(SessionEvent { session: LOCAL_SESSION, event, commands });
    let (command_sender, mut commands) = mpsc::unbounded_channel();
    send_event(Event::Registered(rank.registration.clone()), Some(command_sender.clone()));
    let mut is_report_due = true;
    loop {
        tokio::select! {
            biased;
            report = reporter.wait_for_report(), if is_report_due => {
                send_event(Event::Reported(report), None);
                is_report_due = false;
            }
            command = commands.recv() => match command {
                Some(Command::RequestReport) => {
                    reporter.request_refresh();
                    is_report_due = true;
                }
                Some(Command::SendVerdict(_)) => send_event(Event::Acknowledged, None),
                _ => {}
            }
        }
    }
}
