//! What the verdict says, and that all ranks share it.

use std::time::Duration;

use devd::{Check, Cluster, ClusterSpec, Filters};
use devd_core::Env;
use devd_core::launcher::{RankOptions, identify_rank};
use devd_join::{JoinConfig, JoinOutcome};
use tokio::time::{Instant, sleep};

use super::job::{Job, WAIT, collect_report, create_sampler, format_findings, spawn_config};
use crate::harness::assert_contains;

#[tokio::test(start_paused = true)]
async fn ranks_that_share_hosts_and_start_in_any_order_pass_soon_after_the_last_one() {
    let (job, mut ranks) = (Job { ranks_per_host: 8, ..Job::new(32) }, Vec::new());
    for rank in (0..256).map(|index| (index * 37 + 100) % 256) {
        sleep(Duration::from_millis(5)).await;
        ranks.push(job.spawn_rank(rank));
    }
    let last_start = Instant::now();
    let report = collect_report(ranks).await;
    assert_eq!((report.ok, report.tasks, report.healthy.len()), (true, 256, 32));
    assert_eq!(report.warnings, []);
    assert!(last_start.elapsed() < Duration::from_millis(500), "{:?}", last_start.elapsed());
    assert!(job.network.lock_state().dial_count < 8 * 256);
}

#[tokio::test(start_paused = true)]
async fn a_rank_has_its_own_expectations_or_else_the_coordinators() {
    let job = Job::new(4);
    let ranks = [Some(8), Some(2), None, Some(4)].into_iter().enumerate().map(|(rank, count)| {
        let expect = Vec::from_iter(count.map(|count| ("GPU".into(), count)));
        let check = Check { expect, ignore: vec![devd::Kind::Outlier], ..Check::default() };
        let sampler = create_sampler(rank, if rank == 0 { 8 } else { 2 });
        spawn_config(JoinConfig { check, sampler, ..job.create_config(rank) })
    });
    assert_eq!(
        format_findings(&collect_report(ranks).await),
        ["expectation [2] h2: 2 usable GPUs, not 8", "expectation [3] h3: 2 usable GPUs, not 4"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_host_of_an_absent_rank_is_excluded() {
    let job = Job { ranks_per_host: 2, ..Job::new(3) };
    // The participants' own deadlines pass first, but they keep receiving heartbeats.
    let mut ranks = Vec::from([1, 2, 3, 5].map(|rank| job.spawn_rank(rank)));
    sleep(WAIT / 2).await;
    let start = Instant::now();
    ranks.push(job.spawn_rank(0));
    let report = collect_report(ranks).await;
    assert_eq!(format_findings(&report), ["missing [4] h1: did not join within 60s"]);
    assert_eq!((&*report.format_excluded_hosts(), &*report.healthy.join(",")), ("h1", "h0,h2"));
    assert_eq!(start.elapsed().as_secs(), WAIT.as_secs());
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_none_of_several_hosts_reaches_excludes_none() {
    for (host_count, expected) in [(2, "h1"), (3, "")] {
        let report = collect_report([Job::new(host_count).spawn_rank(0)]).await;
        assert_eq!((report.ok, &*report.format_excluded_hosts()), (false, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_on_a_foreign_host_is_a_duplicate_unless_the_address_leads_to_it() {
    for (host_index, expected) in [(0, vec![]), (9, vec![devd::Kind::Identity])] {
        let job = Job::new(2);
        let host = job.network.get_peer(host_index);
        let mut config = job.create_config(0);
        config.identity.coordinator.is_foreign = true;
        (config.dialer, config.binder) = (host.create_dialer(), std::sync::Arc::new(host));
        let mut ranks = vec![spawn_config(config)];
        ranks.extend((host_index != 0).then(|| job.spawn_rank(0)));
        sleep(Duration::from_secs(1)).await;
        ranks.push(job.spawn_rank(1));
        let report = collect_report(ranks).await;
        assert_eq!(Vec::from_iter(report.findings.iter().map(|finding| finding.kind)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_participant_names_an_absent_coordinator() {
    let report = collect_report([Job::new(3).spawn_rank(1)]).await;
    assert_contains(
        &format_findings(&report)[0],
        &["nothing is listening on h0:2222", "coordinator"],
    );
    assert_eq!((report.ok, &*report.format_excluded_hosts()), (false, "h0"));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_rank_fails_every_rank_early_and_excludes_no_host() {
    for duplicate in [0, 1] {
        let (job, start) = (Job::new(3), Instant::now());
        let report = collect_report([0, 1, duplicate].map(|rank| job.spawn_rank(rank))).await;
        let expected =
            format!("identity [{duplicate}] h{duplicate}: 2 processes have rank {duplicate}");
        assert_eq!(format_findings(&report)[1..], [expected]);
        assert_eq!(report.format_excluded_hosts(), "");
        assert!(start.elapsed() < WAIT / 10);
    }
}

#[tokio::test(start_paused = true)]
async fn sizes_that_disagree_fail_every_rank() {
    let job = Job::new(2);
    let larger_job = Job { host_count: 3, ..job.clone() };
    let ranks = [job.spawn_rank(0), larger_job.spawn_rank(1), larger_job.spawn_rank(2)];
    assert_eq!(
        format_findings(&collect_report(ranks).await),
        ["cluster_mismatch [1, 2] h1,h2: its job size is 3, but the coordinator's is 2"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_filter_selects_the_coordinator_and_other_ranks_still_get_the_verdict() {
    let job = Job::new(3);
    let jobs = [("ps", vec!["h0:7000"]), ("worker", vec!["h1:7000", "h2:7000"])];
    let spec = ClusterSpec::from(Cluster::of(jobs).unwrap());
    let filters = Filters::parse(&["/job:worker"]).unwrap();
    let ranks = [0, 1, 2].map(|rank| {
        let options = RankOptions {
            cluster_spec: Some(&spec),
            filters: Some(&filters),
            ..Default::default()
        };
        let env = Env::from_iter([("RANK", rank.to_string())]);
        spawn_config(JoinConfig {
            identity: identify_rank(&env, &options).unwrap(),
            check: Check {
                expect: vec![("GPU".into(), 8)],
                filters: filters.clone(),
                ..Check::default()
            },
            sampler: create_sampler(rank, if rank == 0 { 0 } else { 8 }),
            ..job.create_config(rank)
        })
    });
    let [ps, workers @ ..] = ranks;
    let report = collect_report(workers).await;
    assert_eq!((report.ok, report.tasks), (true, 2));
    std::assert_matches!(ps.await.unwrap(), JoinOutcome::Verdict(verdict) if verdict.ok);
}
