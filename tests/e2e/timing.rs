//! Deadlines, result ages and waiting, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use devd::{Listing, ServerConfig, State};
use devd_client::cluster::ClusterWatcher;
use devd_client::fanout::{DirectLister, FanoutConfig};
use devd_client::{ListOptions, Lister, wait_until};
use devd_proto::tensorflow::ListDevicesRequest;
use devd_proto::v1::{self, device_service_client::DeviceServiceClient};
use tokio::time::{Instant, sleep};
use tonic::Code;

use crate::harness::{Fault, SimulatedNetwork, assert_contains};
use crate::sessions::{MasterClient, create_session, list_devices};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn get_states(listing: &Listing) -> Vec<State> {
    listing.tasks.iter().map(|task| task.state).collect()
}

async fn list_cluster(lister: &DirectLister) -> Arc<Listing> {
    lister.list(ListOptions::default()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_own_cause_and_the_listing_ends_on_time() {
    let network = SimulatedNetwork::start_cluster(4).await;
    network.kill_server(1);
    network.set_fault(2, Fault::Frozen);
    network.set_fault(3, Fault::Partitioned);
    let start = Instant::now();
    let listing =
        list_cluster(&DirectLister { timeout: millis(2_000), ..network.create_lister(5) }).await;
    assert_eq!(start.elapsed(), millis(2_000));
    assert_eq!(
        get_states(&listing),
        [State::Up, State::Refused, State::Silent, State::Unreachable, State::Unresolved]
    );
    let causes = [
        "nothing is listening on h1:2222",
        "connected to h2:2222, but no reply",
        "no TCP connection to h3:2222",
        "'h4' does not resolve",
    ];
    assert_contains(listing.describe_missing(), &causes);
}

#[tokio::test(start_paused = true)]
async fn a_result_is_reused_for_a_second_and_concurrent_requests_share_it() {
    let network = SimulatedNetwork::start_cluster(3).await;
    let lister = network.create_lister(3);
    let (first, second) = tokio::join!(list_cluster(&lister), list_cluster(&lister));
    assert!(Arc::ptr_eq(&first, &second));
    assert_eq!(network.state().dial_count, 3);

    network.start_server(1).await;
    sleep(millis(999)).await;
    assert!(Arc::ptr_eq(&first, &list_cluster(&lister).await));
    sleep(millis(1)).await;
    let later = list_cluster(&lister).await;
    let has_same_incarnation = |index: usize| {
        first.tasks[index].inventory.devices[0].incarnation
            == later.tasks[index].inventory.devices[0].incarnation
    };
    assert_eq!([0, 1, 2].map(has_same_incarnation), [true, false, true]);
    assert_eq!(network.state().dial_count, 4, "only the restarted task is dialed again");
}

#[tokio::test(start_paused = true)]
async fn a_short_timeout_neither_waits_for_a_long_one_nor_affects_its_result() {
    let network = SimulatedNetwork::start_cluster(1).await;
    network.state().latency = millis(200);
    let long_lister = network.create_lister(1);
    let short_lister = DirectLister { timeout: millis(100), ..long_lister.clone() };
    assert_eq!(get_states(&*list_cluster(&short_lister).await), [State::Silent]);
    let short_lister = DirectLister { timeout: millis(150), ..short_lister };
    let start = Instant::now();
    let (long_result, (short_result, short_duration)) =
        tokio::join!(list_cluster(&long_lister), async {
            (list_cluster(&short_lister).await, start.elapsed())
        });
    assert_eq!(
        (get_states(&long_result), get_states(&short_result), short_duration),
        (vec![State::Up], vec![State::Silent], millis(150))
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_timeout_on_a_frozen_task_keeps_no_other_result_stale() {
    let network = SimulatedNetwork::start_cluster(3).await;
    network.set_fault(2, Fault::Frozen);
    let lister = network.create_lister(3);
    let long_lister = DirectLister { timeout: millis(100_000), ..lister.clone() };
    let _long_listing = tokio::spawn(async move { list_cluster(&long_lister).await });
    sleep(millis(5_000)).await;
    network.kill_server(1);
    let start = Instant::now();
    assert_eq!(
        get_states(&*list_cluster(&lister).await),
        [State::Up, State::Refused, State::Silent]
    );
    assert_eq!(start.elapsed(), millis(3_000));

    // The frozen task moves to another host, while the old request is still in flight.
    network.state().dns_records.insert("h2".into(), vec![SimulatedNetwork::host_ip(0)]);
    let check_listing = lister.list(ListOptions::for_check(None)).await.unwrap();
    assert_eq!(get_states(&check_listing), [State::Up, State::Refused, State::Up]);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_queues_behind_another_does_not_time_out_a_slow_task() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let lister = network.create_lister(1);
    list_cluster(&lister).await;
    network.state().latency = millis(450);
    let lister = DirectLister { timeout: millis(1_500), ..lister };
    let run_check = async |delay| {
        sleep(millis(delay)).await;
        get_states(&lister.list(ListOptions::for_check(None)).await.unwrap())
    };
    assert_eq!(tokio::join!(run_check(0), run_check(10)), (vec![State::Up], vec![State::Up]));
}

#[tokio::test(start_paused = true)]
async fn fd_exhaustion_queues_tasks_and_marks_none_as_down() {
    let network = SimulatedNetwork::start_cluster(40).await;
    (0..10).for_each(|host| network.set_fault(host, Fault::Frozen));
    let lister = network.create_lister_with(
        40,
        FanoutConfig { max_connections: Some(4), ..FanoutConfig::new(network.dialer()) },
    );
    for _ in 0..2 {
        assert_eq!(
            get_states(&*list_cluster(&lister).await),
            [vec![State::Silent; 10], vec![State::Up; 30]].concat()
        );
        sleep(millis(5_000)).await;
    }
    let truncated =
        lister.list(ListOptions::with_deadline(Some(Instant::now() + millis(1_000)))).await;
    assert!(matches!(truncated, Err(devd::Error::Busy(_))), "{truncated:?}");
}

#[tokio::test(start_paused = true)]
async fn a_thousand_silent_tasks_among_ten_thousand_affect_only_their_own_rows() {
    let network = SimulatedNetwork::start_cluster(2).await;
    network.set_fault(1, Fault::Frozen);
    (2..10_000).for_each(|index| {
        drop(network.state().dns_records.insert(
            format!("h{index}"),
            vec![SimulatedNetwork::host_ip(usize::from(index % 10 == 1))],
        ))
    });
    network.start_server(2).await;
    (2..5_000).filter(|index| index % 10 != 1).for_each(|index| {
        drop(
            network
                .state()
                .dns_records
                .insert(format!("h{index}"), vec![SimulatedNetwork::host_ip(2)]),
        )
    });
    let start = Instant::now();
    let listing = list_cluster(&network.create_lister(10_000)).await;
    assert_eq!(start.elapsed(), millis(3_000));
    assert!(
        listing
            .tasks
            .iter()
            .all(|task| task.state
                == if task.id.task() % 10 == 1 { State::Silent } else { State::Up })
    );
}

#[tokio::test(start_paused = true)]
async fn a_task_that_moves_is_found_although_its_old_connection_hangs() {
    let network = SimulatedNetwork::start_cluster(2).await;
    let lister = network.create_lister(1);
    list_cluster(&lister).await;
    network.set_fault(0, Fault::Partitioned);
    network.state().dns_records.insert("h0".into(), vec![SimulatedNetwork::host_ip(1)]);
    sleep(millis(1_000)).await;
    assert_eq!(get_states(&*list_cluster(&lister).await), [State::Up]);
}

#[tokio::test(start_paused = true)]
async fn tensorflow_api_waits_until_just_before_the_deadline_then_reports_the_missing_tasks() {
    let network = SimulatedNetwork::start_cluster(16).await;
    [3, 4, 5, 11].into_iter().for_each(|host| network.kill_server(host));
    network.set_fault(7, Fault::Frozen);
    let mut master = MasterClient::new(network.open_connection(0).await);
    let mut request = tonic::Request::new(ListDevicesRequest::default());
    request.set_timeout(millis(2_000));
    let start = Instant::now();
    let status = master.list_devices(request).await.unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, millis(1_800)));
    assert_contains(
        status.message(),
        &[
            "task:3 (nothing is listening on h3:2222)",
            "task:11 (nothing",
            "task:7 (connected to h7:2222",
        ],
    );

    let start = Instant::now();
    assert_eq!(
        create_session(&mut master, None, &[]).await.unwrap_err().code(),
        Code::DeadlineExceeded
    );
    assert_eq!(start.elapsed(), millis(10_000));
}

#[tokio::test(start_paused = true)]
async fn a_session_waits_for_a_late_worker_and_sees_it_restart() {
    let network = SimulatedNetwork::start_cluster(2).await;
    network.kill_server(1);
    let mut master = MasterClient::new(network.open_connection(0).await);
    let (handle, ()) = tokio::join!(create_session(&mut master, None, &[]), async {
        sleep(millis(4_000)).await;
        network.start_server(1).await;
    });
    let handle = handle.unwrap();
    let before = list_devices(&mut master, &handle).await.unwrap();
    network.start_server(1).await;
    sleep(millis(1_000)).await;
    let after = list_devices(&mut master, &handle).await.unwrap();
    assert_eq!(
        (before[..2] == after[..2], before[2].incarnation == after[2].incarnation),
        (true, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_within_half_a_second_of_the_last_arrival_whatever_delayed_it() {
    for arrival in [100, 1_100, 3_000, 3_050, 7_777].map(millis) {
        for fault in ["unresolved", "refused", "frozen", "partitioned"] {
            let network = SimulatedNetwork::start_cluster(3).await;
            match fault {
                "unresolved" => drop(network.state().dns_records.remove("h2")),
                "refused" => network.kill_server(2),
                "frozen" => network.set_fault(2, Fault::Frozen),
                _ => network.set_fault(2, Fault::Partitioned),
            }
            let (start, lister) = (Instant::now(), network.create_lister(3));
            let (listing, ()) = tokio::join!(
                wait_until(
                    &lister,
                    ListOptions::for_check(None),
                    start + millis(10_000),
                    Listing::is_complete,
                    |_| {}
                ),
                async {
                    sleep(arrival).await;
                    network.set_fault(2, Fault::None);
                    if fault != "frozen" {
                        network.start_server(2).await;
                    }
                }
            );
            assert!(
                listing.unwrap().is_complete() && start.elapsed() <= arrival + millis(500),
                "{fault} until {arrival:?}: {:?}",
                start.elapsed()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn check_and_place_work_over_grpc() {
    let network = SimulatedNetwork::start_cluster(3).await;
    network.kill_server(2);
    let mut client = DeviceServiceClient::new(network.open_connection(0).await);
    let request = v1::CheckClusterRequest {
        wait_ms: 5_000,
        expect: [("GPU".into(), 2)].into(),
        ..Default::default()
    };
    let report =
        client.check_cluster(request).await.unwrap().into_inner().message().await.unwrap().unwrap();
    let kinds: Vec<&str> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
    assert_eq!((report.ok, kinds), (Some(false), vec!["missing", "expectation"]));

    let mut place = async |spec: &str| {
        let response = client
            .place_device(v1::PlaceDeviceRequest { spec: spec.into(), ..Default::default() })
            .await;
        response.map(|response| response.into_inner().device).map_err(|status| status.code())
    };
    assert_eq!(place("/gpu:0").await.unwrap(), "/job:worker/replica:0/task:0/device:GPU:0");
    assert_eq!(
        place("").await,
        Err(Code::Unavailable),
        "the missing task could have a device of higher priority"
    );
    assert_eq!(place("/task:1/gpu:7").await, Err(Code::NotFound));
    assert_eq!(place("/bogus").await, Err(Code::InvalidArgument));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_spec_of_ip_addresses_is_dialed_as_written_and_an_unknown_host_name_is_a_warning()
{
    let network = SimulatedNetwork::default();
    let cluster =
        devd::Cluster::of([("worker", [format!("[{}]:2222", SimulatedNetwork::host_ip(0))])])
            .unwrap();
    network
        .start_server_with(
            0,
            ServerConfig {
                cluster: Some(cluster.clone().into()),
                ..network.build_server_config(0)
            },
        )
        .await;
    sleep(millis(10)).await;
    let listing = list_cluster(&DirectLister {
        cluster: ClusterWatcher::fixed(cluster.into()),
        ..network.create_lister(0)
    })
    .await;
    let report = devd::Check::default().evaluate_rules(&listing).unwrap();
    assert!(report.ok);
    assert_contains(&report.warnings[0].detail, &["host name does not resolve"]);
}
