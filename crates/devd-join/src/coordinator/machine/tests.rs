//! Drives the state machine through seeded schedules of faults, and checks its invariants.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const DEFAULT_SCHEDULE_COUNT: u64 = 5_000;
const WAIT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(3);

/// A simulated process.
struct Client {
    registration: Registration,
    session: Option<SessionId>,
    /// Whether it is killed or frozen, and so takes no further step.
    is_stopped: bool,
    probe_duration: Duration,
    probed_at: Duration,
    registered_before_verdict: bool,
    verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Connect,
    FinishProbe,
    Acknowledge,
    /// The connection ends for both sides, and the client reconnects.
    Reset,
    /// The client reconnects, while the coordinator considers the old connection open.
    Abandon,
    Kill,
    Freeze,
}

struct Simulation {
    random: fastrand::Rng,
    machine: Machine,
    now: Duration,
    clients: Vec<Client>,
    /// The client index and its step, by time and sequence number.
    steps: BTreeMap<(Duration, u64), (usize, Step)>,
    /// The source of sequence numbers and session ids.
    last_id: u64,
    verdict: Option<Verdict>,
    is_listening: bool,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.u32(1..7);
        Self {
            random,
            machine: Machine::new(Settings { size, wait: WAIT, timeout: TIMEOUT }),
            now: Duration::ZERO,
            clients: Vec::new(),
            steps: BTreeMap::new(),
            last_id: 0,
            verdict: None,
            is_listening: true,
        }
    }

    /// Schedules `step` after a random delay of up to `max_delay_ms`.
    fn schedule_step(&mut self, client_index: usize, step: Step, max_delay_ms: u64) {
        let time = self.now + Duration::from_millis(self.random.u64(..=max_delay_ms));
        self.schedule_step_at(client_index, step, time);
    }

    fn schedule_step_at(&mut self, client_index: usize, step: Step, time: Duration) {
        self.last_id += 1;
        self.steps.insert((time, self.last_id), (client_index, step));
    }

    /// Adds a client that has probed at time 0, and connects within `max_delay_ms`.
    fn add_client(&mut self, rank: u32, size: u32, max_delay_ms: u64) {
        let (index, job, host) = (self.clients.len(), "worker".into(), "host".into());
        let probe_duration_ms = self.random.choice([1, 1, 300, 4_000, 14_000]).unwrap();
        self.clients.push(Client {
            registration: Registration {
                process_id: index as u64,
                rank,
                size,
                job,
                host,
                entry: None,
            },
            session: None,
            is_stopped: false,
            probe_duration: Duration::from_millis(probe_duration_ms),
            probed_at: Duration::ZERO,
            registered_before_verdict: false,
            verdict: None,
        });
        self.schedule_step(index, Step::Connect, max_delay_ms);
    }

    fn add_faults(&mut self, faults: &[Step], max_delay_ms: u64) {
        for _ in 0..self.random.usize(..5) {
            let index = self.random.usize(..self.clients.len());
            let fault = *self.random.choice(faults).unwrap();
            self.schedule_step(index, fault, max_delay_ms);
        }
    }

    fn send_event(&mut self, client_index: usize, event: Event) {
        if let Some(session) = self.clients[client_index].session {
            self.machine.handle_event(self.now, session, event);
        }
    }

    fn send_report(&mut self, client_index: usize) {
        if let Some(age) = self.now.checked_sub(self.clients[client_index].probed_at) {
            self.send_event(
                client_index,
                Event::Reported(RankReport { age, ..Default::default() }),
            );
        }
    }

    fn run_step(&mut self, index: usize, step: Step) {
        let client = &mut self.clients[index];
        match step {
            _ if client.is_stopped => {}
            Step::Connect if client.session.is_some() || !self.is_listening => {}
            Step::Connect => {
                self.last_id += 1;
                client.session = Some(self.last_id);
                client.registered_before_verdict |= self.verdict.is_none();
                let registration = client.registration.clone();
                self.send_event(index, Event::Registered(registration));
                self.send_report(index);
            }
            Step::FinishProbe => self.send_report(index),
            Step::Acknowledge if client.verdict.is_some() => {
                self.send_event(index, Event::Acknowledged)
            }
            Step::Acknowledge => {}
            Step::Reset | Step::Abandon if client.session.is_none() => {}
            Step::Reset | Step::Abandon => {
                if matches!(step, Step::Reset) {
                    self.send_event(index, Event::Closed);
                }
                self.clients[index].session = None;
                self.schedule_step(index, Step::Connect, 7_000);
            }
            Step::Kill => {
                client.is_stopped = true;
                self.send_event(index, Event::Closed);
                self.clients[index].session = None;
            }
            Step::Freeze => client.is_stopped = true,
        }
    }

    fn perform_action(&mut self, action: Action) {
        let Action::Send { session, command } = action else {
            assert!(std::mem::replace(&mut self.is_listening, false), "closed twice");
            return;
        };
        assert!(command != Command::Release || !self.is_listening, "released while listening");
        let Some(index) = self.clients.iter().position(|c| c.session == Some(session)) else {
            return;
        };
        let client = &mut self.clients[index];
        match command {
            Command::RequestReport if client.probed_at <= self.now => {
                let age = self.now - client.probed_at;
                assert!(
                    age > self.machine.settings.get_max_report_age(),
                    "probed again at {age:?}"
                );
                client.probed_at = self.now + client.probe_duration;
                let time = client.probed_at;
                self.schedule_step_at(index, Step::FinishProbe, time);
            }
            // One verdict in eight is lost with its connection.
            Command::SendVerdict(_) if self.random.u8(..8) == 0 && self.is_verdict_new() => {
                self.run_step(index, Step::Reset);
            }
            Command::SendVerdict(verdict) => {
                let client = &mut self.clients[index];
                assert!(client.registered_before_verdict, "a new process got the verdict");
                client.verdict = Some(verdict);
                self.schedule_step(index, Step::Acknowledge, 20);
            }
            Command::Close => self.run_step(index, Step::Reset),
            Command::RequestReport | Command::Release => {}
        }
    }

    /// Whether the verdict was published at this instant.
    fn is_verdict_new(&self) -> bool {
        matches!(&self.machine.phase, Phase::Delivering { verdict, deadline, .. }
            if *deadline == self.now + self.machine.settings.get_delivery_timeout(verdict))
    }

    /// Passes if each rank has exactly one report, as the real evaluation does on good hardware.
    fn evaluate_processes(&self) -> Verdict {
        let (settings, table) = (self.machine.settings, self.machine.processes());
        let reported: Vec<&Process> = table.iter().filter(|p| p.get_report().is_some()).collect();
        let ranks: BTreeSet<u32> = reported.iter().map(|p| p.registration.rank).collect();
        let counts = table.counts();
        assert_eq!(
            (counts.reported_processes, counts.reported_ranks),
            (reported.len(), ranks.len())
        );
        let ok = reported.len() == ranks.len()
            && ranks.len() == settings.size as usize
            && reported.iter().all(|process| process.registration.size == settings.size);
        assert!(ok || counts.has_conflict() || self.now >= WAIT, "an absence was reported early");
        for process in reported {
            assert!(self.machine.sessions.contains_key(&process.session), "a closed stream counts");
        }
        Verdict { ok, summary: "".into() }
    }

    /// Runs until the ranks are released, and returns the verdict.
    fn run_to_completion(&mut self) -> Verdict {
        while let Some(deadline) = self.machine.get_next_deadline() {
            match self.steps.first_entry().filter(|step| step.key().0 <= deadline) {
                Some(step) => {
                    let ((time, _), (index, step)) = step.remove_entry();
                    self.now = self.now.max(time);
                    self.run_step(index, step);
                }
                None => self.now = self.now.max(deadline),
            }
            self.machine.advance(self.now);
            if self.machine.needs_verdict() {
                let verdict = self.evaluate_processes();
                assert_eq!(self.verdict.replace(verdict.clone()), None, "two verdicts");
                self.machine.publish_verdict(self.now, verdict);
            }
            self.machine.take_actions().into_iter().for_each(|action| self.perform_action(action));
            assert!(self.now <= WAIT + Duration::from_secs(40), "no end in time");
        }
        assert!(!self.is_listening);
        self.verdict.clone().unwrap()
    }
}

