//! `--http`, without a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use tonic::Code;

use crate::harness::raw_client::{DEFAULT_WINDOW_BYTES, RawClient};
use crate::harness::{
    Daemon, TEST_TIMEOUT, TestDirectory, allocate_address, allocate_refusing_address,
    assert_contains, run_devd, wait_until,
};

/// Uses HTTP/1.0, so that the body is not chunked and the server closes the connection after it.
fn send_request(address: SocketAddr, method_and_path: &str, host: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    write!(stream, "{method_and_path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    stream
}

fn read_response(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn fetch_path(address: SocketAddr, path: &str) -> String {
    read_response(send_request(address, &format!("GET {path}"), "localhost"))
}

fn wait_for_call_count(address: SocketAddr, method: &str, code: Code, expected_count: usize) {
    let sample =
        format!("devd_calls_total{{method=\"{method}\",code=\"{code:?}\"}} {expected_count}\n");
    wait_until(&sample, || fetch_path(address, "/metrics").contains(&sample).then_some(()));
}

async fn connect_client(server: &Daemon) -> RawClient {
    let stream = tokio::net::TcpStream::connect(&server.address).await.unwrap();
    RawClient::new(stream, DEFAULT_WINDOW_BYTES).await
}

/// A client of `/events`.
struct EventReader(BufReader<TcpStream>);

impl EventReader {
    fn connect(address: SocketAddr) -> Self {
        Self(BufReader::new(send_request(address, "GET /events", "localhost")))
    }

    /// The next event that contains `expected_text`, including its field names.
    fn wait_for_event(&mut self, expected_text: &str) -> String {
        wait_until(expected_text, || {
            let mut event = String::new();
            while !event.ends_with("\n\n") {
                assert_ne!(self.0.read_line(&mut event).unwrap(), 0, "the stream ended: {event}");
            }
            event.contains(expected_text).then_some(event)
        })
    }
}

#[test]
fn the_endpoints_are_read_only_escape_peer_text_and_check_the_host() {
    let (directory, grpc_address, http_address) =
        (TestDirectory::new(), allocate_address(), allocate_address());
    directory.write_file(
        "plugin.json",
        r#"{"devices": [{"type": "NPU", "model": "<script>alert(1)</script>", "health": "ok"}]}"#,
    );
    let _server = Daemon::serve(&format!(
        "--task 0 --cluster worker={grpc_address},{} --http {http_address} --root {directory} --plugin {directory}/plugin.json",
        allocate_refusing_address()
    ));
    let fetch = |path: &str| fetch_path(http_address, path);
    for path in ["/healthz", "/readyz"] {
        assert_contains(fetch(path), &["200 OK"]);
    }

    assert_contains(
        fetch("/metrics"),
        &[
            "devd_devices{type=\"NPU\",health=\"ok\"} 1",
            "devd_probe_age_seconds",
            "devd_build_info{version=",
        ],
    );
    assert_contains(fetch("/metrics"), &["devd_fanout_duration_seconds_count 0"]);
    assert_contains(
        fetch("/metrics?cluster=1"),
        &["devd_tasks{state=\"refused\"} 1", "devd_findings{kind=\"missing\"} 1"],
    );
    let cli_listing = run_devd(&format!("list -o json --target {grpc_address}")).parse_json(1);
    wait_for_call_count(http_address, "devd.v1.DeviceService/ListDevices", Code::Ok, 1);

    let api_listing: serde_json::Value =
        serde_json::from_str(fetch("/api/devices").split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(
        (&api_listing["tasks"][0]["devices"], &api_listing["tasks"][1]),
        (&cli_listing["tasks"][0]["devices"], &cli_listing["tasks"][1])
    );
    assert_contains(
        fetch("/"),
        &["content-security-policy: default-src 'none'", "1 finding", "cell refused"],
    );
    let details = fetch("/task?name=worker/0");
    assert!(details.contains("alert(1)") && !details.contains("<script>"), "{details}");

    for (method_and_path, host, expected_status) in [
        ("GET /api/devices", "rebound.example", "403 Forbidden"),
        ("GET /unknown", "rebound.example", "403 Forbidden"),
        ("GET /unknown", "localhost", "404 Not Found"),
        ("POST /api/devices", "localhost", "405 Method Not Allowed"),
    ] {
        let response = read_response(send_request(http_address, method_and_path, host));
        assert_contains(response, &[expected_status, "nosniff"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_the_final_status_of_a_stream() {
    const STREAMING_ENQUEUE: &str = "tensorflow.eager.EagerService/StreamingEnqueue";
    let http_address = allocate_address();
    let server = Daemon::serve(&format!("--port 0 --http {http_address}"));
    let client = connect_client(&server).await;

    // An `EnqueueRequest` with one item that has no known type, which counts as an operation.
    let operation = bytes::Bytes::from_static(b"\0\0\0\0\x02\x1a\0");
    for (message, expected_code) in [(None, Code::Ok), (Some(operation), Code::Unimplemented)] {
        let mut call = client.start_call(&format!("/{STREAMING_ENQUEUE}")).await;
        if let Some(message) = message {
            call.request.send_data(message, false).unwrap();
        }
        let _ = call.request.send_data(bytes::Bytes::new(), true);
        assert_eq!(call.read_status().await.unwrap().code(), expected_code);
        wait_for_call_count(http_address, STREAMING_ENQUEUE, expected_code, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_cancelled_calls() {
    let http_address = allocate_address();
    let server = Daemon::serve(&format!("--port 0 --http {http_address}"));
    let client = connect_client(&server).await;

    let mut unary_call = client.start_call("/devd.v1.DeviceService/ListDevices").await;
    let mut watch = client.start_call("/devd.v1.DeviceService/WatchDevices").await.half_close();
    // The server has received both calls by the time that it responds to the second.
    let _response = (&mut watch.response).await.unwrap();
    watch.request.send_reset(h2::Reason::CANCEL);
    unary_call.request.send_reset(h2::Reason::CANCEL);
    for method in ["devd.v1.DeviceService/WatchDevices", "devd.v1.DeviceService/ListDevices"] {
        wait_for_call_count(http_address, method, Code::Cancelled, 1);
    }
    assert!(!fetch_path(http_address, "/metrics").contains("code=\"Ok\""));
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_calls_that_exceed_a_limit() {
    let http_address = allocate_address();
    let server = Daemon::serve(&format!("--port 0 --http {http_address}"));
    // A call that is not half-closed holds its permit until the receive timeout.
    let mut calls = Vec::new();
    for _ in 0..5 {
        let client = connect_client(&server).await;
        for _ in 0..205 {
            calls.push(client.start_call("/devd.v1.DeviceService/ListDevices").await);
        }
    }
    wait_for_call_count(
        http_address,
        "devd.v1.DeviceService/ListDevices",
        Code::ResourceExhausted,
        1,
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_denied_calls() {
    let (directory, http_address) = (TestDirectory::new(), allocate_address());
    run_devd(&format!("certs {directory}/tls")).assert_exit_code(0);
    let server =
        Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/tls --http {http_address}"));
    let call = connect_client(&server).await.start_call("/grpc.health.v1.Health/Check").await;
    assert_eq!(call.read_status().await.unwrap().code(), Code::PermissionDenied);
    wait_for_call_count(http_address, "grpc.health.v1.Health/Check", Code::PermissionDenied, 1);
}

#[test]
fn metrics_export_the_expiry_of_the_certificate() {
    let (directory, http_address) = (TestDirectory::new(), allocate_address());
    run_devd(&format!("certs {directory}/tls --days 10")).assert_exit_code(0);
    let _server =
        Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/tls --http {http_address}"));
    let metrics = fetch_path(http_address, "/metrics");
    let mut lines = metrics.lines();
    let value =
        lines.find_map(|line| line.strip_prefix("devd_certificate_expiry_timestamp_seconds "));
    let now_seconds = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let remaining_days = (value.unwrap().parse::<f64>().unwrap() - now_seconds) / 86_400.0;
    assert_eq!(remaining_days.round(), 10.0);
}

#[test]
fn an_event_contains_the_change_and_not_the_whole_grid() {
    let (directory, http_address) = (TestDirectory::new(), allocate_address());
    let (stable_worker, failing_worker) = (Daemon::serve("--port 0"), Daemon::serve("--port 0"));
    let mut workers = vec![stable_worker.address.clone(); 1_000];
    workers[7].clone_from(&failing_worker.address);
    let cluster_spec = serde_json::json!({"chief": [allocate_address()], "worker": workers});
    directory.write_file("cluster.json", cluster_spec.to_string());
    let _server = Daemon::serve(&format!(
        "--cluster {directory}/cluster.json --job chief --task 0 --http {http_address}"
    ));
    let mut viewers = [(); 2].map(|()| EventReader::connect(http_address));
    for viewer in &mut viewers {
        viewer.wait_for_event("worker/7: up");
    }
    drop(failing_worker);
    for viewer in &mut viewers {
        let event = viewer.wait_for_event("worker/7: refused");
        assert!(event.len() < 4_000, "{} bytes", event.len());
    }
}

#[test]
fn a_viewer_over_the_limit_of_watchers_gets_the_reason_as_an_event() {
    let http_address = allocate_address();
    let _server = Daemon::serve(&format!("--port 0 --http {http_address}"));
    let mut viewers: Vec<_> = (0..256).map(|_| EventReader::connect(http_address)).collect();
    for viewer in &mut viewers {
        // The permit is acquired before the status line is sent.
        viewer.0.fill_buf().unwrap();
    }
    assert_contains(fetch_path(http_address, "/events"), &["event: failure", "256 watchers"]);
}
