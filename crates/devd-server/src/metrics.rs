//! Prometheus metrics. No label value comes from a client or names a task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use devd_client::fanout::FanoutObserver;
use devd_core::InventorySnapshot;
use devd_core::check::{Kind, Report};
use devd_core::{Health, Inventory, Listing, State};
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

/// The number of device types with a label of their own. Plug-ins can define any number of types.
const MAX_DEVICE_TYPE_LABELS: usize = 16;

type Labels = Vec<(&'static str, String)>;
type StaticLabel = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    call_duration: Family<StaticLabel, Histogram>,
    fanout_duration: Histogram,
    fanout_tasks: Family<StaticLabel, Counter>,
}

/// A listing, and the result of the default check on it.
pub(crate) struct CheckedListing {
    pub(crate) listing: Arc<Listing>,
    pub(crate) report: Report,
}

fn create_duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 10))
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            calls: Family::default(),
            call_duration: Family::new_with_constructor(create_duration_histogram),
            fanout_duration: create_duration_histogram(),
            fanout_tasks: Family::default(),
        }
    }

    pub(crate) fn count_call(&self, method: &'static str, code: Code) {
        let labels = vec![("method", method.into()), ("code", format!("{code:?}"))];
        self.calls.get_or_create(&labels).inc();
    }

    pub(crate) fn record_call_latency(&self, method: &'static str, latency: Duration) {
        self.call_duration.get_or_create(&[("method", method)]).observe(latency.as_secs_f64());
    }

    pub(crate) fn into_fanout_observer(self: Arc<Self>) -> FanoutObserver {
        Box::new(move |listing, duration| {
            self.fanout_duration.observe(duration.as_secs_f64());
            for (state, task_count) in count_tasks_by_state(listing) {
                self.fanout_tasks
                    .get_or_create(&[("state", state.as_str())])
                    .inc_by(task_count as u64);
            }
        })
    }

    /// The body of a scrape, in Prometheus's text format.
    pub(crate) fn render_text(
        &self,
        snapshot: &InventorySnapshot,
        cluster: Option<&CheckedListing>,
    ) -> String {
        let mut registry = Registry::with_prefix("devd");
        registry.register("calls", "gRPC calls, by final status", self.calls.clone());
        registry.register(
            "call_duration_seconds",
            "Time until a call's response headers",
            self.call_duration.clone(),
        );
        registry.register(
            "fanout_duration_seconds",
            "Time to query all tasks of a cluster",
            self.fanout_duration.clone(),
        );
        registry.register("fanout_tasks", "Tasks queried in fan-outs", self.fanout_tasks.clone());
        let version_labels = vec![("version", env!("CARGO_PKG_VERSION").into())];
        registry.register("build_info", "The version", create_gauges([(version_labels, 1)]));
        register_task_metrics(&mut registry, snapshot);
        if let Some(cluster) = cluster {
            register_cluster_metrics(&mut registry, cluster);
        }

        let mut output = String::new();
        let _ = text::encode_registry(&mut output, &registry);
        // The library writes OpenMetrics. Prometheus's text format, which every scraper reads,
        // differs only in that the HELP and TYPE lines of a counter include `_total`.
        ["devd_calls", "devd_fanout_tasks"].iter().fold(output, |output, name| {
            output.replace(&format!(" {name} "), &format!(" {name}_total "))
        })
    }
}

/// Sums the values that have equal labels.
fn create_gauges(samples: impl IntoIterator<Item = (Labels, usize)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in samples {
        family.get_or_create(&labels).inc_by(value as i64);
    }
    family
}

fn register_task_metrics(registry: &mut Registry, snapshot: &InventorySnapshot) {
    let inventory = &*snapshot.inventory;
    registry.register("devices", "This task's devices", create_gauges(count_devices(inventory)));
    let probe_age = snapshot.probed_at.and_then(|time| time.elapsed().ok());
    let expiry = inventory.certificate_expires_at;
    let gauges = [
        (
            "hidden_devices",
            "Devices that are present but not listed",
            Some(inventory.hidden.len() as f64),
        ),
        ("discovery_problems", "Discovery failures", Some(inventory.problems.len() as f64)),
        (
            "probe_age_seconds",
            "Age of the oldest probe result",
            probe_age.map(|age| age.as_secs_f64()),
        ),
        (
            "certificate_expiry_timestamp_seconds",
            "Unix time at which this task's TLS certificate or its authority expires",
            expiry.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as f64),
        ),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
}

fn register_cluster_metrics(registry: &mut Registry, cluster: &CheckedListing) {
    let task_counts = count_tasks_by_state(&cluster.listing)
        .into_iter()
        .map(|(state, task_count)| (vec![("state", state.to_string())], task_count));
    registry.register("tasks", "The cluster's tasks", create_gauges(task_counts));
    let finding_counts = Kind::ALL.iter().map(|kind| {
        let findings = cluster.report.findings.iter().filter(|finding| finding.kind == *kind);
        (vec![("kind", kind.to_string())], findings.count())
    });
    registry.register("findings", "The findings of `devd check`", create_gauges(finding_counts));
}

/// The number of devices for each type and health.
fn count_devices(inventory: &Inventory) -> impl Iterator<Item = (Labels, usize)> {
    let groups = inventory.devices.chunk_by(|left, right| left.device_type == right.device_type);
    groups.enumerate().flat_map(|(index, devices)| {
        let type_label =
            if index < MAX_DEVICE_TYPE_LABELS { devices[0].device_type.as_str() } else { "other" };
        Health::ALL.iter().map(move |health| {
            let device_count = devices.iter().filter(|device| device.health == *health).count();
            (vec![("type", type_label.into()), ("health", health.to_string())], device_count)
        })
    })
}

/// Includes the states that no task has.
fn count_tasks_by_state(listing: &Listing) -> BTreeMap<State, usize> {
    let mut counts: BTreeMap<State, usize> = State::ALL.iter().map(|state| (*state, 0)).collect();
    listing.tasks.iter().for_each(|task| *counts.entry(task.state).or_default() += 1);
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_certificate_expiry_is_exported_only_with_tls() {
        let render = |certificate_expires_at| {
            let inventory = Inventory { certificate_expires_at, ..Inventory::default() }.into();
            Metrics::new().render_text(&InventorySnapshot { inventory, probed_at: None }, None)
        };
        let output = render(Some(UNIX_EPOCH + Duration::from_secs(1_900_000_000)));
        assert!(
            output.contains("\ndevd_certificate_expiry_timestamp_seconds 1900000000"),
            "{output}"
        );
        assert!(!render(None).contains("certificate"));
    }
}
