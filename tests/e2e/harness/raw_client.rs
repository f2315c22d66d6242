//! An HTTP/2 client for requests that a generated gRPC client cannot make.

use std::net::SocketAddr;

use bytes::Bytes;
use devd_transport::{Io, Network};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use tonic::Status;

use super::SimulatedNetwork;

/// The default flow-control window of HTTP/2.
pub(crate) const DEFAULT_WINDOW_BYTES: u32 = 65_535;

/// Opens a byte stream to `host`.
pub(crate) async fn connect_raw(network: &SimulatedNetwork, host: usize) -> Box<dyn Io> {
    network.connect(SocketAddr::new(SimulatedNetwork::host_ip(host), 2222)).await.unwrap()
}

pub(crate) struct RawClient(SendRequest<Bytes>);

/// A call whose request stream is still open.
pub(crate) struct RawCall {
    pub(crate) request: SendStream<Bytes>,
    pub(crate) response: ResponseFuture,
}

impl RawClient {
    /// Starts HTTP/2 on `io`, with a receive window of `window_bytes` for each stream.
    pub(crate) async fn new(io: impl Io, window_bytes: u32) -> Self {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(window_bytes).initial_connection_window_size(1 << 30);
        let (sender, connection) = builder.handshake(io).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// Sends the request headers only.
    pub(crate) async fn send_headers(&self, path: &str, content_type: Option<&str>) -> RawCall {
        let mut request = http::Request::post(format!("http://devd{path}"));
        if let Some(content_type) = content_type {
            request = request.header("content-type", content_type);
        }
        let mut sender = self.0.clone().ready().await.unwrap();
        let (response, request) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        RawCall { request, response }
    }

    /// Sends the headers and an empty message, and does not half-close the stream.
    pub(crate) async fn start_call(&self, path: &str) -> RawCall {
        let mut call = self.send_headers(path, Some("application/grpc")).await;
        call.request.send_data(Bytes::from_static(&[0; 5]), false).unwrap();
        call
    }
}

impl RawCall {
    pub(crate) fn half_close(mut self) -> Self {
        self.request.send_data(Bytes::new(), true).unwrap();
        self
    }

    /// Reads the whole response, and returns its status from the headers or the trailers.
    pub(crate) async fn read_status(self) -> Result<Status, h2::Error> {
        let (head, mut body): (_, RecvStream) = self.response.await?.into_parts();
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
        }
        Ok(Status::from_header_map(&body.trailers().await?.unwrap_or(head.headers)).unwrap())
    }
}
