//! Access control, restrictions on the addresses that a master dials, and resource limits.

use devd::{Cluster, ServerConfig, State};
use devd_client::Lister;
use devd_proto::convert;
use devd_proto::tensorflow::{ClusterDef, JobDef};
use devd_proto::v1::{ListDevicesRequest, device_service_client::DeviceServiceClient};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::ServiceExt;

use crate::harness::{
    Daemon, Fault, SimulatedNetwork, assert_contains, run_command, run_devd, wait_until,
};
use crate::sessions::{MasterClient, create_session, list_devices};

#[tokio::test(start_paused = true)]
async fn a_client_outside_the_allowed_ranges_is_denied_with_the_reason() {
    let network = SimulatedNetwork::default();
    network
        .start_server_with(
            0,
            ServerConfig {
                allow: vec!["192.0.2.0/24".parse().unwrap()],
                ..network.build_server_config(0)
            },
        )
        .await;
    for (client_ip, expected_state) in
        [("192.0.2.9", State::Up), ("127.0.0.1", State::Up), ("198.51.100.9", State::Denied)]
    {
        network.state().client_ip = Some(client_ip.parse().unwrap());
        let listing = network.create_lister(1).list(Default::default()).await.unwrap();
        assert_eq!(listing.tasks[0].state, expected_state);
        if expected_state == State::Denied {
            assert_contains(listing.tasks[0].detail.as_ref().unwrap(), &[client_ip, "--allow"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_remote_plaintext_client_cannot_use_the_master_as_a_port_scanner() {
    let network = SimulatedNetwork::start_cluster(4).await;
    let allow = [
        SimulatedNetwork::host_ip(2).into(),
        "192.0.2.0/24".parse().unwrap(),
        "127.0.0.0/8".parse().unwrap(),
        "169.254.0.0/16".parse().unwrap(),
    ];
    network
        .start_server_with(
            0,
            ServerConfig {
                cluster: Some(SimulatedNetwork::build_cluster(2).into()),
                allow: allow.into(),
                ..network.build_server_config(0)
            },
        )
        .await;
    network.state().dns_records.insert("rebound".into(), vec!["127.0.0.1".parse().unwrap()]);
    network.state().dns_records.insert("link-local".into(), vec!["169.254.7.7".parse().unwrap()]);
    let cluster = Cluster::of([(
        "job",
        ["h1:2222", "h2:2222", "h3:2222", "h1:22", "rebound:2222", "link-local:80"],
    )])
    .unwrap();
    use State::{Denied, Refused, Up};
    // The loopback client is first, to verify that the other cannot reuse its pooled connections.
    for (client_ip, expected_states) in [
        ("127.0.0.1", [Up, Up, Up, Up, Refused, Denied]),
        ("192.0.2.9", [Up, Up, Denied, Denied, Denied, Denied]),
    ] {
        network.state().client_ip = Some(client_ip.parse().unwrap());
        let request = ListDevicesRequest {
            cluster: Some(convert::cluster::to_cluster_def(&cluster)),
            ..Default::default()
        };
        let mut response = DeviceServiceClient::new(network.open_connection(0).await)
            .list_devices(request)
            .await
            .unwrap()
            .into_inner();
        let states: Vec<State> = response
            .message()
            .await
            .unwrap()
            .unwrap()
            .tasks
            .iter()
            .map(|task| task.state.parse().unwrap())
            .collect();
        assert_eq!(states, expected_states, "{client_ip}");
    }
}

#[tokio::test(start_paused = true)]
async fn oversized_requests_are_rejected_with_their_limit() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut client = DeviceServiceClient::new(network.open_connection(0).await);
    let tasks = (0..65_537).map(|task| (task, "h:1".to_owned())).collect();
    let requests = [
        (
            ListDevicesRequest {
                cluster: Some(ClusterDef { job: vec![JobDef { name: "a".into(), tasks }] }),
                ..Default::default()
            },
            "65536",
        ),
        (ListDevicesRequest { filters: vec![String::new(); 257], ..Default::default() }, "256"),
        (ListDevicesRequest { selector: "1".repeat(1_025), ..Default::default() }, "1024"),
        (ListDevicesRequest { target: "x".repeat(9 << 20), ..Default::default() }, "8 MiB"),
        (ListDevicesRequest { timeout_ms: u32::MAX, ..Default::default() }, "300s"),
    ];
    for (request, limit) in requests {
        assert_contains(client.list_devices(request).await.unwrap_err().message(), &[limit]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_status_request_fails_only_that_call() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let connection = network.open_connection(0).await;
    let bodies: [(&[u8], _); 7] = [
        (b"", Some(Code::Internal)),
        (b"\0\0\0\0\x02\x08", Some(Code::Internal)),
        (b"\0\0\0\0\x01\xff", Some(Code::Internal)),
        (b"\x01\0\0\0\0", Some(Code::Internal)),
        (&[0; 10], Some(Code::Internal)),
        (b"\0\0\x10\0\0", Some(Code::OutOfRange)),
        (&[0; 5], None),
    ];
    for (body, expected_code) in bodies {
        let request = http::Request::post("/tensorflow.WorkerService/GetStatus")
            .header("content-type", "application/grpc")
            .body(tonic::body::Body::new(http_body_util::Full::<bytes::Bytes>::from(body)));
        let response = connection.clone().oneshot(request.unwrap()).await.unwrap();
        let status = tonic::Status::from_header_map(response.headers());
        assert_eq!(status.map(|status| status.code()), expected_code, "{body:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn overload_is_shed_while_health_checks_still_succeed() {
    let network = SimulatedNetwork::start_cluster(2).await;
    network.set_fault(1, Fault::Frozen);
    let mut calls = Vec::new();
    for _ in 0..6 {
        let client = DeviceServiceClient::new(network.open_connection(0).await);
        let send_request = async |mut client: DeviceServiceClient<_>| {
            client
                .list_devices(ListDevicesRequest::default())
                .await
                .map(drop)
                .map_err(|status| status.code())
        };
        calls.extend((0..200).map(|_| tokio::spawn(send_request(client.clone()))));
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    HealthClient::new(network.open_connection(0).await)
        .check(HealthCheckRequest::default())
        .await
        .unwrap();
    let outcomes: Vec<_> =
        futures_util::future::join_all(calls).await.into_iter().map(Result::unwrap).collect();
    let count_outcomes = |outcome| outcomes.iter().filter(|other| **other == outcome).count();
    assert_eq!(
        (count_outcomes(Ok(())), count_outcomes(Err(Code::ResourceExhausted))),
        (1_024, 176)
    );
}

#[tokio::test(start_paused = true)]
async fn watchers_are_limited_and_a_permit_is_released_when_one_disconnects() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let start_watch = async || {
        DeviceServiceClient::new(network.open_connection(0).await)
            .watch_devices(ListDevicesRequest::default())
            .await
    };
    let mut watchers = Vec::new();
    for _ in 0..256 {
        watchers.push(start_watch().await.unwrap());
    }
    assert_eq!(start_watch().await.unwrap_err().code(), Code::ResourceExhausted);
    watchers.pop();
    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    start_watch().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_session_is_evicted_at_the_limit() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut master = MasterClient::new(network.open_connection(0).await);
    // Filtered to the master, so that each session is large but dials no other task.
    let (cluster, filter) = (SimulatedNetwork::build_cluster(20_000), ["/task:0"]);
    let (active_handle, idle_handle) = (
        create_session(&mut master, None, &[]).await.unwrap(),
        create_session(&mut master, None, &[]).await.unwrap(),
    );
    for _ in 0..24 {
        create_session(&mut master, Some(&cluster), &filter).await.unwrap();
        list_devices(&mut master, &active_handle).await.unwrap();
    }
    assert_eq!(
        list_devices(&mut master, &idle_handle).await.unwrap_err().code(),
        Code::InvalidArgument
    );
}

#[tokio::test(start_paused = true)]
async fn no_message_of_a_large_listing_exceeds_the_default_message_limit() {
    let network = SimulatedNetwork::default();
    let devices = (0..1_024)
        .map(|index| devd::Device {
            index,
            model: Some("m".repeat(200).into()),
            ..devd::Device::new("GPU")
        })
        .collect();
    let sampler = Some(devd::Sampler::fixed(devd::Inventory { devices, ..Default::default() }));
    network.start_server_with(0, ServerConfig { sampler, ..network.build_server_config(0) }).await;
    let cluster =
        convert::cluster::to_cluster_def(&Cluster::of([("worker", ["h0:2222"; 20])]).unwrap());
    let request = ListDevicesRequest { cluster: Some(cluster), ..Default::default() };
    let mut messages = DeviceServiceClient::new(network.open_connection(0).await)
        .list_devices(request)
        .await
        .unwrap()
        .into_inner();
    let mut sizes = Vec::new();
    while let Some(message) = messages.message().await.unwrap() {
        sizes.push(prost::Message::encoded_len(&message));
    }
    assert!(
        sizes.iter().sum::<usize>() > 4 << 20 && sizes.iter().all(|&size| size < 1 << 20),
        "{sizes:?}"
    );
}

fn create_command_with_fd_limit(limit: u32, line: &str) -> std::process::Command {
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        &format!("ulimit -n {limit}; exec {} {line}", env!("CARGO_BIN_EXE_devd-e2e")),
    ]);
    shell
}

#[test]
fn fd_exhaustion_neither_stops_a_server_nor_marks_a_peer_as_down() {
    let mut server =
        Daemon::spawn_server(&mut create_command_with_fd_limit(40, "--listen 127.0.0.1:0"));
    let connections: Vec<_> =
        (0..100).map(|_| std::net::TcpStream::connect(&server.address).unwrap()).collect();
    server.wait_for_log("cannot accept a connection");
    drop(connections);
    wait_until("recovery", || {
        (run_devd(&format!("health --target {}", server.address)).code == 0).then_some(())
    });
    assert_eq!(server.terminate(), Some(0));

    let listing =
        run_command(&mut create_command_with_fd_limit(400, "local worker=300 --once -o json"))
            .parse_json(0);
    assert_eq!(listing["tasks"].as_array().unwrap().len(), 300);
}

#[test]
fn a_listing_leaves_no_closed_connection_for_the_kernel_to_track() {
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    run_devd(&format!("list --timeout 1s --cluster a={}", peer.local_addr().unwrap()))
        .assert_exit_code(1);
    let read_result = std::io::copy(&mut peer.accept().unwrap().0, &mut std::io::sink());
    assert_eq!(read_result.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
