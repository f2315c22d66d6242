//! Responses that are encoded once and shared by all clients without a copy.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;

/// The maximum size of a body frame. The send timeout applies to each frame.
const MAX_FRAME_BYTES: usize = 1 << 20;
/// A response above this size may not fit in HTTP/2's default flow-control window.
const DEFAULT_WINDOW_BYTES: usize = 65_535;

/// Complete length-prefixed gRPC messages, which replace the response body of a handler.
#[derive(Clone)]
pub(crate) struct Encoded(pub(crate) Bytes);

impl Encoded {
    /// A response that carries these bytes as an extension, for the router to send.
    /// `placeholder` only satisfies the generated trait.
    pub(crate) fn into_response_with<T>(self, placeholder: T) -> tonic::Response<T> {
        let mut response = tonic::Response::new(placeholder);
        response.extensions_mut().insert(self);
        response
    }

    /// An HTTP response with these messages and the status OK.
    pub(crate) fn into_http(self) -> http::Response<Body> {
        let mut response = http::Response::new(Body::new(EncodedBody::new(self.0)));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        response
    }
}

struct EncodedBody {
    remaining: Bytes,
    /// The last byte of a large response, sent as a frame of its own. hyper drops a body once its
    /// last frame is queued, and a queued slice keeps the whole response allocated. With this
    /// copy last, the body and its send timeout outlive every slice that waits for the client.
    last_byte: Option<u8>,
    is_finished: bool,
}

impl EncodedBody {
    fn new(mut messages: Bytes) -> Self {
        let last_byte = (messages.len() > DEFAULT_WINDOW_BYTES)
            .then(|| messages.split_off(messages.len() - 1)[0]);
        Self { remaining: messages, last_byte, is_finished: false }
    }

    fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if !self.remaining.is_empty() {
            let length = self.remaining.len().min(MAX_FRAME_BYTES);
            return Some(Frame::data(self.remaining.split_to(length)));
        }
        if let Some(byte) = self.last_byte.take() {
            return Some(Frame::data(vec![byte].into()));
        }
        (!std::mem::replace(&mut self.is_finished, true)).then(|| {
            let mut trailers = HeaderMap::with_capacity(1);
            trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
            Frame::trailers(trailers)
        })
    }
}

impl http_body::Body for EncodedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(self.next_frame().map(Ok))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_concatenate_to_the_input_and_end_with_the_status() {
        for (length, expected_frame_count) in
            [(0, 0), (5, 1), (65_535, 1), (65_536, 2), ((1 << 20) + 1, 2), (3 << 20, 4)]
        {
            let input: Bytes = (0..length).map(|index| (index % 251) as u8).collect();
            let mut body = EncodedBody::new(input.clone());
            let mut frames: Vec<_> = std::iter::from_fn(|| body.next_frame()).collect();
            assert_eq!(frames.pop().unwrap().into_trailers().unwrap()["grpc-status"], "0");
            let data: Vec<_> = frames.into_iter().map(|frame| frame.into_data().unwrap()).collect();
            assert_eq!(data.len(), expected_frame_count, "{length}");
            assert!(data.concat() == input, "{length}");
        }
    }
}
