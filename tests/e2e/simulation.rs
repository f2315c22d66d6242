//! Random fault schedules against real servers, on a paused clock. `DEVD_SCHEDULES` sets how many.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use devd::{Device, Error, Inventory, Listing, Sampler, ServerConfig, State, Task};
use devd_client::fanout::DirectLister;
use devd_client::{ListOptions, Lister, MAX_RESULT_AGE};
use devd_core::event::ListingDiffer;
use fastrand::Rng;
use futures_util::StreamExt;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::harness::{Fault, SimulatedNetwork};

/// The longest that a recovered host stays without a reply: one connect retry, and round trips.
const RECOVERY_TIME: Duration = Duration::from_millis(350);
const LONG_TIMEOUT: Duration = Duration::from_secs(100);

/// The true state of one host from `since` on.
#[derive(Clone, Copy, Debug)]
struct HostState {
    since: Instant,
    /// Identifies the running server, which reports it as its host name. `None` if it is killed.
    generation: Option<usize>,
    fault: Fault,
}

impl HostState {
    fn is_healthy(&self) -> bool {
        self.generation.is_some() && self.fault == Fault::None
    }
}

/// Every state that each host has been in.
#[derive(Clone)]
struct History(Arc<Mutex<Vec<Vec<HostState>>>>);

impl History {
    fn get_current(&self, host: usize) -> HostState {
        *self.0.lock().unwrap()[host].last().unwrap()
    }

    fn record(&self, host: usize, state: HostState) {
        self.0.lock().unwrap()[host].push(HostState { since: Instant::now(), ..state });
    }

    /// The states that were in effect at any time from `start` on.
    fn get_states_since(&self, host: usize, start: Instant) -> Vec<HostState> {
        let states = &self.0.lock().unwrap()[host];
        states[states.iter().rposition(|state| state.since < start).unwrap_or(0)..].to_vec()
    }

    /// Whether `task` matches a state that `host` was in at some time since `oldest`.
    fn is_consistent_with(&self, host: usize, task: &Task, oldest: Instant) -> bool {
        let states = self.get_states_since(host, oldest);
        match task.state {
            State::Up => {
                let generation = task.inventory.host.as_ref().map(|name| name.parse().unwrap());
                states.iter().any(|state| state.generation == generation)
                    && states.iter().any(|state| state.fault == Fault::None)
            }
            State::Silent | State::Unreachable => {
                let states = self.get_states_since(host, oldest - RECOVERY_TIME);
                states.iter().any(|state| state.fault != Fault::None)
            }
            _ => states.iter().any(|state| state.generation.is_none()),
        }
    }
}

async fn start_server(network: &SimulatedNetwork, host: usize, generation: usize) {
    let (devices, host_name) = (vec![Device::new("CPU")], Some(generation.to_string().into()));
    let sampler =
        Some(Sampler::fixed(Inventory { devices, host: host_name, ..Inventory::default() }));
    network
        .start_server_with(host, ServerConfig { sampler, ..network.build_server_config(host) })
        .await;
}

fn summarize_tasks(listing: &Listing) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let tasks = listing.tasks.iter();
    tasks.map(|task| (task.id.clone(), task.is_up(), task.inventory.devices.clone())).collect()
}

fn choose_timeout(rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(400..5_000))
}

/// Starts a watcher, and returns the listing that it rebuilds from its events.
fn spawn_watcher(
    lister: &DirectLister,
    rng: &mut Rng,
    seed: u64,
) -> (JoinHandle<()>, Arc<Mutex<Listing>>) {
    let mut listings = DirectLister { timeout: choose_timeout(rng), ..lister.clone() }.follow();
    let read_delay = Duration::from_millis(rng.u64(..2) * 900);
    let shared = Arc::new(Mutex::new(Listing::default()));
    let replayed = shared.clone();
    let task = tokio::spawn(async move {
        let mut differ = ListingDiffer::default();
        while let Some(listing) = listings.next().await {
            let listing = listing.unwrap();
            replayed.lock().unwrap().replay(differ.advance(listing.clone()).unwrap());
            assert_eq!(
                summarize_tasks(&replayed.lock().unwrap()),
                summarize_tasks(&listing),
                "seed {seed}"
            );
            sleep(read_delay).await;
        }
    });
    (task, shared)
}

