//! A participant: finds the coordinator, reports to it and waits for its verdict.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use devd_core::check::{Finding, Kind, Report};
use devd_core::text::sanitize_text;
use devd_core::{State, Text};
use devd_proto::v1::coordinator_message::Body as CoordinatorBody;
use devd_proto::v1::rank_message::{Body as RankBody, VerdictAck};
use devd_transport::{PeerFailure, RETRY_INTERVAL};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

use crate::config::JoinOutcome;
use crate::messages::Verdict;
use crate::rank::Rank;
use crate::reporter::{PortCheck, Reporter};
use crate::stream::CoordinatorStream;
use crate::timing::{RECONNECT_TIMEOUT, compute_idle_timeout};

/// While nothing listens on the preferred port, the others are dialed on every Nth retry. The
/// coordinator is on one of them only if the preferred port's previous holder has just left.
const FALLBACK_RETRY_RATIO: u32 = 4;
/// Invalid replies after which a rank with the verdict concludes that the job has the port now.
const MAX_INVALID_REPLIES: u32 = 3;

pub(crate) async fn run_participant(rank: &Rank) -> JoinOutcome {
    let reporter = Reporter::default();
    let result = tokio::select! {
        biased;
        never = reporter.run_probes(&rank.config, PortCheck::BindEntry) => match never {},
        result = obtain_verdict(rank, &reporter) => result,
    };
    match result {
        Ok(verdict) => JoinOutcome::Verdict(verdict),
        Err(failure) => JoinOutcome::Report(create_failure_report(rank, &failure)),
    }
}

/// `--wait` limits only the search for the coordinator: that may have started later, and all
/// ranks must share its verdict.
async fn obtain_verdict(rank: &Rank, reporter: &Reporter) -> Result<Verdict, PeerFailure> {
    let mut stream = find_coordinator(rank).await?;
    let (port_index, attempt_id) = (stream.port_index, stream.attempt_id);
    let mut held_verdict = None;
    loop {
        let failure = match run_session(rank, reporter, stream).await {
            SessionEnd::Released(verdict) => return Ok(verdict),
            SessionEnd::Lost { failure, verdict } => {
                held_verdict = held_verdict.or(verdict);
                failure
            }
        };
        tracing::debug!(%failure, "lost the stream to the coordinator");
        let result = match failure.state {
            // The coordinator rejected this rank's registration or report, and would do so again.
            State::Denied => Err(failure),
            _ => reopen_stream(rank, port_index, attempt_id, held_verdict.is_some()).await,
        };
        match result {
            Ok(new_stream) => stream = new_stream,
            Err(failure) => return held_verdict.ok_or(failure),
        }
    }
}

/// Reconnects to the check `attempt_id`, and never to another: a rank that missed its verdict
/// must not take that of the next check. Fails when the coordinator is gone.
async fn reopen_stream(
    rank: &Rank,
    port_index: usize,
    attempt_id: u64,
    has_verdict: bool,
) -> Result<CoordinatorStream, PeerFailure> {
    let address = &rank.coordinator_addresses[port_index];
    let create_failure = |state, cause: &str| {
        PeerFailure::new(state, format!("lost the connection to {address}, and {cause}"))
    };
    let (min_deadline, mut invalid_reply_count) = (Instant::now() + RECONNECT_TIMEOUT, 0);
    loop {
        sleep(RETRY_INTERVAL).await;
        let failure = match CoordinatorStream::open(rank, port_index, rank.config.timeout).await {
            Ok(stream) if stream.attempt_id == attempt_id => return Ok(stream),
            Ok(_) => return Err(create_failure(State::Denied, "another check has that port now")),
            Err(failure) => failure,
        };
        invalid_reply_count += u32::from(failure.state == State::Invalid);
        let now = Instant::now();
        let is_final = match failure.state {
            State::Denied => true,
            State::Refused => has_verdict || now >= min_deadline,
            State::Invalid if has_verdict => invalid_reply_count >= MAX_INVALID_REPLIES,
            _ => now >= min_deadline && (has_verdict || now >= rank.deadline),
        };
        if is_final {
            return Err(create_failure(failure.state, &failure.detail));
        }
    }
}

enum SessionEnd {
    Released(Verdict),
    /// The stream ended early, possibly after it had delivered the verdict.
    Lost {
        failure: PeerFailure,
        verdict: Option<Verdict>,
    },
}

/// Registers on `stream`, and serves the coordinator's requests.
async fn run_session(
    rank: &Rank,
    reporter: &Reporter,
    mut stream: CoordinatorStream,
) -> SessionEnd {
    let address = &rank.coordinator_addresses[stream.port_index];
    let idle_timeout = compute_idle_timeout(rank.config.timeout);
    stream.send_message(rank.registration.encode());
    let (mut is_report_due, mut verdict) = (true, None);
    loop {
        let message = tokio::select! {
            biased;
            report = reporter.wait_for_report(), if is_report_due => {
                report.encode().into_iter().for_each(|chunk| stream.send_message(chunk));
                is_report_due = false;
                continue;
            }
            message = stream.receive_message() => message,
            () = sleep(idle_timeout) => Err(PeerFailure::silent(address, idle_timeout)),
        };
        match message {
            Ok(Some(CoordinatorBody::ReportRequest(_))) => {
                reporter.request_refresh();
                is_report_due = true;
            }
            Ok(Some(CoordinatorBody::Verdict(message))) => {
                verdict =
                    Some(Verdict { ok: message.ok, summary: sanitize_text(&message.summary) });
                stream.send_message(RankBody::VerdictAck(VerdictAck {}));
            }
            Ok(Some(CoordinatorBody::Release(_))) if let Some(verdict) = verdict.take() => {
                return SessionEnd::Released(verdict);
            }
            Ok(_) => {}
            Err(failure) => return SessionEnd::Lost { failure, verdict },
        }
    }
}

