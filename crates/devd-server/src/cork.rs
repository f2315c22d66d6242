//! Coalesces all the responses that a connection has ready into one system call.
//!
//! `h2` writes and flushes each DATA frame of over 256 bytes separately, and then its trailers.
//! Under the `GetStatus` load of `bench/versus.py`, a call costs the server 15.4 µs of CPU with
//! those writes and 7.4 µs with this wrapper.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use devd_transport::Io;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A full HTTP/2 frame does not fit, so large responses bypass the buffer.
const BUFFER_BYTES: usize = 16 << 10;

/// Defers each flush until the next read. An open `h2` connection reads whenever it is polled,
/// and a closing one shuts its stream down, which flushes too.
pub(crate) struct Corked {
    io: BufWriter<Box<dyn Io>>,
    is_flush_pending: bool,
}

impl Corked {
    pub(crate) fn new(io: Box<dyn Io>) -> Self {
        Self { io: BufWriter::with_capacity(BUFFER_BYTES, io), is_flush_pending: false }
    }
}

impl AsyncRead for Corked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_flush_pending {
            self.is_flush_pending = Pin::new(&mut self.io).poll_flush(cx)?.is_pending();
        }
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.is_flush_pending, true) {
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut self.io).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::Corked;

    #[tokio::test]
    async fn flushed_writes_are_sent_together_at_the_next_read_even_through_a_full_pipe() {
        let (server_io, mut client_io) = tokio::io::duplex(4);
        let mut corked = Corked::new(Box::new(server_io));
        for chunk in ["first ", "second"] {
            corked.write_all(chunk.as_bytes()).await.unwrap();
            corked.flush().await.unwrap();
        }
        tokio_test::assert_pending!(tokio_test::task::spawn(client_io.read_u8()).poll());
        let client = async {
            let mut received = [0; 12];
            client_io.read_exact(&mut received).await.unwrap();
            client_io.write_u8(7).await.unwrap();
            received
        };
        let (byte, received) = tokio::join!(corked.read_u8(), client);
        assert_eq!((byte.unwrap(), &received), (7, b"first second"));
    }
}
