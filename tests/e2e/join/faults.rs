//! Lost connections, killed and restarted ranks, and successive checks.

use std::time::Duration;

use devd_join::{JoinConfig, join};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::job::{Job, PORT, collect_report, create_sampler, format_findings, spawn_config};

const DEFAULT_SCHEDULE_COUNT: u64 = 300;

#[tokio::test(start_paused = true)]
async fn a_rank_that_dies_or_hangs_after_its_report_is_not_up() {
    for (is_killed, expected) in [
        (true, "missing [1] h1: joined, but its connection ended before the verdict"),
        (false, "missing [1] h1: joined, but did not send its report in time"),
    ] {
        let job = Job::new(3);
        let [coordinator, victim] = [0, 1].map(|rank| job.spawn_rank(rank));
        sleep(Duration::from_secs(1)).await;
        match is_killed {
            true => victim.abort(),
            false => job.get_host(1).set_partitioned(true),
        }
        sleep(Duration::from_secs(5)).await;
        let report = collect_report([coordinator, job.spawn_rank(2)]).await;
        assert_eq!(format_findings(&report), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restarted_rank_is_no_duplicate_even_if_its_old_connection_stays_open() {
    for is_half_open in [false, true] {
        let job = Job::new(3);
        let [coordinator, first_process] = [0, 1].map(|rank| job.spawn_rank(rank));
        sleep(Duration::from_secs(1)).await;
        job.get_host(1).set_partitioned(is_half_open);
        first_process.abort();
        sleep(Duration::from_secs(5)).await;
        let dialer = job.network.get_peer(9).create_dialer();
        let restarted = spawn_config(JoinConfig { dialer, ..job.create_config(1) });
        assert!(collect_report([coordinator, restarted, job.spawn_rank(2)]).await.ok);
    }
}

/// Each rank runs two checks in a row, of which exactly one passes, while connections fail.
async fn run_schedule(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let job = Job::new(random.usize(2..6));
    job.network.lock_state().latency = Duration::from_millis(random.u64(..20));
    let (is_first_ok, time_range_ms) = (random.bool(), random.choice([100, 400, 5_000]).unwrap());
    let mut generate_delay = |limit_ms| Duration::from_millis(random.u64(..limit_ms));

    for index in 0..6 {
        let host = job.get_host(1 + index % (job.host_count - 1));
        let (start, duration) = (generate_delay(2 * time_range_ms), generate_delay(4_000));
        tokio::spawn(async move {
            sleep(start).await;
            host.set_partitioned(index % 3 == 0);
            host.reset_connections();
            sleep(duration).await;
            host.set_partitioned(false);
        });
    }
    let ranks = (0..job.host_count).map(|rank| {
        let (job, start) = (job.clone(), generate_delay(time_range_ms));
        tokio::spawn(async move {
            sleep(start).await;
            for is_ok in [is_first_ok, !is_first_ok] {
                let sampler = create_sampler(rank, if is_ok || rank > 0 { 8 } else { 7 });
                let outcome =
                    join(JoinConfig { sampler, ..job.create_config(rank) }, |_| {}).await.unwrap();
                assert_eq!(outcome.is_ok(), is_ok, "seed {seed}, rank {rank}: {outcome:?}");
            }
        })
    });
    join_all(ranks).await.into_iter().for_each(Result::unwrap);
}

#[test]
fn ranks_agree_on_each_of_two_successive_checks_under_seeded_faults() {
    let count =
        std::env::var("DEVD_SCHEDULES").map_or(DEFAULT_SCHEDULE_COUNT, |n| n.parse().unwrap());
    for seed in 0..count {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(run_schedule(seed));
    }
}

#[tokio::test(start_paused = true)]
async fn no_rank_exits_while_the_coordinator_listens() {
    // The loss of rank 2's connection sweeps over the whole exchange.
    for reset_time_ms in (0..150).step_by(5) {
        let job = Job::new(3);
        job.network.lock_state().latency = Duration::from_millis(10);
        let [coordinator, first, second] = [0, 1, 2].map(|rank| job.spawn_rank(rank));
        let observers = [first, second].map(|rank| {
            let host = job.get_host(0);
            tokio::spawn(async move { (rank.await.unwrap().is_ok(), host.is_listening(PORT)) })
        });
        sleep(Duration::from_millis(reset_time_ms)).await;
        job.get_host(2).reset_connections();
        for observer in observers {
            assert_eq!(observer.await.unwrap(), (true, false), "{reset_time_ms} ms");
        }
        assert!(coordinator.await.unwrap().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rank_that_lost_its_coordinator_does_not_join_the_next_check() {
    let job = Job::new(3);
    let [coordinator, participant] = [0, 1].map(|rank| job.spawn_rank(rank));
    sleep(Duration::from_secs(1)).await;
    coordinator.abort();
    sleep(Duration::from_secs(1)).await;
    let next_check = job.spawn_all_ranks();
    assert!(!participant.await.unwrap().is_ok());
    assert!(collect_report(next_check).await.ok);
}