/// Dials each port of the sequence until one has this job's coordinator. The ports are retried
/// independently, so that one that is filtered or silent delays no other.
pub(crate) async fn find_coordinator(rank: &Rank) -> Result<CoordinatorStream, PeerFailure> {
    let deadline = rank.deadline;
    let is_first_port_closed = &AtomicBool::new(false);
    let dial_port = |port_index: usize| async move {
        let (mut retry_index, mut denial) = (0, None);
        loop {
            if port_index > 0 || retry_index > 0 {
                let delay = compute_retry_delay(rank.registration.size, retry_index);
                sleep_until(deadline.min(Instant::now() + delay)).await;
            }
            retry_index += 1;
            let is_last_attempt = Instant::now() >= deadline;
            let is_skipped = port_index > 0
                && is_first_port_closed.load(Ordering::Relaxed)
                && retry_index % FALLBACK_RETRY_RATIO != 0;
            if is_skipped && !is_last_attempt {
                continue;
            }
            let failure = match CoordinatorStream::open(rank, port_index, rank.config.timeout).await
            {
                Ok(stream) => return Ok(stream),
                Err(failure) => failure,
            };
            if port_index == 0 {
                let is_closed = matches!(failure.state, State::Refused | State::Unresolved);
                is_first_port_closed.store(is_closed, Ordering::Relaxed);
            }
            if Instant::now() >= deadline {
                // The coordinator that rejected this rank may have exited since.
                return Err((port_index, denial.unwrap_or(failure)));
            }
            if failure.state == State::Denied {
                denial = Some(failure);
            }
        }
    };
    let mut attempts: FuturesUnordered<_> =
        (0..rank.coordinator_addresses.len()).map(dial_port).collect();
    let mut failures = Vec::new();
    while let Some(result) = attempts.next().await {
        match result {
            Ok(stream) => return Ok(stream),
            Err(failure) => failures.push(failure),
        }
    }
    // A denial on any port is the best evidence of where the coordinator is.
    failures.sort_by_key(|(port_index, failure)| (failure.state != State::Denied, *port_index));
    Err(failures.swap_remove(0).1)
}

/// An exponential backoff. Its bounds grow with `size`, which bounds the job's total dial rate.
fn compute_retry_delay(size: u32, retry_index: u32) -> Duration {
    let min_delay = Duration::from_millis(5) + Duration::from_micros(100) * size;
    let max_delay =
        Duration::from_millis(size.into()).clamp(RETRY_INTERVAL, Duration::from_secs(2));
    min_delay.saturating_mul(2_u32.saturating_pow(retry_index)).min(max_delay)
}

/// The report of a rank that got no verdict.
fn create_failure_report(rank: &Rank, failure: &PeerFailure) -> Report {
    let identity = &rank.config.identity;
    let address = &identity.coordinator.address;
    let remedy = match failure.state {
        State::Denied => {
            "give every rank the same token, --tls directory and launcher variables, and check the coordinator's --allow"
        }
        State::Unresolved => {
            "check the name's DNS or /etc/hosts entry (under Slurm, that `scontrol show node` gives its NodeAddr), or give --coordinator"
        }
        State::Unreachable => "check that the host is up and that no firewall drops this port",
        _ => {
            "check that `devd check --join` starts on that host within --wait, and read its output"
        }
    };
    let detail = format!(
        "{}: {}; it is the coordinator, so no other rank was checked",
        failure.state, failure.detail
    );
    let members = identity.cluster.iter().flat_map(|cluster| cluster.members());
    let tasks = members.filter(|member| member.address == *address).take(1);
    // With a denial or a failed lookup, this rank's configuration is as likely to be wrong.
    let blames_hosts =
        !matches!(failure.state, State::Denied | State::Unresolved) && !address.is_loopback();
    let finding = Finding {
        tasks: tasks.map(|member| member.id.clone()).collect(),
        hosts: vec![Text::from(address.host())],
        ..Finding::new(Kind::Missing, &[], detail).with_remedy(remedy).with_blame(blames_hosts)
    };
    Report { findings: vec![finding], tasks: 1, ..Report::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_delay_doubles_between_bounds_that_grow_with_the_job() {
        let compute_delays = |size| {
            [0, 1, 2, 10, u32::MAX].map(|index| compute_retry_delay(size, index).as_millis())
        };
        assert_eq!(compute_delays(2), [5, 10, 20, 250, 250]);
        assert_eq!(compute_delays(1_000), [105, 210, 420, 1_000, 1_000]);
        assert_eq!(compute_delays(65_536), [2_000; 5]);
    }
}
