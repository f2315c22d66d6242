//! Runs the probes on demand, each on its own thread, and caches the latest inventory.
//!
//! A request only ever reads that inventory. A probe that hangs keeps its one thread and is not
//! called again until it returns. Refreshes are numbered, and one run of a probe serves every
//! refresh that was requested before it started.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, SystemTime};

use devd_core::{InputError, Inventory, InventorySnapshot};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::assembler::Assembler;
use crate::discovery::Discovery;
use crate::output::ProbeOutput;
use crate::probe::{Probe, ProbeError};

/// The age at which a request for the inventory starts a refresh.
const MAX_INVENTORY_AGE: Duration = Duration::from_secs(2);
/// How long one request waits for a refresh.
pub const REFRESH_WAIT: Duration = Duration::from_millis(250);
/// The mean time between the starts of a probe's runs, however many checks arrive.
const SUSTAINED_RUN_INTERVAL: Duration = Duration::from_millis(50);
/// The number of runs that may be closer together than that, so that a few checks are not delayed.
const BURST_RUN_COUNT: u32 = 10;
/// The time between the starts of the runs of a burst.
const BURST_RUN_INTERVAL: Duration = Duration::from_millis(5);
/// How long a built-in probe may run before it counts as stuck.
const DEFAULT_PROBE_TIMEOUT: Duration = Duration::from_millis(2_500);
/// Idle time after which a probe unloads its driver library.
const PROBE_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Probes one machine and caches its inventory. Several tasks in one process may share it.
pub struct Sampler {
    state: Mutex<SamplerState>,
    /// Notified when a probe completes a run that a request may be waiting for.
    updates: watch::Sender<()>,
}

/// A probe that has not completed a refresh.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingProbe {
    /// The value of [`Probe::name`].
    pub name: String,
    /// Whether its timeout was configured, as that of a plug-in is.
    pub has_own_timeout: bool,
}

/// The result of waiting for a refresh.
pub struct RefreshStatus {
    /// The inventory. What `pending_probes` contribute to it predates the refresh.
    pub snapshot: InventorySnapshot,
    /// The probes that have not completed the refresh.
    pub pending_probes: Vec<PendingProbe>,
}

struct SamplerState {
    probes: Vec<ProbeState>,
    assembler: Assembler,
    /// The id of the latest refresh. The first run of each probe is refresh 1.
    refresh_id: u64,
    refreshed_at: Instant,
    /// `None` if a probe has a result that is not in it yet.
    inventory: Option<Arc<Inventory>>,
    /// Whether every probe has ended its first run or is stuck.
    is_ready: bool,
}

struct ProbeState {
    identity: PendingProbe,
    trigger: mpsc::Sender<()>,
    timeout: Duration,
    /// When the run in progress started, or will start at the latest.
    running_since: Option<Instant>,
    is_stuck: bool,
    /// The latest refresh that was requested before the last completed run started.
    completed_refresh_id: u64,
    succeeded_at: Option<SystemTime>,
}

impl ProbeState {
    /// When the run in progress will count as stuck, if it does not yet.
    fn get_deadline(&self) -> Option<Instant> {
        self.running_since.filter(|_| !self.is_stuck).map(|since| since + self.timeout)
    }

    fn trigger_run(&mut self, now: Instant) {
        if self.running_since.is_none() {
            self.running_since =
                self.trigger.send(()).is_ok().then_some(now + SUSTAINED_RUN_INTERVAL);
        }
    }
}

impl Sampler {
    /// Starts probing this machine. `timeout` replaces the default timeout of the built-in probes.
    pub fn start(
        discovery: &Discovery,
        timeout: Option<Duration>,
    ) -> Result<Arc<Self>, InputError> {
        let (probes, assembler) = discovery.build_probes()?;
        Ok(Self::with_probes(probes, assembler, timeout))
    }

    /// Starts these probes, whose names `assembler` has in the same order.
    pub fn with_probes(
        probes: Vec<Box<dyn Probe>>,
        assembler: Assembler,
        timeout: Option<Duration>,
    ) -> Arc<Self> {
        let sampler = Self::new(assembler, None);
        let mut state = sampler.state.lock();
        for (index, probe) in probes.into_iter().enumerate() {
            let (trigger, triggers) = mpsc::channel();
            let (name, own_timeout) = (probe.name(), probe.timeout().or(timeout));
            let weak_sampler = Arc::downgrade(&sampler);
            let thread = std::thread::Builder::new()
                .name("probe".into())
                .spawn(move || run_probe_thread(probe, index, &triggers, &weak_sampler));
            if let Err(error) = &thread {
                let message = format!("cannot start the probe's thread: {error}");
                state.assembler.record_result(index, Err(message.into()));
            }
            state.probes.push(ProbeState {
                identity: PendingProbe { name, has_own_timeout: own_timeout.is_some() },
                trigger,
                timeout: own_timeout.unwrap_or(DEFAULT_PROBE_TIMEOUT),
                running_since: thread.is_ok().then(Instant::now),
                is_stuck: false,
                completed_refresh_id: 0,
                succeeded_at: None,
            });
        }
        drop(state);
        sampler
    }

