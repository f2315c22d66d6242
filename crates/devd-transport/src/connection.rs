//! One HTTP/2 connection, as a tower service for the generated gRPC clients.
//!
//! It sits directly on `h2`, the library under hyper and tonic. A tonic `Channel` adds two tasks
//! and two queues to each peer, which is most of a master's memory at 10,000 peers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use h2::client::SendRequest;
use http::uri::{Authority, Scheme};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::Io;

/// Flow-control credit, which allocates nothing. A smaller window makes `h2` close connections that carry small messages.
const WINDOW_BYTES: u32 = 4 << 20;
/// The write buffer, which holds the preface and a first request.
const WRITE_BUFFER_BYTES: usize = 256;

/// A handle to a connection, which closes when the last handle and response are dropped.
#[derive(Clone)]
pub struct Connection(Arc<ConnectionState>);

struct ConnectionState {
    sender: SendRequest<Bytes>,
    scheme: Scheme,
    authority: Authority,
    driver: AbortOnDropHandle<()>,
}

fn convert_h2_error(error: h2::Error) -> Status {
    let mut status = Status::unavailable("the connection failed");
    status.set_source(Arc::new(error));
    status
}

impl Connection {
    /// Starts HTTP/2 on `io`. `fd_permit` is released when the socket has closed.
    pub(super) async fn start(
        io: Box<dyn Io>,
        scheme: Scheme,
        authority: Authority,
        fd_permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Self, Status> {
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_header_list_size(16 << 10)
            .enable_push(false);
        // `h2` writes the preface by itself. Buffered, it shares a packet with the first request.
        let io = tokio::io::BufWriter::with_capacity(WRITE_BUFFER_BYTES, io);
        let (sender, connection) = builder.handshake(io).await.map_err(convert_h2_error)?;
        let driver = connection.map(move |_| drop(fd_permit));
        Ok(Self(Arc::new(ConnectionState {
            sender,
            scheme,
            authority,
            driver: AbortOnDropHandle::new(tokio::spawn(driver)),
        })))
    }

    /// Whether the peer has closed it.
    pub fn is_closed(&self) -> bool {
        self.0.driver.is_finished()
    }
}

impl tower::Service<http::Request<tonic::body::Body>> for Connection {
    type Response = http::Response<ResponseBody>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    /// A complete body goes out in one write with the headers. The rest of a streaming body is
    /// sent by a task that ends with the response.
    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let connection = self.clone();
        Box::pin(async move {
            let (mut head, mut body) = request.into_parts();
            let mut uri = head.uri.into_parts();
            (uri.scheme, uri.authority) =
                (Some(connection.0.scheme.clone()), Some(connection.0.authority.clone()));
            head.uri =
                http::Uri::from_parts(uri).map_err(|error| Status::internal(error.to_string()))?;

            let mut sender = connection.0.sender.clone().ready().await.map_err(convert_h2_error)?;
            let (response, mut stream) = sender
                .send_request(http::Request::from_parts(head, ()), false)
                .map_err(convert_h2_error)?;
            let (data, is_complete) = take_ready_data(&mut body)?;
            // If this fails, the response has the error.
            let _ = stream.send_data(data, is_complete);
            let _request_task = (!is_complete)
                .then(|| AbortOnDropHandle::new(tokio::spawn(forward_body(body, stream))));
            let response = response.await.map_err(convert_h2_error)?;
            Ok(response.map(|stream| ResponseBody {
                stream,
                _request_task,
                _connection: connection,
            }))
        })
    }
}

/// Returns the data that `body` has without waiting, and whether that is all of it.
fn take_ready_data(body: &mut tonic::body::Body) -> Result<(Bytes, bool), Status> {
    let mut data = Bytes::new();
    loop {
        match body.frame().now_or_never() {
            None => return Ok((data, false)),
            Some(None) => return Ok((data, true)),
            Some(Some(frame)) => {
                let chunk = frame?.into_data().unwrap_or_default();
                data = if data.is_empty() { chunk } else { [data, chunk].concat().into() };
            }
        }
    }
}

/// Sends the rest of `body`. `h2` buffers what flow control delays, so the caller must bound the
/// data that it produces.
async fn forward_body(mut body: tonic::body::Body, mut stream: h2::SendStream<Bytes>) {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return stream.send_reset(h2::Reason::CANCEL) };
        if stream.send_data(frame.into_data().unwrap_or_default(), false).is_err() {
            return;
        }
    }
    let _ = stream.send_data(Bytes::new(), true);
}

/// A response's body.
pub struct ResponseBody {
    stream: h2::RecvStream,
    _request_task: Option<AbortOnDropHandle<()>>,
    _connection: Connection,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = match ready!(self.stream.poll_data(cx)) {
            Some(data) => Some(data.map(|data| {
                let _ = self.stream.flow_control().release_capacity(data.len());
                Frame::data(data)
            })),
            None => ready!(self.stream.poll_trailers(cx))
                .transpose()
                .map(|trailers| trailers.map(Frame::trailers)),
        };
        Poll::Ready(frame.map(|frame| frame.map_err(convert_h2_error)))
    }
}
