//! Other jobs, foreign services and clients that are not ranks.

use std::time::Duration;

use devd_join::{Binder, JoinConfig};
use devd_proto::v1::ListDevicesRequest;
use devd_proto::v1::device_service_client::DeviceServiceClient;
use devd_transport::Network;
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};

use super::job::{Job, PORT, WAIT, collect_report, format_findings, spawn_config};
use crate::harness::assert_contains;

#[tokio::test(start_paused = true)]
async fn jobs_on_the_same_hosts_pass_beside_a_silent_service_on_their_port() {
    for has_service in [false, true] {
        let (first, start) = (Job::new(2), Instant::now());
        let host = first.get_host(0);
        let _service = has_service.then(|| host.bind((host.ip(), PORT).into()).unwrap());
        let other_id = Job { id: 8, ranks_per_host: 2, ..first.clone() };
        let other_token = Job { token: Some("secret"), ranks_per_host: 3, ..first.clone() };
        let jobs = [first, other_id, other_token].map(|job| collect_report(job.spawn_all_ranks()));
        let results = join_all(jobs).await.into_iter().map(|report| (report.ok, report.tasks));
        assert_eq!(Vec::from_iter(results), [(true, 2), (true, 4), (true, 6)]);
        assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_without_the_token_gets_no_facts_and_changes_no_verdict() {
    let job = Job { token: Some("the-secret-token"), id: 987_654_321, ..Job::new(2) };
    let coordinator = job.spawn_rank(0);
    for token in [None, Some("other")] {
        let config = Job { token, ..job.clone() }.create_config(1);
        let rank = spawn_config(JoinConfig { wait: Duration::from_secs(1), ..config });
        let report = collect_report([rank]).await;
        assert_contains(&format_findings(&report)[0], &["denied", "another job id or token"]);
        assert_eq!(report.format_excluded_hosts(), "");
    }
    let has_sent =
        |text: &str| String::from_utf8_lossy(&job.network.lock_state().traffic).contains(text);
    assert!(!has_sent("GPU-"));

    assert!(collect_report([coordinator, job.spawn_rank(1)]).await.ok);
    assert_eq!(["GPU-1-0", "the-secret-token", "987654321"].map(has_sent), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_rank_reports_the_denial_after_the_coordinator_has_exited() {
    let job = Job { token: Some("secret"), ..Job::new(2) };
    let _coordinator = spawn_config(JoinConfig { wait: WAIT / 2, ..job.create_config(0) });
    let report = collect_report([Job { token: None, ..job.clone() }.spawn_rank(1)]).await;
    assert_contains(&format_findings(&report)[0], &["denied", "another job id or token"]);
    assert_eq!(report.format_excluded_hosts(), "");
}

#[tokio::test(start_paused = true)]
async fn any_source_address_is_admitted_unless_allow_excludes_it() {
    for (allowed_host, expected) in [(None, true), (Some(9), true), (Some(1), false)] {
        let job = Job::new(2);
        let allow = Vec::from_iter(allowed_host.map(|host| job.network.get_peer(host).ip().into()));
        let coordinator = spawn_config(JoinConfig { allow, ..job.create_config(0) });
        let dialer = job.network.get_peer(9).create_dialer();
        let participant = spawn_config(JoinConfig { dialer, ..job.create_config(1) });
        let outcomes = [participant.await.unwrap(), coordinator.await.unwrap()];
        assert_eq!(outcomes.map(|outcome| outcome.is_ok()), [expected; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn idle_connections_are_closed_and_keep_no_rank_out() {
    let job = Job::new(2);
    let coordinator = job.spawn_rank(0);
    let (client, address) = (job.network.get_peer(9), (job.get_host(0).ip(), PORT).into());
    sleep(Duration::from_millis(1)).await;
    let start = Instant::now();
    let mut connection = client.connect(address).await.unwrap();
    connection.read_to_end(&mut Vec::new()).await.unwrap();
    assert!((10..12).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());

    let mut connections = Vec::new();
    for _ in 0..1_000 {
        connections.push(client.connect(address).await.unwrap());
        tokio::task::yield_now().await;
    }
    let start = Instant::now();
    assert!(collect_report([coordinator, job.spawn_rank(1)]).await.ok);
    assert!(start.elapsed() < Duration::from_secs(1), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn the_coordinator_serves_no_listing() {
    let job = Job::new(2);
    let _coordinator = job.spawn_rank(0);
    sleep(Duration::from_millis(1)).await;
    let (dialer, address) = (job.get_host(1).create_dialer(), "h0:2222".parse().unwrap());
    let connection = dialer.connect(&address, Duration::from_secs(1)).await.unwrap();
    let result =
        DeviceServiceClient::new(connection).list_devices(ListDevicesRequest::default()).await;
    assert_contains(result.unwrap_err().message(), &["serves only its job's ranks"]);
}