    /// Creates a sampler with a constant `inventory` and no threads.
    pub fn fixed(inventory: Inventory) -> Arc<Self> {
        Self::new(Assembler::new(Vec::new(), Vec::new()), Some(Arc::new(inventory)))
    }

    fn new(assembler: Assembler, inventory: Option<Arc<Inventory>>) -> Arc<Self> {
        let state = SamplerState {
            probes: Vec::new(),
            assembler,
            refresh_id: 1,
            refreshed_at: Instant::now(),
            inventory,
            is_ready: false,
        };
        Arc::new(Self { state: Mutex::new(state), updates: watch::Sender::new(()) })
    }

    /// The inventory, after a wait of up to [`REFRESH_WAIT`] for a refresh if it is old. The first
    /// call waits until every probe has ended or is stuck.
    pub async fn get_snapshot(&self) -> InventorySnapshot {
        let (refresh_id, deadline) = {
            let mut state = self.state.lock();
            let now = Instant::now();
            state.mark_stuck_probes(now);
            if !state.is_ready {
                (1, None)
            } else if now >= state.refreshed_at + MAX_INVENTORY_AGE {
                (state.request_refresh(now), Some(now + REFRESH_WAIT))
            } else if let Some(deadline) = state.get_refresh_wait_deadline(now) {
                (state.refresh_id, Some(deadline))
            } else {
                return state.get_snapshot();
            }
        };
        Box::pin(self.wait_for_probes(refresh_id, deadline, false)).await.snapshot
    }

    /// Makes every probe run once more after this call, and returns the id of that refresh.
    pub fn request_refresh(&self) -> u64 {
        self.state.lock().request_refresh(Instant::now())
    }

    /// Waits until every probe has completed the refresh, or until `deadline`. With a `deadline`,
    /// a probe that is stuck by the default timeout stays pending, since the check may have a longer one.
    pub async fn wait_for_refresh(
        &self,
        refresh_id: u64,
        deadline: Option<Instant>,
    ) -> RefreshStatus {
        self.wait_for_probes(refresh_id, deadline, deadline.is_some()).await
    }

    /// The probes' first runs are awaited beyond `deadline`.
    async fn wait_for_probes(
        &self,
        refresh_id: u64,
        deadline: Option<Instant>,
        awaits_stuck_probes: bool,
    ) -> RefreshStatus {
        let mut updates = self.updates.subscribe();
        loop {
            let wake_at = {
                let mut state = self.state.lock();
                let now = Instant::now();
                state.mark_stuck_probes(now);
                // A larger id is from before a restart, and so precedes every run of this process.
                let refresh_id = refresh_id.min(state.refresh_id);
                let pending = (state.probes.iter()).filter(|probe| {
                    let is_awaited =
                        !probe.is_stuck || (awaits_stuck_probes && !probe.identity.has_own_timeout);
                    probe.completed_refresh_id < refresh_id
                        && probe.running_since.is_some()
                        && is_awaited
                });
                let stuck_at = pending.clone().filter_map(ProbeState::get_deadline).min();
                let deadline = deadline.filter(|_| state.is_ready);
                let is_waiting = pending.clone().next().is_some()
                    && deadline.is_none_or(|deadline| now < deadline);
                match stuck_at.into_iter().chain(deadline).min() {
                    Some(wake_at) if is_waiting => wake_at,
                    _ => {
                        let pending_probes = pending.map(|probe| probe.identity.clone()).collect();
                        return RefreshStatus { snapshot: state.get_snapshot(), pending_probes };
                    }
                }
            };
            let _ = timeout_at(wake_at, updates.changed()).await;
        }
    }

