//! Resets a stream whose client has stopped reading the response.
//!
//! hyper does not poll a response body while the previous frame waits for flow-control capacity,
//! so the body cannot time out by itself. The timer runs in the stream's task instead, around
//! hyper's future. Dropping that future drops the body and sends RST_STREAM with CANCEL.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

/// How long one frame of a response body may wait for flow-control capacity.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

thread_local! {
    /// Whether the last poll of a response body returned a frame. `None` if the body was not
    /// polled. Valid only within one poll of [`SendTimeout`].
    static BODY_RETURNED_FRAME: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Called by the response body after each poll.
pub(super) fn record_body_poll(returned_frame: bool) {
    BODY_RETURNED_FRAME.set(Some(returned_frame));
}

/// Spawns each of hyper's stream tasks with the send timeout.
#[derive(Clone, Copy)]
pub(crate) struct SendTimeoutExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for SendTimeoutExecutor {
    fn execute(&self, stream: F) {
        tokio::spawn(SendTimeout { stream, timer: None });
    }
}

pin_project! {
    struct SendTimeout<F> {
        #[pin]
        stream: F,
        // Set while hyper holds a frame that it cannot send.
        timer: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future<Output = ()>> Future for SendTimeout<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        BODY_RETURNED_FRAME.set(None);
        if this.stream.poll(cx).is_ready() {
            return Poll::Ready(());
        }
        if let Some(returned_frame) = BODY_RETURNED_FRAME.get() {
            *this.timer = returned_frame.then(|| Box::pin(sleep(SEND_TIMEOUT)));
        }
        this.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx))
    }
}
