//! Conformance to gRPC's health-checking protocol and to its HTTP/2 mapping.

use std::time::Duration;

use devd::{Server, ServerConfig};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tonic::Code;
use tonic::codec::CompressionEncoding;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::SimulatedNetwork;
use crate::harness::raw_client::{DEFAULT_WINDOW_BYTES, RawClient, connect_raw};

/// The client preface, followed by an empty SETTINGS frame.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const GOAWAY_FRAME_TYPE: u8 = 7;

fn create_health_request(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

#[tokio::test(start_paused = true)]
async fn a_health_watch_of_an_unknown_service_stays_open() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let mut client = HealthClient::new(network.open_connection(0).await);
    for (service, expected) in [
        ("", ServingStatus::Serving),
        ("devd.v1.DeviceService", ServingStatus::Serving),
        ("example.Unknown", ServingStatus::ServiceUnknown),
    ] {
        let mut stream = client.watch(create_health_request(service)).await.unwrap().into_inner();
        assert_eq!(stream.message().await.unwrap().unwrap().status(), expected);
        timeout(Duration::from_mins(10), stream.message()).await.unwrap_err();
    }
    let status = client.check(create_health_request("example.Unknown")).await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
}

#[tokio::test]
async fn shutdown_reports_not_serving_and_ends_every_health_watch() {
    let server = Server::create_local_server().await.unwrap();
    let (dialer, address) = (devd::Dialer::new(None), server.address().into());
    let connection = dialer.connect(&address, crate::harness::TEST_TIMEOUT).await.unwrap();
    let mut streams = Vec::new();
    for service in ["", "example.Unknown"] {
        let response =
            HealthClient::new(connection.clone()).watch(create_health_request(service)).await;
        let mut stream = response.unwrap().into_inner();
        stream.message().await.unwrap();
        streams.push(stream);
    }
    server.shutdown().await;
    assert_eq!(streams[0].message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    for mut stream in streams {
        assert_eq!(stream.message().await.unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_health_check_accepts_compression() {
    let network = SimulatedNetwork::start_cluster(1).await;
    for encoding in [CompressionEncoding::Gzip, CompressionEncoding::Deflate] {
        let mut client =
            HealthClient::new(network.open_connection(0).await).send_compressed(encoding);
        let response = client.check(create_health_request("")).await.unwrap();
        assert_eq!(response.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test(start_paused = true)]
async fn a_content_type_other_than_grpc_gets_status_415() {
    let network = SimulatedNetwork::start_cluster(1).await;
    let client = RawClient::new(connect_raw(&network, 0).await, DEFAULT_WINDOW_BYTES).await;
    for (content_type, expected) in [
        (None, StatusCode::UNSUPPORTED_MEDIA_TYPE),
        (Some("application/json"), StatusCode::UNSUPPORTED_MEDIA_TYPE),
        (Some("application/grpc"), StatusCode::OK),
        (Some("application/grpc+proto"), StatusCode::OK),
    ] {
        for path in ["/", "/tensorflow.WorkerService/GetStatus"] {
            let call = client.send_headers(path, content_type).await.half_close();
            assert_eq!(call.response.await.unwrap().status(), expected, "{content_type:?} {path}");
        }
    }
}

/// Sends the preface, and returns the type of each frame that arrives until the server closes.
async fn read_frame_types(mut io: impl devd_transport::Io) -> Vec<u8> {
    io.write_all(PREFACE).await.unwrap();
    let (mut frame_types, mut header) = (Vec::new(), [0; 9]);
    while io.read_exact(&mut header).await.is_ok() {
        let [high, middle, low, frame_type, ..] = header;
        let length = u32::from_be_bytes([0, high, middle, low]);
        io.read_exact(&mut vec![0; length as usize]).await.unwrap();
        frame_types.push(frame_type);
    }
    frame_types
}

#[tokio::test(start_paused = true)]
async fn the_server_sends_goaway_before_it_closes_a_connection() {
    let network = SimulatedNetwork::default();
    let allow = vec!["192.0.2.0/24".parse().unwrap()];
    network.start_server_with(0, ServerConfig { allow, ..network.build_server_config(0) }).await;
    for (client_ip, expected_seconds) in [("192.0.2.9", 10), ("198.51.100.9", 2)] {
        network.state().client_ip = Some(client_ip.parse().unwrap());
        let start = Instant::now();
        let frame_types = read_frame_types(connect_raw(&network, 0).await).await;
        assert!(frame_types.contains(&GOAWAY_FRAME_TYPE), "{client_ip}: {frame_types:?}");
        assert_eq!(start.elapsed().as_secs(), expected_seconds, "{client_ip}");
    }

    let server = Server::start(network.build_server_config(1)).await.unwrap();
    let (client_io, server_io) = tokio::io::duplex(4_096);
    server.serve_connection(server_io, std::net::Ipv4Addr::LOCALHOST.into());
    let (frame_types, ()) = tokio::join!(read_frame_types(client_io), server.shutdown());
    assert!(frame_types.contains(&GOAWAY_FRAME_TYPE), "shutdown: {frame_types:?}");
}