/// Lists once, and asserts that the result is on time and no older than its bound.
async fn verify_listing(
    lister: DirectLister,
    deadline: Option<Instant>,
    is_check: bool,
    history: History,
    seed: u64,
) {
    let start = Instant::now();
    let (options, oldest) = match is_check {
        true => (ListOptions::for_check(deadline), start),
        false => (ListOptions::with_deadline(deadline), start - MAX_RESULT_AGE),
    };
    let result = lister.list(options).await;

    // Only a recovery can restart a timeout, by answering an older request.
    let host_count = history.0.lock().unwrap().len();
    let is_stable = (0..host_count)
        .all(|host| history.get_states_since(host, start - RECOVERY_TIME).len() == 1);
    let timeout_end = start + lister.timeout * if is_stable { 1 } else { 2 };
    let latest_end = deadline.into_iter().fold(timeout_end, Instant::min);
    assert!(Instant::now() <= latest_end, "seed {seed}: late by {:?}", latest_end.elapsed());
    let listing = match result {
        Err(Error::Busy(_)) if !is_stable && deadline == Some(Instant::now()) => return,
        result => result.unwrap_or_else(|error| panic!("seed {seed}: {error}")),
    };
    for (host, task) in listing.tasks.iter().enumerate() {
        assert!(history.is_consistent_with(host, task, oldest), "seed {seed}: stale: {task:?}");
    }
}

async fn run_schedule(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let host_count = rng.usize(1..6);
    let network = SimulatedNetwork::default();
    network.state().latency = Duration::from_millis(rng.u64(..10));
    for host in 0..host_count {
        start_server(&network, host, 0).await;
    }
    let initial = HostState { since: Instant::now(), generation: Some(0), fault: Fault::None };
    let history = History(Arc::new(Mutex::new(vec![vec![initial]; host_count])));
    let lister = network.create_lister(host_count);

    let (mut requests, mut watchers) = (JoinSet::new(), Vec::new());
    for step in 1..=30 {
        // Bursts make requests overlap.
        let max_delay_ms = if rng.bool() { 1_500 } else { 30 };
        sleep(Duration::from_millis(rng.u64(..max_delay_ms))).await;
        let host = rng.usize(..host_count);
        let state = history.get_current(host);
        match rng.u8(..26) {
            0 | 1 => {
                network.kill_server(host);
                history.record(host, HostState { generation: None, ..state });
            }
            2..=5 => {
                history.record(host, HostState { generation: None, ..state });
                start_server(&network, host, step).await;
                history.record(host, HostState { generation: Some(step), ..state });
            }
            6..=11 => {
                let faults = [Fault::None, Fault::None, Fault::Frozen, Fault::Partitioned];
                let fault = faults[rng.usize(..faults.len())];
                network.set_fault(host, fault);
                history.record(host, HostState { fault, ..state });
            }
            12 | 13 => watchers.push(spawn_watcher(&lister, &mut rng, seed)),
            14 => watchers.pop().into_iter().for_each(|(task, _)| task.abort()),
            _ => {
                let timeout =
                    if rng.u8(..6) == 0 { LONG_TIMEOUT } else { choose_timeout(&mut rng) };
                let deadline = rng.bool().then(|| Instant::now() + choose_timeout(&mut rng));
                let lister = DirectLister { timeout, ..lister.clone() };
                requests.spawn(verify_listing(lister, deadline, rng.bool(), history.clone(), seed));
            }
        }
    }

    // Once the hosts have been stable for a while, every watcher must have the actual state.
    sleep(Duration::from_secs(12)).await;
    let listing = lister.list(ListOptions::for_check(None)).await.unwrap();
    let are_up: Vec<bool> = listing.tasks.iter().map(Task::is_up).collect();
    let are_healthy: Vec<bool> =
        (0..host_count).map(|host| history.get_current(host).is_healthy()).collect();
    assert_eq!(are_up, are_healthy, "seed {seed}");
    for (task, replayed) in watchers {
        assert!(!task.is_finished(), "seed {seed}");
        assert_eq!(
            summarize_tasks(&replayed.lock().unwrap()),
            summarize_tasks(&listing),
            "seed {seed}"
        );
        task.abort();
    }
    requests.join_all().await;
    (0..host_count).for_each(|host| network.kill_server(host));
}

#[test]
fn no_fault_schedule_gives_a_wrong_stale_or_late_result() {
    let schedule_count =
        std::env::var("DEVD_SCHEDULES").map_or(200, |count| count.parse().unwrap());
    for seed in 0..schedule_count {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(run_schedule(seed));
    }
}
