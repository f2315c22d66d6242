//! Watches, on a paused clock.

use std::time::Duration;

use devd::{Change, Error, EventKind, ServerConfig, Source};
use devd_client::cluster::ClusterWatcher;
use devd_client::fanout::DirectLister;
use devd_client::{DEFAULT_TIMEOUT, ListOptions, Lister, ListingStream, MasterLister};
use devd_core::event::ListingDiffer;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use crate::harness::{Fault, SimulatedNetwork, assert_contains};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

struct Watcher {
    listings: ListingStream,
    differ: ListingDiffer,
}

impl Watcher {
    async fn new(lister: &dyn Lister) -> Self {
        let mut watcher = Self { listings: lister.follow(), differ: ListingDiffer::default() };
        std::assert_matches!(watcher.receive_changes().await[..], [Change::Snapshot(_)]);
        watcher
    }

    /// The next changes. An error of the stream fails the test.
    async fn receive_changes(&mut self) -> Vec<Change> {
        loop {
            let listing = self.listings.next().await.unwrap().unwrap();
            let changes = self.differ.advance(listing).unwrap();
            if !changes.is_empty() {
                return changes;
            }
        }
    }

    /// The next changes, as kinds and task indices, if they arrive within `timeout_ms`.
    async fn receive_within(&mut self, timeout_ms: u64) -> Vec<(EventKind, u32)> {
        let changes = timeout(millis(timeout_ms), self.receive_changes()).await.unwrap_or_default();
        let summarize = |change| match change {
            Change::Task(kind, task) => (kind, task.id.task()),
            other => panic!("{other:?}"),
        };
        changes.into_iter().map(summarize).collect()
    }

    /// The stream's errors during `duration_ms`. A listing fails the test.
    async fn collect_errors(&mut self, duration_ms: u64) -> Vec<Error> {
        let results = (&mut self.listings).take_until(sleep(millis(duration_ms)));
        results.map(Result::unwrap_err).collect().await
    }
}

fn create_master_lister(network: &SimulatedNetwork) -> MasterLister {
    let (query, pooled_connection) = Default::default();
    let (dialer, target) = (network.dialer(), "h0:2222".parse().unwrap());
    MasterLister {
        dialer,
        target,
        cluster: None,
        query,
        timeout: DEFAULT_TIMEOUT,
        pooled_connection,
    }
}

#[tokio::test(start_paused = true)]
async fn each_watch_through_a_master_gives_tasks_its_own_timeout() {
    let network = SimulatedNetwork::start_cluster(2).await;
    let mut short_watcher = Watcher::new(&create_master_lister(&network)).await;
    let mut long_watcher =
        Watcher::new(&MasterLister { timeout: millis(10_000), ..create_master_lister(&network) })
            .await;
    network.set_fault(1, Fault::Frozen);
    let expected = vec![(EventKind::TaskDown, 1)];
    let changes =
        tokio::join!(short_watcher.receive_within(5_000), long_watcher.receive_within(9_900));
    assert_eq!(changes, (expected.clone(), vec![]));
    assert_eq!(long_watcher.receive_within(3_500).await, expected);
}

