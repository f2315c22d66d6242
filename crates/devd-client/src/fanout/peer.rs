//! One address: its state machine, and the task that sends its requests.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use devd_core::Address;
use devd_transport::{PeerFailure, Phase, RETRY_INTERVAL};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::context::FanoutContext;
use super::peer_state::{NextStep, Outcome, PeerState, PollResult, RequestAction, Requirement};
use super::status_client::{Attempt, AttemptError, PeerTransport, RequestOptions, StatusClient};
use crate::error::BusyError;

/// How long this machine may be unable to open a socket before waiters get an error.
const FD_EXHAUSTION_TIMEOUT: Duration = Duration::from_secs(10);
const FD_EXHAUSTION_RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A pooled connection may be stale, and an exiting process may still accept a new one.
const LOST_CONNECTION_RETRIES: u8 = 2;
/// The number of failing followed peers beyond which their retry interval grows.
const MAX_PEERS_AT_FULL_RETRY_RATE: usize = 2_000;

pub(super) struct Peer {
    context: Arc<FanoutContext>,
    pub(super) client: StatusClient,
    state: Mutex<PeerState>,
    task_wakeup: Notify,
    /// Notified when a request ends.
    pub(super) request_ended: Notify,
}

/// Counts a peer in `FanoutContext::failing_peer_count` until dropped.
struct FailingPeerGuard<'a>(&'a FanoutContext);

impl<'a> FailingPeerGuard<'a> {
    fn new(context: &'a FanoutContext) -> Self {
        context.failing_peer_count.fetch_add(1, Ordering::Relaxed);
        Self(context)
    }
}

