//! Request bodies, with limits on size and duration for each call, and on memory for all calls.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Sleep, sleep};
use tonic::Status;

use crate::grpc::{Method, RequestError};

/// A message up to this size needs no memory permit: the call limits bound their total.
const SMALL_MESSAGE_BYTES: usize = 16 << 10;
/// The time to receive a whole request, or one message of a client-streaming request.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);
/// A gRPC message begins with a compression flag and a big-endian 32-bit length.
const PREFIX_BYTES: usize = 5;

/// One permit for each byte of the large messages that are being received, in the whole process.
static RECEIVE_MEMORY: Semaphore = Semaphore::const_new(128 << 20);

/// Finds the message boundaries in a byte stream.
#[derive(Default)]
struct MessageScanner {
    prefix: [u8; PREFIX_BYTES],
    received_prefix_bytes: usize,
    remaining_message_bytes: usize,
}

#[derive(Debug, PartialEq)]
enum Boundary {
    MessageStart { length: u32 },
    MessageEnd,
}

impl MessageScanner {
    /// Consumes `data` up to the next boundary, or all of it if there is none.
    fn next_boundary(&mut self, data: &mut &[u8]) -> Option<Boundary> {
        while self.received_prefix_bytes < PREFIX_BYTES {
            self.prefix[self.received_prefix_bytes] = *data.split_off_first()?;
            self.received_prefix_bytes += 1;
            if self.received_prefix_bytes == PREFIX_BYTES {
                let [_, length @ ..] = self.prefix;
                let length = u32::from_be_bytes(length);
                self.remaining_message_bytes = length as usize;
                return Some(Boundary::MessageStart { length });
            }
        }
        let consumed_bytes = self.remaining_message_bytes.min(data.len());
        *data = &data[consumed_bytes..];
        self.remaining_message_bytes -= consumed_bytes;
        (self.remaining_message_bytes == 0).then(|| {
            self.received_prefix_bytes = 0;
            Boundary::MessageEnd
        })
    }

    fn is_at_boundary(&self) -> bool {
        self.received_prefix_bytes == 0
    }
}

/// Checks each length prefix as it arrives, so that a message is rejected before it is buffered.
pub(crate) struct LimitedBody {
    inner: Incoming,
    method: &'static Method,
    scanner: MessageScanner,
    /// Whether a client-streaming request has delivered a message, after which it may be idle.
    allows_idle: bool,
    memory_permit: Option<SemaphorePermit<'static>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl LimitedBody {
    pub(super) fn new(inner: Incoming, method: &'static Method) -> Self {
        let scanner = MessageScanner::default();
        Self { inner, method, scanner, allows_idle: false, memory_permit: None, timer: None }
    }

    /// Decodes a small request of one uncompressed message, without tonic's 8 KiB buffers.
    pub(crate) async fn decode_unary<M: prost::Message + Default>(self) -> Result<M, Status> {
        let body = http_body_util::Limited::new(self, SMALL_MESSAGE_BYTES).collect().await;
        let body = body.map_err(Status::from_error)?.to_bytes();
        match body.split_first_chunk::<PREFIX_BYTES>() {
            Some(([0, length @ ..], message))
                if u32::from_be_bytes(*length) as usize == message.len() =>
            {
                Ok(M::decode(message).map_err(RequestError::from)?)
            }
            _ => Err(RequestError::MalformedFraming.into()),
        }
    }

    fn scan_data(&mut self, mut data: &[u8]) -> Result<(), RequestError> {
        while let Some(boundary) = self.scanner.next_boundary(&mut data) {
            match boundary {
                Boundary::MessageStart { length } => self.check_message_length(length)?,
                Boundary::MessageEnd if self.method.is_client_streaming => {
                    (self.allows_idle, self.timer, self.memory_permit) = (true, None, None);
                }
                // tonic holds a unary message until the client half-closes the stream, so the
                // timer and the memory permit last until then.
                Boundary::MessageEnd => {}
            }
        }
        Ok(())
    }

    fn check_message_length(&mut self, length: u32) -> Result<(), RequestError> {
        let limit_bytes = self.method.max_request_bytes;
        if length as usize > limit_bytes {
            let error = RequestError::TooLarge {
                size_bytes: length.into(),
                limit_bytes: limit_bytes as u64,
            };
            // Only a graph makes a request to TensorFlow's master this large.
            return Err(match self.method.name().starts_with("tensorflow.MasterService/") {
                true => RequestError::ComputeUnsupported {
                    operation: format!("take a graph ({error})"),
                },
                false => error,
            });
        }
        if length as usize > SMALL_MESSAGE_BYTES {
            let error = RequestError::Overloaded { resource: "memory for large requests" };
            self.memory_permit = Some(RECEIVE_MEMORY.try_acquire_many(length).or(Err(error))?);
        }
        Ok(())
    }
}

impl http_body::Body for LimitedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        match Pin::new(&mut self.inner).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => {
                frame
                    .data_ref()
                    .map_or(Ok(()), |data| self.scan_data(data))
                    .map_err(Status::from)?;
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Ready(None) => Poll::Ready(None),
            Poll::Pending if self.allows_idle && self.scanner.is_at_boundary() => Poll::Pending,
            // An error means that the stream was reset. hyper cancels a pending call for that,
            // whereas tonic would treat CANCELLED as the end of the request and run the handler.
            Poll::Pending | Poll::Ready(Some(Err(_))) => {
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(RECEIVE_TIMEOUT)));
                ready!(timer.as_mut().poll(cx));
                let error = RequestError::ReceiveTimeout { timeout: RECEIVE_TIMEOUT };
                Poll::Ready(Some(Err(error.into())))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::proptest;

    use super::*;

    proptest! {
        #[test]
        fn boundaries_do_not_depend_on_chunking(
            lengths in vec(0..300_u32, 0..8),
            chunk_bytes in 1..400_usize,
        ) {
            let (mut stream, mut expected) = (Vec::new(), Vec::new());
            for length in lengths {
                stream.push(0);
                stream.extend(length.to_be_bytes());
                stream.extend(vec![0xff; length as usize]);
                expected.extend([Boundary::MessageStart { length }, Boundary::MessageEnd]);
            }
            let (mut scanner, mut boundaries) = (MessageScanner::default(), Vec::new());
            for mut chunk in stream.chunks(chunk_bytes) {
                boundaries.extend(std::iter::from_fn(|| scanner.next_boundary(&mut chunk)));
            }
            assert_eq!(boundaries, expected);
            assert!(scanner.is_at_boundary());
        }
    }
}
