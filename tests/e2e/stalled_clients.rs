//! An idle or stalled client cannot hold call permits indefinitely.

use std::time::Duration;

use devd::{Cluster, Device, Inventory, Sampler, ServerConfig};
use devd_proto::v1::ListDevicesRequest;
use devd_proto::v1::device_service_client::DeviceServiceClient;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::harness::raw_client::{DEFAULT_WINDOW_BYTES, RawCall, RawClient, connect_raw};
use crate::harness::{SimulatedNetwork, assert_contains};

const LIST_DEVICES: &str = "/devd.v1.DeviceService/ListDevices";
const WATCH_DEVICES: &str = "/devd.v1.DeviceService/WatchDevices";
const GET_STATUS: &str = "/tensorflow.WorkerService/GetStatus";
const STREAMING_ENQUEUE: &str = "/tensorflow.eager.EagerService/StreamingEnqueue";
const STREAMS_PER_CONNECTION: usize = 256;
/// Just over the server's receive and send timeouts.
const PAST_TIMEOUT: Duration = Duration::from_secs(31);

/// Opens `connection_count` connections and starts the maximum number of calls on each.
async fn start_calls(
    network: &SimulatedNetwork,
    path: &str,
    connection_count: usize,
    window_bytes: u32,
) -> Vec<RawCall> {
    let mut calls = Vec::new();
    for _ in 0..connection_count {
        let client = RawClient::new(connect_raw(network, 0).await, window_bytes).await;
        for _ in 0..STREAMS_PER_CONNECTION {
            calls.push(client.start_call(path).await);
        }
    }
    calls
}

/// The status code of a complete call on a new connection.
async fn call_method(network: &SimulatedNetwork, path: &str) -> Code {
    let client = RawClient::new(connect_raw(network, 0).await, DEFAULT_WINDOW_BYTES).await;
    client.start_call(path).await.half_close().read_status().await.unwrap().code()
}

#[tokio::test(start_paused = true)]
async fn a_unary_call_that_is_never_half_closed_releases_its_permit() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut calls = start_calls(&network, LIST_DEVICES, 4, DEFAULT_WINDOW_BYTES).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(call_method(&network, LIST_DEVICES).await, Code::ResourceExhausted);
    sleep(PAST_TIMEOUT).await;
    assert_eq!(call_method(&network, LIST_DEVICES).await, Code::Ok);
    let status = calls.pop().unwrap().read_status().await.unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_contains(status.message(), &["30s"]);
}

#[tokio::test(start_paused = true)]
async fn every_unary_method_must_be_half_closed_within_the_timeout() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let client = RawClient::new(connect_raw(&network, 0).await, DEFAULT_WINDOW_BYTES).await;
    for path in [
        GET_STATUS,
        "/grpc.health.v1.Health/Check",
        "/tensorflow.MasterService/ListDevices",
        "/tensorflow.eager.EagerService/KeepAlive",
    ] {
        let (late_call, open_call) = (client.start_call(path).await, client.start_call(path).await);
        sleep(Duration::from_secs(29)).await;
        assert_eq!(late_call.half_close().read_status().await.unwrap().code(), Code::Ok, "{path}");
        let status = timeout(PAST_TIMEOUT, open_call.read_status()).await.unwrap().unwrap();
        assert_eq!(status.code(), Code::DeadlineExceeded, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_no_response_releases_its_permit() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let calls = start_calls(&network, LIST_DEVICES, 4, 0).await;
    let mut calls: Vec<_> = calls.into_iter().map(RawCall::half_close).collect();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(call_method(&network, LIST_DEVICES).await, Code::ResourceExhausted);
    sleep(PAST_TIMEOUT).await;
    assert_eq!(call_method(&network, LIST_DEVICES).await, Code::Ok);
    let error = calls.pop().unwrap().read_status().await.unwrap_err();
    assert_eq!(error.reason(), Some(h2::Reason::CANCEL));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watcher_releases_its_permit_and_an_idle_one_keeps_it() {
    for (window_bytes, expected) in
        [(0, None), (DEFAULT_WINDOW_BYTES, Some(Code::ResourceExhausted))]
    {
        let network = SimulatedNetwork::start_cluster(1).await;
        let calls = start_calls(&network, WATCH_DEVICES, 1, window_bytes).await;
        let _calls: Vec<_> = calls.into_iter().map(RawCall::half_close).collect();
        sleep(2 * PAST_TIMEOUT).await;
        let mut client = DeviceServiceClient::new(network.open_connection(0).await);
        let result = client.watch_devices(ListDevicesRequest::default()).await;
        assert_eq!(result.err().map(|status| status.code()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_response_is_reset_only_if_the_client_stops_reading() {
    let network = SimulatedNetwork::default();
    let model = Some("m".repeat(200).into());
    let devices =
        (0..1_024).map(|index| Device { index, model: model.clone(), ..Device::new("GPU") });
    let sampler = Sampler::fixed(Inventory { devices: devices.collect(), ..Inventory::default() });
    let cluster = Cluster::of([("worker", ["h0:2222"; 12])]).unwrap();
    let config = ServerConfig {
        sampler: Some(sampler),
        cluster: Some(cluster.into()),
        ..network.build_server_config(0)
    };
    network.start_server_with(0, config).await;
    let client = RawClient::new(connect_raw(&network, 0).await, DEFAULT_WINDOW_BYTES).await;

    // The whole response takes longer than the timeout, but the client keeps reading.
    let slow_call = client.start_call(LIST_DEVICES).await.half_close();
    let mut body = slow_call.response.await.unwrap().into_body();
    let start = tokio::time::Instant::now();
    while let Some(data) = body.data().await.transpose().unwrap() {
        sleep(Duration::from_micros(20) * data.len() as u32).await;
        body.flow_control().release_capacity(data.len()).unwrap();
    }
    assert!(start.elapsed() > PAST_TIMEOUT);
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");

    let stalled_call = client.start_call(LIST_DEVICES).await.half_close();
    sleep(PAST_TIMEOUT).await;
    assert_eq!(stalled_call.read_status().await.unwrap_err().reason(), Some(h2::Reason::CANCEL));
}

#[tokio::test(start_paused = true)]
async fn idle_streams_stay_open_and_do_not_starve_unary_calls() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut calls = start_calls(&network, STREAMING_ENQUEUE, 32, DEFAULT_WINDOW_BYTES).await;
    sleep(PAST_TIMEOUT).await;
    assert_eq!(call_method(&network, GET_STATUS).await, Code::Ok);
    assert_eq!(call_method(&network, STREAMING_ENQUEUE).await, Code::ResourceExhausted);
    assert_eq!(calls.pop().unwrap().half_close().read_status().await.unwrap().code(), Code::Ok);
}