    /// Completes when [`Self::get_snapshot`] may differ from `known`, or at `deadline`.
    pub async fn wait_for_update(&self, known: &Arc<Inventory>, deadline: Instant) {
        let mut updates = self.updates.subscribe();
        let wake_at = {
            let state = self.state.lock();
            if !state.inventory.as_ref().is_some_and(|current| Arc::ptr_eq(current, known)) {
                return;
            }
            let expires_at =
                (!state.probes.is_empty()).then(|| state.refreshed_at + MAX_INVENTORY_AGE);
            let stuck_times = state.probes.iter().filter_map(ProbeState::get_deadline);
            stuck_times.chain(expires_at).fold(deadline, Ord::min)
        };
        let _ = timeout_at(wake_at, updates.changed()).await;
    }

    fn record_run(&self, index: usize, refresh_id: u64, result: Result<ProbeOutput, ProbeError>) {
        let mut state = self.state.lock();
        let needs_rerun = refresh_id < state.refresh_id;
        let probe = &mut state.probes[index];
        (probe.running_since, probe.is_stuck) = (None, false);
        probe.completed_refresh_id = refresh_id;
        if result.is_ok() {
            probe.succeeded_at = Some(SystemTime::now());
        }
        if needs_rerun {
            probe.trigger_run(Instant::now());
        }
        let has_changed = state.assembler.record_result(index, result);
        if has_changed {
            state.inventory = None;
        }
        let is_refresh_complete = (state.probes.iter()).all(|probe| {
            probe.completed_refresh_id >= refresh_id || probe.get_deadline().is_none()
        });
        if is_refresh_complete || needs_rerun || (has_changed && state.is_ready) {
            self.updates.send_replace(());
        }
    }
}

impl SamplerState {
    fn mark_stuck_probes(&mut self, now: Instant) {
        for (index, probe) in self.probes.iter_mut().enumerate() {
            if probe.get_deadline().is_some_and(|deadline| now >= deadline) {
                let message = format!("probe stuck: no result within {:?}", probe.timeout);
                self.assembler.record_result(index, Err(message.into()));
                (probe.is_stuck, self.inventory) = (true, None);
            }
        }
        self.is_ready = self.is_ready
            || (self.probes.iter())
                .all(|probe| probe.completed_refresh_id > 0 || probe.get_deadline().is_none());
    }

    fn request_refresh(&mut self, now: Instant) -> u64 {
        self.refresh_id += 1;
        self.refreshed_at = now;
        self.probes.iter_mut().for_each(|probe| probe.trigger_run(now));
        self.refresh_id
    }

    /// The deadline until which requests wait for the refresh in progress, if there is one.
    fn get_refresh_wait_deadline(&self, now: Instant) -> Option<Instant> {
        let deadline = self.refreshed_at + REFRESH_WAIT;
        (now < deadline && self.probes.iter().any(|probe| probe.get_deadline().is_some()))
            .then_some(deadline)
    }

    fn get_snapshot(&mut self) -> InventorySnapshot {
        let inventory = self
            .inventory
            .get_or_insert_with(|| Arc::new(self.assembler.build_inventory()))
            .clone();
        let probed_at = self.probes.iter().filter_map(|probe| probe.succeeded_at).min();
        InventorySnapshot { inventory, probed_at }
    }
}

/// A probe's thread. It ends with the sampler.
fn run_probe_thread(
    mut probe: Box<dyn Probe>,
    index: usize,
    triggers: &mpsc::Receiver<()>,
    sampler: &Weak<Sampler>,
) -> Option<()> {
    let mut refresh_id = 1;
    // A token bucket, as the time at which it will be full again.
    let mut bucket_full_at = std::time::Instant::now();
    loop {
        let started_at = std::time::Instant::now();
        bucket_full_at = bucket_full_at.max(started_at) + SUSTAINED_RUN_INTERVAL;
        let result = std::panic::catch_unwind(AssertUnwindSafe(|| probe.probe()))
            .unwrap_or_else(|_| Err("the probe panicked".to_owned().into()));
        sampler.upgrade()?.record_run(index, refresh_id, result);
        if triggers.recv_timeout(PROBE_IDLE_TIMEOUT).is_err() {
            probe.release_resources();
            triggers.recv().ok()?;
        }
        let next_token_at = bucket_full_at - SUSTAINED_RUN_INTERVAL * BURST_RUN_COUNT;
        let next_run_at = next_token_at.max(started_at + BURST_RUN_INTERVAL);
        std::thread::sleep(next_run_at.saturating_duration_since(std::time::Instant::now()));
        let sampler = sampler.upgrade()?;
        let mut state = sampler.state.lock();
        refresh_id = state.refresh_id;
        state.probes[index].running_since = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests;