/// Runs `test` on each seed. `DEVD_SCHEDULES` sets their number.
fn run_schedules(test: fn(&mut Simulation, u32)) {
    let count =
        std::env::var("DEVD_SCHEDULES").map_or(DEFAULT_SCHEDULE_COUNT, |n| n.parse().unwrap());
    for seed in 0..count {
        let result = std::panic::catch_unwind(|| {
            let mut simulation = Simulation::new(seed);
            let size = simulation.machine.settings.size;
            test(&mut simulation, size);
        });
        assert!(result.is_ok(), "seed {seed}");
    }
}

#[test]
fn every_rank_passes_on_recent_reports_despite_lost_connections() {
    run_schedules(|simulation, size| {
        let max_delay_ms = simulation.random.choice([10, 3_000, 15_000]).unwrap();
        (0..size).for_each(|rank| simulation.add_client(rank, size, max_delay_ms));
        let last_start = simulation.steps.last_key_value().unwrap().0.0;
        simulation.add_faults(&[Step::Reset, Step::Abandon], max_delay_ms);
        let verdict = simulation.run_to_completion();
        assert!(verdict.ok);
        let max_age = simulation.machine.settings.get_max_report_age();
        for client in &simulation.clients {
            assert_eq!(client.verdict.as_ref(), Some(&verdict));
            assert!(client.probed_at + max_age >= last_start, "a stale report counted");
        }
    });
}

#[test]
fn the_invariants_hold_under_any_faults_duplicates_and_sizes() {
    run_schedules(|simulation, size| {
        let max_delay_ms = simulation.random.choice([10, 3_000, 70_000]).unwrap();
        (0..size).for_each(|rank| simulation.add_client(rank, size, max_delay_ms));
        for _ in 0..simulation.random.usize(..3) {
            let other_size = size + simulation.random.u32(..2);
            let rank = simulation.random.u32(..other_size);
            simulation.add_client(rank, other_size, 2 * max_delay_ms);
        }
        simulation
            .add_faults(&[Step::Reset, Step::Abandon, Step::Kill, Step::Freeze], max_delay_ms);
        let verdict = simulation.run_to_completion();
        let mut received = simulation.clients.iter().filter_map(|client| client.verdict.as_ref());
        assert!(received.all(|received| *received == verdict));
    });
}

#[test]
fn a_rank_that_is_killed_before_the_last_one_starts_fails_the_check() {
    run_schedules(|simulation, size| {
        (0..size).for_each(|rank| simulation.add_client(rank, size, 10));
        if size > 1 {
            // The last rank's arrival moves to 5 s, after the fault of the first.
            simulation.steps.retain(|_, (index, _)| *index != size as usize - 1);
            simulation.schedule_step_at(size as usize - 1, Step::Connect, Duration::from_secs(5));
            let fault = simulation.random.choice([Step::Kill, Step::Freeze]).unwrap();
            simulation.schedule_step(0, fault, 4_000);
        }
        assert_eq!(simulation.run_to_completion().ok, size == 1);
    });
}