#[tokio::test(start_paused = true)]
async fn listings_and_checks_during_a_watch_cause_no_event_and_hide_none() {
    let network = SimulatedNetwork::start_cluster(3).await;
    let lister = network.create_lister(3);
    let mut watcher = Watcher::new(&lister).await;
    let _checks = tokio::spawn(async move {
        loop {
            lister.list(ListOptions::for_check(None)).await.unwrap();
            sleep(millis(70)).await;
        }
    });
    assert_eq!(watcher.receive_within(20_000).await, []);
    network.set_fault(2, Fault::Frozen);
    assert_eq!(watcher.receive_within(5_000).await, [(EventKind::TaskDown, 2)]);
    assert_eq!(watcher.receive_within(20_000).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_watch_detects_a_kill_and_a_freeze_in_time_and_distinguishes_restart_from_recovery() {
    let network = SimulatedNetwork::start_cluster(3).await;
    let mut watcher = Watcher::new(&create_master_lister(&network)).await;
    assert_eq!(watcher.receive_within(20_000).await, []);
    network.kill_server(1);
    assert_eq!(watcher.receive_within(200).await, [(EventKind::TaskDown, 1)]);
    network.start_server(1).await;
    assert_eq!(watcher.receive_within(500).await, [(EventKind::TaskRestarted, 1)]);
    for fault in [Fault::Frozen, Fault::Partitioned] {
        network.set_fault(2, fault);
        assert_eq!(watcher.receive_within(5_000).await, [(EventKind::TaskDown, 2)]);
        network.set_fault(2, Fault::None);
        assert_eq!(watcher.receive_within(500).await, [(EventKind::TaskUp, 2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_after_its_master_restarts() {
    let network = SimulatedNetwork::start_cluster(2).await;
    let mut watcher = Watcher::new(&create_master_lister(&network)).await;
    network.kill_server(0);
    network.kill_server(1);
    let errors = watcher.collect_errors(5_000).await;
    assert!(errors.iter().all(|error| matches!(error, Error::Unavailable(_))), "{errors:?}");
    assert_contains(errors.last().unwrap(), &["nothing is listening on h0:2222"]);
    network
        .start_server_with(
            0,
            ServerConfig {
                cluster: Some(SimulatedNetwork::build_cluster(2).into()),
                ..network.build_server_config(0)
            },
        )
        .await;
    assert_eq!(
        watcher.receive_within(1_000).await,
        [(EventKind::TaskRestarted, 0), (EventKind::TaskDown, 1)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hundred_watchers_add_no_traffic_and_one_that_never_reads_delays_no_other() {
    let network = SimulatedNetwork::start_cluster(5).await;
    let lister = network.create_lister(5);
    let measure_traffic = async || {
        sleep(millis(6_000)).await;
        let before = network.state().transferred_bytes;
        sleep(millis(30_000)).await;
        network.state().transferred_bytes - before
    };
    let mut first = Watcher::new(&lister).await;
    let single_watcher_bytes = measure_traffic().await;
    assert_ne!(single_watcher_bytes, 0);
    let mut others = Vec::new();
    for index in 0..100 {
        let filters = devd::Filters::parse(&[format!("/task:{}", index % 5)]).unwrap();
        others.push(Watcher::new(&DirectLister { filters, ..lister.clone() }).await);
    }
    assert!(measure_traffic().await <= single_watcher_bytes + single_watcher_bytes / 10);
    network.kill_server(4);
    assert_eq!(first.receive_within(200).await, [(EventKind::TaskDown, 4)]);

    drop((first, others));
    sleep(millis(120_000)).await;
    assert_eq!(measure_traffic().await, 0, "with no watcher, no request is sent");
}

#[tokio::test(start_paused = true)]
async fn dns_tasks_are_indexed_and_tracked_by_address() {
    let network = SimulatedNetwork::start_cluster(4).await;
    let set_records =
        |hosts: &[usize]| {
            drop(network.state().dns_records.insert(
                "pods".into(),
                hosts.iter().copied().map(SimulatedNetwork::host_ip).collect(),
            ))
        };
    set_records(&[3, 1, 2]);
    let source = Source::parse(&["worker=dns:pods:2222"], &Default::default()).unwrap();
    let lister = DirectLister {
        cluster: ClusterWatcher::open(source, network.dialer().network, None).await.unwrap(),
        ..network.create_lister(0)
    };
    let listing = lister.list(ListOptions::default()).await.unwrap();
    assert_eq!(listing.tasks[0].address.as_ref().unwrap().ip(), Some(SimulatedNetwork::host_ip(1)));
    assert!(
        devd::Check::default().evaluate_rules(&listing).unwrap().ok,
        "shifted task indices must not be an identity finding"
    );

    let mut watcher = Watcher::new(&lister).await;
    set_records(&[0, 2, 3]);
    assert_eq!(
        watcher.receive_within(2_000).await,
        [(EventKind::TaskRemoved, 0), (EventKind::TaskAdded, 0)]
    );
    set_records(&[2, 3]);
    assert_eq!(watcher.receive_within(2_000).await, [(EventKind::TaskRemoved, 0)]);
    set_records(&[]);
    assert_eq!(
        watcher.receive_within(5_000).await,
        [],
        "a failed lookup keeps the last valid cluster"
    );
    let listing = lister.list(ListOptions::for_check(None)).await.unwrap();
    assert_contains(listing.cluster_error.as_ref().unwrap(), &["'pods' does not resolve"]);
}
