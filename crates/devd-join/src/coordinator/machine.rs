//! The coordinator's state machine. It does no I/O and reads no clock: times are arguments, as
//! offsets from the coordinator's start.
//!
//! Invariants:
//! - There is one verdict, and only processes that registered before it receive it.
//! - A report counts only while its stream is open, and only if it is recent.
//! - No rank is released before the listener is closed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::process::{Process, ProcessTable, SessionId, Status};
use crate::messages::{RankReport, Registration, Verdict};
use crate::timing::{RECONNECT_TIMEOUT, compute_idle_timeout};

/// How long after the last arrival a conflict is reported, so that more ranks get that verdict.
const CONFLICT_SETTLE_TIME: Duration = Duration::from_secs(2);
/// The minimum time for a rank to probe again, which may have to reload a driver.
const MIN_REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a failing verdict waits for acknowledgements. A rank that misses it fails anyway.
const FAILURE_DELIVERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub size: u32,
    pub wait: Duration,
    pub timeout: Duration,
}

impl Settings {
    /// How long before the last rank's arrival a report may have been probed. It grows with the
    /// size, because the ranks of a large job take a while to start.
    pub(super) fn get_max_report_age(&self) -> Duration {
        (Duration::from_secs(2) + Duration::from_millis(10) * self.size)
            .min(Duration::from_secs(30))
    }

    /// Longer than `timeout`, so that a stuck probe is reported as such.
    fn get_refresh_timeout(&self) -> Duration {
        MIN_REFRESH_TIMEOUT.max(self.timeout + Duration::from_secs(1))
    }

    /// A pass waits long enough for a rank to detect a dead stream and to reconnect.
    fn get_delivery_timeout(&self, verdict: &Verdict) -> Duration {
        match verdict.ok {
            true => compute_idle_timeout(self.timeout) + RECONNECT_TIMEOUT,
            false => FAILURE_DELIVERY_TIMEOUT,
        }
    }
}

/// What happened on one stream.
#[derive(Clone, Debug)]
pub(super) enum Event {
    Registered(Registration),
    Reported(RankReport),
    Acknowledged,
    Closed,
}

/// What to do on one stream.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Command {
    RequestReport,
    SendVerdict(Verdict),
    Release,
    Close,
}

/// An effect that the driver must perform, in order.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Send { session: SessionId, command: Command },
    CloseListener,
}

#[derive(Debug)]
enum Phase {
    /// Waiting for every rank's report.
    Collecting,
    /// Waiting for new reports in place of those that were too old at `reference_time`.
    Refreshing {
        reference_time: Duration,
        deadline: Duration,
    },
    /// Waiting for [`Machine::publish_verdict`].
    Evaluating,
    /// Waiting for the processes with the ids in `pending` to acknowledge `verdict`.
    Delivering {
        verdict: Verdict,
        pending: HashSet<u64>,
        deadline: Duration,
    },
    Finished,
}

pub(super) struct Machine {
    settings: Settings,
    phase: Phase,
    processes: ProcessTable,
    /// The open streams.
    sessions: HashMap<SessionId, SessionState>,
    /// When the first report of a stream last arrived.
    last_arrival: Duration,
    /// The smallest size that any process has stated.
    min_size: u32,
    actions: Vec<Action>,
}

struct SessionState {
    rank: u32,
    process_id: u64,
    has_reported: bool,
}

