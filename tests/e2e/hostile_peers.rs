//! A faulty peer affects only its own task in the listing, and its raw bytes reach no terminal.

use std::time::Duration;

use bytes::Bytes;
use devd::{Cluster, Server, Session, State};
use devd_proto::convert::encode_frame;
use devd_proto::tensorflow::{DeviceAttributes, GetStatusResponse};
use devd_proto::v1::WatchDevicesResponse;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Daemon, assert_contains, build_command, wait_until};

async fn start_tcp_peer<F: Future<Output: Send> + Send + 'static>(
    serve_connection: impl Fn(TcpStream) -> F + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let connection = serve_connection(stream);
            tokio::spawn(async move { drop(connection.await) });
        }
    });
    address
}

/// Responds to each call with `body` and the gRPC status `code`. With `byte_delay`, sends one byte
/// per frame and sleeps after each.
async fn start_grpc_peer(body: Bytes, code: &'static str, byte_delay: Option<Duration>) -> String {
    start_tcp_peer(move |stream| {
        let body = body.clone();
        async move {
            let mut connection = h2::server::handshake(stream).await?;
            while let Some((_request, mut respond)) = connection.accept().await.transpose()? {
                let response = http::Response::builder()
                    .header("content-type", "application/grpc")
                    .body(())
                    .unwrap();
                let (mut stream, body) = (respond.send_response(response, false)?, body.clone());
                tokio::spawn(async move {
                    for chunk in body.chunks(if byte_delay.is_some() { 1 } else { usize::MAX }) {
                        stream.send_data(body.slice_ref(chunk), false)?;
                        tokio::time::sleep(byte_delay.unwrap_or_default()).await;
                    }
                    let trailers = [("grpc-status", code), ("grpc-message", "SECRET")];
                    stream.send_trailers(
                        trailers
                            .into_iter()
                            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                            .collect(),
                    )
                });
            }
            Ok::<_, h2::Error>(())
        }
    })
    .await
}

#[tokio::test]
async fn a_watch_reports_a_master_that_becomes_overloaded() {
    let snapshot =
        WatchDevicesResponse { snapshot: Some(Default::default()), ..Default::default() };
    let body = encode_frame(|buffer| snapshot.encode(buffer).unwrap());
    let master = start_grpc_peer(body, "8", Some(Duration::from_millis(1))).await;
    let watch = move || {
        let mut watch = Daemon::spawn(&mut build_command(&format!("watch --target {master}")));
        let status = wait_until("the watch exits", || watch.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(1));
        watch.wait_for_log("replied:");
    };
    tokio::task::spawn_blocking(watch).await.unwrap();
}

fn encode_status_response(
    names: impl IntoIterator<Item = impl Into<String>>,
    physical_description: &str,
) -> Bytes {
    let device = |name: String| DeviceAttributes {
        name,
        physical_device_desc: physical_description.into(),
        ..Default::default()
    };
    let response = GetStatusResponse {
        device_attributes: names.into_iter().map(Into::into).map(device).collect(),
        devd: None,
    };
    encode_frame(|buffer| response.encode(buffer).unwrap())
}

#[tokio::test]
async fn each_kind_of_faulty_peer_gets_its_own_cause() {
    let healthy_server = Server::create_local_server().await.unwrap();
    let send_ssh_banner = async |mut stream: TcpStream| {
        stream.write_all(b"SSH-2.0-SECRET\r\n").await?;
        stream.read_to_end(&mut Vec::new()).await
    };
    let peers = [
        (healthy_server.target(), State::Up, ""),
        (start_tcp_peer(send_ssh_banner).await, State::Invalid, "does not speak gRPC"),
        (
            start_tcp_peer(async |stream| drop(stream)).await,
            State::Invalid,
            "closed the connection",
        ),
        (
            start_grpc_peer(encode_frame(|buffer| buffer.extend(b"\xffSECRET")), "0", None).await,
            State::Invalid,
            "malformed",
        ),
        (
            start_grpc_peer(Bytes::from_static(b"\0\x7f\xff\xff\xff"), "0", None).await,
            State::Invalid,
            "size limit",
        ),
        (start_grpc_peer(Bytes::new(), "5", None).await, State::Invalid, "NotFound"),
        (
            start_grpc_peer(encode_status_response(["cpu0"], ""), "0", None).await,
            State::Invalid,
            "'cpu0'",
        ),
        (
            start_grpc_peer(encode_status_response(["/job:a\x1b[2J/cpu:0"], ""), "0", None).await,
            State::Invalid,
            "not a job name",
        ),
        (
            start_grpc_peer(
                encode_status_response((0..1_025).map(|index| format!("/gpu:{index}")), ""),
                "0",
                None,
            )
            .await,
            State::Invalid,
            "limit of 1024",
        ),
        (
            start_grpc_peer(
                encode_status_response(["/cpu:0"; 99], ""),
                "0",
                Some(Duration::from_millis(100)),
            )
            .await,
            State::Silent,
            "no reply",
        ),
        (
            start_grpc_peer(
                encode_status_response(["/cpu:0", "/cpu:0"], ""),
                "0",
                Some(Duration::ZERO),
            )
            .await,
            State::Up,
            "",
        ),
        (
            start_grpc_peer(
                encode_status_response(["/gpu:0"], "name: \x1b]0;owned\x07"),
                "0",
                None,
            )
            .await,
            State::Up,
            "",
        ),
    ];
    let cluster = Cluster::of([("worker", peers.iter().map(|peer| &peer.0))]).unwrap();
    let listing = Session::new()
        .target(&healthy_server.target())
        .unwrap()
        .cluster(cluster)
        .listing()
        .await
        .unwrap();
    for (task, (_, expected_state, expected_detail)) in listing.tasks.iter().zip(&peers) {
        assert_eq!(task.state, *expected_state, "{task:?}");
        assert_contains(task.detail.as_deref().unwrap_or_default(), &[expected_detail]);
    }
    let json = serde_json::to_string(&listing).unwrap();
    assert!(!json.contains("SECRET") && !json.contains("\\u001b"), "{json}");
}