impl Drop for FailingPeerGuard<'_> {
    fn drop(&mut self) {
        self.0.failing_peer_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Peer {
    pub(super) fn new(context: Arc<FanoutContext>, client: StatusClient) -> Arc<Self> {
        let (state, task_wakeup, request_ended) = Default::default();
        Arc::new(Self { context, client, state, task_wakeup, request_ended })
    }

    pub(super) fn address(&self) -> &Address {
        &self.client.address
    }

    /// Applies a transition, and then its side effects.
    pub(super) fn update<T>(self: &Arc<Self>, transition: impl FnOnce(&mut PeerState) -> T) -> T {
        let mut state = self.state.lock();
        let output = transition(&mut state);
        let effects = std::mem::take(&mut state.effects);
        drop(state);
        if effects.spawn_task {
            self.context.spawn(self.clone().send_requests());
        } else if effects.wake_task {
            self.task_wakeup.notify_one();
        }
        if effects.result_changed {
            self.context.notify_change();
        }
        output
    }

    pub(super) fn poll(self: &Arc<Self>, requirement: &Requirement, now: Instant) -> PollResult {
        self.update(|state| state.poll(requirement, now, |timeout| self.describe_timeout(timeout)))
    }

    pub(super) fn describe_timeout(&self, timeout: Duration) -> PeerFailure {
        self.client.phase.get().describe_timeout(self.address(), timeout)
    }

    /// The peer's task. It ends when the peer has no waiter and no follower.
    async fn send_requests(self: Arc<Self>) {
        let mut failing_guard = None;
        loop {
            // A long poll would hold a file descriptor that queued peers are waiting for.
            let can_long_poll = || !self.context.fd_budget.is_exhausted();
            match self.update(|state| state.take_next_step(Instant::now(), can_long_poll)) {
                NextStep::Stop => return,
                NextStep::SleepUntil(wake_at) => {
                    let _ = timeout_at(wake_at, self.task_wakeup.notified()).await;
                }
                NextStep::Send(mut options) => {
                    options.keeps_connection |= self.context.config.pools_connections;
                    if self.send_request(options).await {
                        failing_guard = None;
                    } else if failing_guard.is_none() {
                        failing_guard = Some(FailingPeerGuard::new(&self.context));
                    }
                    self.request_ended.notify_waiters();
                }
            }
        }
    }

    /// Sends one request, with retries, and records how it ended. Returns false if it failed.
    async fn send_request(self: &Arc<Self>, mut options: RequestOptions) -> bool {
        let mut retries_left = LOST_CONNECTION_RETRIES;
        let mut fd_exhausted_since = None;
        loop {
            let transport = self.acquire_transport().await;
            let is_dial = matches!(transport, PeerTransport::Dial(_));
            if is_dial {
                options.long_poll_duration = Duration::ZERO;
            }
            self.update(|state| {
                state.mark_sent(Instant::now(), options.long_poll_duration, is_dial);
            });
            let Attempt { result, observed_at } = match self.run_attempt(transport, options).await {
                Ok(attempt) => attempt,
                Err(RequestAction::Expire) => {
                    self.client.disconnect();
                    self.update(|state| {
                        state.expire_request(Instant::now(), |timeout| {
                            self.describe_timeout(timeout)
                        });
                    });
                    return false;
                }
                Err(_) => return true,
            };
            let error = match result {
                Ok(reply) => {
                    let can_long_poll = !self.context.fd_budget.is_exhausted();
                    self.update(|state| {
                        state.record_reply(reply, observed_at, Instant::now(), can_long_poll);
                    });
                    return true;
                }
                Err(error) => error,
            };
            self.client.disconnect();
            let outcome = match error {
                AttemptError::ConnectionLost(_) if retries_left > 0 => {
                    retries_left -= 1;
                    continue;
                }
                AttemptError::Socket(_)
                    if fd_exhausted_since.get_or_insert_with(Instant::now).elapsed()
                        <= FD_EXHAUSTION_TIMEOUT =>
                {
                    self.update(PeerState::mark_queued);
                    self.context.close_idle_connections();
                    sleep(FD_EXHAUSTION_RETRY_INTERVAL).await;
                    continue;
                }
                AttemptError::Peer(failure) | AttemptError::ConnectionLost(failure) => {
                    Outcome::Down(failure)
                }
                AttemptError::Socket(error) => Outcome::Busy(BusyError::Socket(error.into())),
                AttemptError::Busy(error) => Outcome::Busy(error),
            };
            let failing_count = self.context.failing_peer_count.load(Ordering::Relaxed);
            let backoff = failing_count.div_ceil(MAX_PEERS_AT_FULL_RETRY_RATE).max(1) as u32;
            self.update(|state| {
                state.record_failure(outcome, observed_at, RETRY_INTERVAL * backoff)
            });
            return false;
        }
    }

    /// The pooled connection, or a file descriptor for a new one.
    async fn acquire_transport(self: &Arc<Self>) -> PeerTransport {
        if let Some(transport) = self.client.get_open_transport() {
            return transport;
        }
        self.client.phase.set(Phase::Connecting);
        if let Some(fd_permit) = self.context.fd_budget.try_acquire() {
            return PeerTransport::Dial(fd_permit);
        }
        self.update(PeerState::mark_queued);
        self.context.close_idle_connections();
        PeerTransport::Dial(Box::pin(self.context.fd_budget.acquire()).await)
    }

    /// Runs one attempt, and any redial beside it, until one ends or the state machine ends both.
    async fn run_attempt(
        self: &Arc<Self>,
        transport: PeerTransport,
        options: RequestOptions,
    ) -> Result<Attempt, RequestAction> {
        let mut attempt = pin!(self.client.fetch_inventory(&self.context, transport, options));
        let mut redial = None;
        loop {
            let wake_at = match self.update(|state| state.take_request_action(Instant::now())) {
                RequestAction::WaitUntil(wake_at) => wake_at,
                RequestAction::Redial => {
                    redial = Some(Box::pin(self.redial(options)));
                    continue;
                }
                end => return Err(end),
            };
            tokio::select! {
                biased;
                attempt = &mut attempt => return Ok(attempt),
                Some(attempt) = OptionFuture::from(redial.as_mut()) => return Ok(attempt),
                _ = timeout_at(wake_at, self.task_wakeup.notified()) => {}
            }
        }
    }

    /// Repeats the request on a new connection. It never completes if no file descriptor is
    /// available, so that the first attempt determines the result.
    async fn redial(&self, options: RequestOptions) -> Attempt {
        if !self.client.is_local()
            && let Some(fd_permit) = self.context.fd_budget.try_acquire()
        {
            let options = RequestOptions { long_poll_duration: Duration::ZERO, ..options };
            let transport = PeerTransport::Dial(fd_permit);
            let attempt = self.client.fetch_inventory(&self.context, transport, options).await;
            if !matches!(attempt.result, Err(AttemptError::Socket(_))) {
                return attempt;
            }
        }
        std::future::pending().await
    }
}
