//! Ranks on the in-memory network.

use std::sync::Arc;
use std::time::Duration;

use devd::{Check, Device, Inventory, Report, Sampler};
use devd_core::Env;
use devd_core::launcher::{RankOptions, identify_rank};
use devd_join::{JoinConfig, JoinOutcome, Token, join};
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::network::Host;

pub(super) const WAIT: Duration = Duration::from_secs(60);
/// The coordinator's preferred port under Slurm.
pub(super) const PORT: u16 = 2222;

pub(super) type RankHandle = JoinHandle<JoinOutcome>;

/// A Slurm step with a cyclic distribution over the hosts `h0`, `h1` and so on.
#[derive(Clone)]
pub(super) struct Job {
    pub(super) network: Host,
    pub(super) id: u32,
    pub(super) host_count: usize,
    pub(super) ranks_per_host: usize,
    pub(super) token: Option<&'static str>,
}

impl Job {
    /// A job with one rank on each host, on a network of its own.
    pub(super) fn new(host_count: usize) -> Self {
        Self { network: Host::default(), id: 7, host_count, ranks_per_host: 1, token: None }
    }

    pub(super) fn get_host(&self, rank: usize) -> Host {
        self.network.get_peer(rank % self.host_count)
    }

    /// A rank whose host has 8 GPUs.
    pub(super) fn create_config(&self, rank: usize) -> JoinConfig {
        let Self { host_count, ranks_per_host, .. } = *self;
        let host_index = rank % host_count;
        let env = Env::from_iter([
            ("SLURM_JOB_ID", self.id.to_string()),
            ("SLURM_STEP_NODELIST", format!("h[0-{}]", host_count - 1)),
            ("SLURM_STEP_TASKS_PER_NODE", format!("{ranks_per_host}(x{host_count})")),
            ("SLURM_PROCID", rank.to_string()),
            ("SLURM_LOCALID", (rank / host_count).to_string()),
            ("SLURM_NODEID", host_index.to_string()),
            ("SLURMD_NODENAME", format!("h{host_index}")),
            ("DEVD_TOKEN", self.token.unwrap_or_default().into()),
        ]);
        let host = self.get_host(rank);
        JoinConfig {
            identity: identify_rank(&env, &RankOptions::default()).unwrap(),
            sampler: create_sampler(host_index, 8),
            check: Check::default(),
            wait: WAIT,
            timeout: Duration::from_secs(3),
            token: Token::load(None, &env).unwrap(),
            allow: Vec::new(),
            listen: None,
            dialer: host.create_dialer(),
            binder: Arc::new(host),
        }
    }

    pub(super) fn spawn_rank(&self, rank: usize) -> RankHandle {
        spawn_config(self.create_config(rank))
    }

    pub(super) fn spawn_all_ranks(&self) -> Vec<RankHandle> {
        (0..self.host_count * self.ranks_per_host).map(|rank| self.spawn_rank(rank)).collect()
    }
}

pub(super) fn create_sampler(host_index: usize, gpu_count: u32) -> Arc<Sampler> {
    let gpus = (0..gpu_count).map(|index| Device {
        index,
        uuid: Some(format!("GPU-{host_index}-{index}").into()),
        ..Device::new("GPU")
    });
    let devices = [Device::new("CPU")].into_iter().chain(gpus).collect();
    Sampler::fixed(Inventory { devices, ..Inventory::default() })
}

pub(super) fn spawn_config(config: JoinConfig) -> RankHandle {
    tokio::spawn(async { join(config, |_| {}).await.unwrap() })
}

/// Asserts that one rank has a report and that all others received its verdict, and returns it.
pub(super) async fn collect_report(ranks: impl IntoIterator<Item = RankHandle>) -> Report {
    let outcomes: Vec<_> = join_all(ranks).await.into_iter().map(Result::unwrap).collect();
    let reports = Vec::from_iter(outcomes.iter().filter_map(|outcome| match outcome {
        JoinOutcome::Report(report) => Some(report),
        JoinOutcome::Verdict(_) => None,
    }));
    let [report] = reports[..] else { panic!("{outcomes:#?}") };
    assert!(outcomes.iter().all(|outcome| outcome.is_ok() == report.ok), "{outcomes:#?}");
    report.clone()
}

/// Formats each finding as `KIND [TASK INDEXES] HOSTS: DETAIL`.
pub(super) fn format_findings(report: &Report) -> Vec<String> {
    let findings = report.findings.iter().map(|finding| {
        let indexes = Vec::from_iter(finding.tasks.iter().map(|task| task.task()));
        format!("{} {indexes:?} {}: {}", finding.kind, finding.hosts.join(","), finding.detail)
    });
    findings.collect()
}