impl Machine {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Collecting,
            processes: ProcessTable::new(settings.size),
            sessions: HashMap::new(),
            last_arrival: Duration::ZERO,
            min_size: settings.size,
            actions: Vec::new(),
        }
    }

    pub(super) fn processes(&self) -> &ProcessTable {
        &self.processes
    }

    pub(super) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether the driver must now evaluate [`Self::processes`] and call [`Self::publish_verdict`].
    pub(super) fn needs_verdict(&self) -> bool {
        matches!(self.phase, Phase::Evaluating)
    }

    /// When [`Self::advance`] must be called next. `None` once the ranks are released.
    pub(super) fn get_next_deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::Collecting => {
                Some(self.get_ready_time().unwrap_or(Duration::MAX).min(self.settings.wait))
            }
            Phase::Refreshing { deadline, .. } | Phase::Delivering { deadline, .. } => {
                Some(deadline)
            }
            Phase::Evaluating => Some(Duration::ZERO),
            Phase::Finished => None,
        }
    }

    /// Records `event`. Call [`Self::advance`] after each batch of events.
    pub(super) fn handle_event(&mut self, now: Duration, session: SessionId, event: Event) {
        match event {
            Event::Registered(registration) => self.register_process(session, registration),
            Event::Reported(report) => self.record_report(now, session, report),
            Event::Acknowledged => {
                if let Phase::Delivering { pending, .. } = &mut self.phase
                    && let Some(state) = self.sessions.get(&session)
                {
                    pending.remove(&state.process_id);
                }
            }
            Event::Closed => {
                self.set_status(session, Status::Disconnected { since: now });
                self.sessions.remove(&session);
            }
        }
    }

    /// Makes every transition that is due at `now`.
    pub(super) fn advance(&mut self, now: Duration) {
        if matches!(self.phase, Phase::Collecting) && self.is_collection_over(now) {
            self.start_refresh(now);
        }
        match &self.phase {
            Phase::Refreshing { deadline, .. }
                if now >= *deadline || self.processes.counts().probing_processes == 0 =>
            {
                self.processes.update_all(|process| {
                    if process.status == Status::Probing {
                        process.status = Status::Overdue;
                    }
                });
                let is_over = self.is_collection_over(now);
                self.phase = if is_over { Phase::Evaluating } else { Phase::Collecting };
            }
            Phase::Delivering { pending, deadline, .. }
                if pending.is_empty() || now >= *deadline =>
            {
                self.phase = Phase::Finished;
                self.actions.push(Action::CloseListener);
                self.broadcast_command(&Command::Release);
            }
            _ => {}
        }
    }

    pub(super) fn publish_verdict(&mut self, now: Duration, verdict: Verdict) {
        let may_acknowledge = |process: &&Process| match process.status {
            Status::Disconnected { since } => now < since + RECONNECT_TIMEOUT,
            _ => true,
        };
        let pending = self.processes.iter().filter(may_acknowledge);
        let pending = pending.map(|process| process.registration.process_id).collect();
        self.broadcast_command(&Command::SendVerdict(verdict.clone()));
        let deadline = now + self.settings.get_delivery_timeout(&verdict);
        self.phase = Phase::Delivering { verdict, pending, deadline };
    }

    /// When the reports so far suffice for a verdict, if they do.
    fn get_ready_time(&self) -> Option<Duration> {
        let counts = self.processes.counts();
        if counts.has_conflict() {
            (counts.reported_processes >= self.min_size as usize)
                .then_some(self.last_arrival + CONFLICT_SETTLE_TIME)
        } else {
            (counts.reported_ranks == self.settings.size as usize).then_some(Duration::ZERO)
        }
    }

    fn is_collection_over(&self, now: Duration) -> bool {
        now >= self.settings.wait || self.get_ready_time().is_some_and(|time| now >= time)
    }

    /// The reference is the last arrival and not `now`, so that ranks that are slow to probe do
    /// not make each other's reports stale again and again.
    fn start_refresh(&mut self, now: Duration) {
        let is_ready = self.get_ready_time().is_some();
        let reference_time = if is_ready { self.last_arrival } else { now };
        let max_age = self.settings.get_max_report_age();
        self.processes.update_all(|process| {
            if is_stale(&process.status, reference_time, max_age) {
                process.status = Status::Probing;
                let session = process.session;
                self.actions.push(Action::Send { session, command: Command::RequestReport });
            }
        });
        let deadline = now + self.settings.get_refresh_timeout();
        self.phase = Phase::Refreshing { reference_time, deadline };
    }

    fn register_process(&mut self, session: SessionId, registration: Registration) {
        let Registration { process_id, rank, size, .. } = registration;
        let is_same = |process: &Process| process.registration.process_id == process_id;
        let previous_session =
            self.processes.get_processes(rank).iter().find(|p| is_same(p)).map(|p| p.session);
        match (&self.phase, previous_session) {
            (Phase::Collecting | Phase::Refreshing { .. }, _) => {}
            (Phase::Delivering { verdict, .. }, Some(_)) => {
                self.send_command(session, Command::SendVerdict(verdict.clone()));
            }
            // A new process may belong to the next check, and must not get this one's verdict.
            _ => return self.send_command(session, Command::Close),
        }
        if let Some(previous) = previous_session.filter(|id| self.sessions.remove(id).is_some()) {
            self.send_command(previous, Command::Close);
        }
        self.processes.update_rank(rank, |processes| {
            // A new process replaces those of its rank that are gone, as after a restart.
            let is_replaced = |process: &Process| {
                previous_session.is_none() && matches!(process.status, Status::Disconnected { .. })
            };
            processes.retain(|process| !is_same(process) && !is_replaced(process));
            processes.push(Process { registration, session, status: Status::Probing });
        });
        self.sessions.insert(session, SessionState { rank, process_id, has_reported: false });
        self.min_size = self.min_size.min(size);
    }

    fn record_report(&mut self, now: Duration, session: SessionId, report: RankReport) {
        let Some(state) = self.sessions.get_mut(&session) else { return };
        if !std::mem::replace(&mut state.has_reported, true) {
            self.last_arrival = now;
        }
        let status = Status::Reported { report, received_at: now };
        match self.phase {
            Phase::Refreshing { reference_time, .. }
                if is_stale(&status, reference_time, self.settings.get_max_report_age()) =>
            {
                self.send_command(session, Command::RequestReport);
            }
            _ => self.set_status(session, status),
        }
    }

    fn set_status(&mut self, session: SessionId, status: Status) {
        let Some(state) = self.sessions.get(&session) else { return };
        self.processes.update_rank(state.rank, |processes| {
            if let Some(process) = processes.iter_mut().find(|process| process.session == session) {
                process.status = status;
            }
        });
    }

    fn send_command(&mut self, session: SessionId, command: Command) {
        self.actions.push(Action::Send { session, command });
    }

    fn broadcast_command(&mut self, command: &Command) {
        let sessions = self.processes.iter().map(|process| process.session);
        let open_sessions = sessions.filter(|session| self.sessions.contains_key(session));
        self.actions.extend(
            open_sessions.map(|session| Action::Send { session, command: command.clone() }),
        );
    }
}

/// Whether `status` has a report that was probed more than `max_age` before `reference_time`.
fn is_stale(status: &Status, reference_time: Duration, max_age: Duration) -> bool {
    matches!(status, Status::Reported { report, received_at }
        if *received_at + max_age < reference_time.saturating_add(report.age))
}

#[cfg(test)]
mod tests;
