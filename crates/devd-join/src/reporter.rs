//! Produces this rank's report, and produces it again on request.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use devd_core::{ClusterFingerprint, Inventory, InventorySnapshot, Text};
use devd_probe::IncarnationKey;
use devd_server::check_own_host_name;
use devd_transport::Tls;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::config::JoinConfig;
use crate::messages::{Expectations, RankReport};
use crate::ports::select_bind_ip;

/// How long the first report waits for the lookup of the own host name, which is only a warning.
const HOST_NAME_LOOKUP_TIMEOUT: Duration = Duration::from_millis(250);

/// How the rank finds out whether the ports that the job needs on this host are free.
pub(crate) enum PortCheck {
    /// By binding its own entry, if it has one, for each report.
    BindEntry,
    /// The coordinator has tried to bind its entry already, with this error.
    Completed(Option<Text>),
}

struct TimedReport {
    report: RankReport,
    created_at: Instant,
}

#[derive(Default)]
pub(crate) struct Reporter {
    /// `None` while the probes run.
    latest: watch::Sender<Option<TimedReport>>,
    refresh_requested: Notify,
}

impl Reporter {
    /// Produces the first report, and one more after each [`Self::request_refresh`].
    pub(crate) async fn run_probes(
        &self,
        config: &JoinConfig,
        port_check: PortCheck,
    ) -> Infallible {
        let lookup = check_own_host_name(config.identity.entry.as_ref(), &*config.dialer.network);
        let (mut snapshot, note) =
            tokio::join!(config.sampler.get_snapshot(), timeout(HOST_NAME_LOOKUP_TIMEOUT, lookup));
        let note = note.ok().flatten();
        loop {
            let port_error = match &port_check {
                PortCheck::BindEntry => check_entry_port(config),
                PortCheck::Completed(error) => error.clone(),
            };
            let report = RankReport { port_error, ..create_report(config, snapshot, note.clone()) };
            self.latest.send_replace(Some(TimedReport { report, created_at: Instant::now() }));
            self.refresh_requested.notified().await;
            let refresh_id = config.sampler.request_refresh();
            snapshot = config.sampler.wait_for_refresh(refresh_id, None).await.snapshot;
        }
    }

    /// Discards the latest report and starts another, unless one is in progress.
    pub(crate) fn request_refresh(&self) {
        if self.latest.send_replace(None).is_some() {
            self.refresh_requested.notify_one();
        }
    }

    /// Returns the latest report with its current age, once there is one.
    pub(crate) async fn wait_for_report(&self) -> RankReport {
        let mut updates = self.latest.subscribe();
        loop {
            if let Some(TimedReport { report, created_at }) = &*updates.borrow_and_update() {
                return RankReport { age: created_at.elapsed(), ..report.clone() };
            }
            let _ = updates.changed().await;
        }
    }
}

/// Binds and releases the rank's own entry, and returns the error if that fails.
pub(crate) fn check_entry_port(config: &JoinConfig) -> Option<Text> {
    let entry = config.identity.entry.as_ref()?;
    let default_address = SocketAddr::new(select_bind_ip(&config.identity, entry), entry.port());
    let error = config.binder.bind(config.listen.unwrap_or(default_address)).err()?;
    Some(error.to_string().into())
}

fn create_report(
    config: &JoinConfig,
    snapshot: InventorySnapshot,
    note: Option<Text>,
) -> RankReport {
    let JoinConfig { identity, check, .. } = config;
    let mut inventory = Inventory {
        started_as: Some(identity.task_id.clone()),
        cluster_fingerprint: identity.cluster.as_ref().map(|cluster| ClusterFingerprint {
            digest: cluster.digest(),
            task_count: Some(identity.size),
        }),
        certificate_expires_at: config.dialer.tls.as_ref().map(Tls::expires_at),
        ..IncarnationKey::default().assign_incarnations(&snapshot.inventory)
    };
    inventory.notes.extend(note);
    RankReport {
        inventory: Arc::new(inventory),
        probed_at: snapshot.probed_at,
        expectations: Expectations::from_check(check),
        ..RankReport::default()
    }
}
