//! This process as one task: the machine's devices, under its name and with its incarnations.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use devd_client::Timestamp;
use devd_client::cluster::ClusterWatcher;
use devd_client::fanout::LocalInventorySource;
use devd_core::{
    Address, ClusterFingerprint, ClusterSpec, InputError, Inventory, InventorySnapshot, TaskId,
    Text,
};
use devd_probe::{IncarnationKey, REFRESH_WAIT, RefreshStatus, Sampler};
use devd_proto::convert::{self, encode_frame, to_unix_ms};
use devd_proto::v1::{InventoryReply, InventoryRequest, PendingRefresh};
use devd_transport::{Network, Tls};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{self, WireType};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// The maximum long-poll duration that a client may request.
const MAX_LONG_POLL_DURATION: Duration = Duration::from_secs(10);
/// The field number of `GetStatusResponse.device_attributes`.
const DEVICE_ATTRIBUTES_TAG: u32 = 1;
/// The field number of `GetStatusResponse.devd`.
const INVENTORY_REPLY_TAG: u32 = 2027;
/// The field number of `InventoryReply.task`.
const TASK_TAG: u32 = 3;

/// One task's own inventory.
pub(crate) struct Worker {
    sampler: Arc<Sampler>,
    /// The name to use while the cluster spec has no entry for this process.
    default_name: TaskId,
    cluster: Option<Arc<ClusterWatcher>>,
    tls: Option<Tls>,
    incarnation_key: IncarnationKey,
    host_name_note: OnceLock<Text>,
    cached_status: Mutex<Option<Arc<WorkerStatus>>>,
    /// When the latest refresh was requested.
    refresh_requested_at: Mutex<Timestamp>,
    /// Cancelled at shutdown, to end long polls and streams.
    pub(crate) stopping: CancellationToken,
}

/// An inventory and its encodings, valid for as long as its sources are the same.
struct WorkerStatus {
    machine_inventory: Arc<Inventory>,
    cluster_spec: Option<Arc<ClusterSpec>>,
    inventory: Arc<Inventory>,
    encoded_task: OnceLock<EncodedTask>,
    tensorflow_response: OnceLock<Result<Bytes, InputError>>,
}

/// An encoded `devd.v1.Task`, and its hash.
struct EncodedTask {
    digest: u64,
    bytes: Vec<u8>,
}

impl WorkerStatus {
    fn get_encoded_task(&self) -> &EncodedTask {
        self.encoded_task.get_or_init(|| {
            let bytes = convert::task::encode_inventory(&self.inventory).encode_to_vec();
            EncodedTask { digest: xxhash_rust::xxh3::xxh3_64(&bytes).max(1), bytes }
        })
    }
}

impl Worker {
    /// A task called `default_name`, unless `cluster` has an entry for it.
    pub(crate) fn new(
        sampler: Arc<Sampler>,
        default_name: TaskId,
        cluster: Option<Arc<ClusterWatcher>>,
        tls: Option<Tls>,
    ) -> Arc<Self> {
        Arc::new(Self {
            sampler,
            default_name,
            cluster,
            tls,
            incarnation_key: IncarnationKey::default(),
            host_name_note: OnceLock::new(),
            cached_status: Mutex::default(),
            refresh_requested_at: Mutex::new(Timestamp::now()),
            stopping: CancellationToken::new(),
        })
    }

    /// Runs [`check_own_host_name`] once, in the background.
    pub(crate) fn check_host_name(
        self: &Arc<Self>,
        own_address: Option<&Address>,
        network: Arc<dyn Network>,
    ) {
        let (worker, own_address) = (self.clone(), own_address.cloned());
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            if let Some(note) = check_own_host_name(own_address.as_ref(), &*network).await {
                let _ = worker.host_name_note.set(note);
                *worker.cached_status.lock() = None;
            }
        }));
    }

    /// The task's inventory, as a listing would show it.
    pub(crate) async fn get_snapshot(&self) -> InventorySnapshot {
        let InventorySnapshot { inventory, probed_at } = self.reload_stale_sources().await;
        InventorySnapshot { inventory: self.get_status(inventory).inventory.clone(), probed_at }
    }

    /// The encoded reply to `GetStatus`: devd's inventory if requested, and otherwise TensorFlow's.
    pub(crate) async fn reply(
        &self,
        request: Option<InventoryRequest>,
    ) -> Result<Bytes, InputError> {
        let Some(request) = request else {
            let status = self.get_status(self.sampler.get_snapshot().await.inventory);
            let encode = || self.encode_tensorflow_response(&status.inventory);
            return status.tensorflow_response.get_or_init(encode).clone();
        };
        let (reply, changed_status) = self.handle_inventory_request(request).await;
        let mut reply = reply.encode_to_vec();
        if let Some(status) = changed_status {
            append_field(TASK_TAG, &status.get_encoded_task().bytes, &mut reply);
        }
        Ok(encode_frame(|buffer| append_field(INVENTORY_REPLY_TAG, &reply, buffer)))
    }

    fn encode_tensorflow_response(&self, inventory: &Inventory) -> Result<Bytes, InputError> {
        let name = inventory.started_as.as_ref().unwrap_or(&self.default_name);
        let mut result = Ok(());
        let bytes = encode_frame(|buffer| {
            result = convert::tensorflow::encode_device_attributes(
                DEVICE_ATTRIBUTES_TAG,
                name,
                inventory,
                buffer,
            );
        });
        result.map(|()| bytes)
    }

    /// The reply without its task, and the status if the client does not have that task yet.
    async fn handle_inventory_request(
        &self,
        request: InventoryRequest,
    ) -> (InventoryReply, Option<Arc<WorkerStatus>>) {
        let long_poll_duration =
            Duration::from_millis(request.hold_ms.into()).min(MAX_LONG_POLL_DURATION);
        let deadline = (!long_poll_duration.is_zero()).then(|| Instant::now() + long_poll_duration);
        loop {
            let (snapshot, pending_refresh) = match request.refresh_id {
                Some(refresh_id) => Box::pin(self.refresh_sources(refresh_id)).await,
                None => (self.reload_stale_sources().await, None),
            };
            let status = self.get_status(snapshot.inventory);
            let digest = status.get_encoded_task().digest;
            let is_known = digest == request.known_digest;
            if let Some(deadline) = deadline.filter(|&deadline| Instant::now() < deadline)
                && is_known
                && request.refresh_id.is_none()
                && let update = self.sampler.wait_for_update(&status.machine_inventory, deadline)
                && Box::pin(self.stopping.run_until_cancelled(update)).await.is_some()
            {
                continue;
            }
            let probed_at_unix_ms = snapshot.probed_at.map(to_unix_ms);
            let reply = InventoryReply { digest, probed_at_unix_ms, task: None, pending_refresh };
            return (reply, (!is_known).then_some(status));
        }
    }

    /// Excludes a DNS cluster: it does not affect the inventory, and polling it is quadratic.
    fn get_static_cluster(&self) -> Option<&Arc<ClusterWatcher>> {
        self.cluster.as_ref().filter(|cluster| !cluster.is_dynamic())
    }

    /// Reloads the cluster spec, the certificates and the inventory, each only if it is stale.
    async fn reload_stale_sources(&self) -> InventorySnapshot {
        if let Some(cluster) = self.get_static_cluster() {
            let _ = cluster.get_current(None).await;
        }
        if let Some(tls) = &self.tls {
            Box::pin(tls.reload_if_stale()).await;
        }
        self.sampler.get_snapshot().await
    }

    /// Starts a refresh of every source if `refresh_id` is 0, and waits up to `REFRESH_WAIT`.
    async fn refresh_sources(
        &self,
        refresh_id: u64,
    ) -> (InventorySnapshot, Option<PendingRefresh>) {
        let deadline = Instant::now() + REFRESH_WAIT;
        let is_new = refresh_id == 0;
        let id = if is_new { self.sampler.request_refresh() } else { refresh_id };
        if is_new {
            *self.refresh_requested_at.lock() = Timestamp::now();
        }
        let requested_at = *self.refresh_requested_at.lock();
        let mut has_rotated = false;
        if let Some(tls) = self.tls.as_ref().filter(|_| is_new) {
            let rotation = tls.get_rotation_token();
            tls.reload().await;
            has_rotated = rotation.is_cancelled();
        }
        let is_spec_pending = match self.get_static_cluster() {
            Some(cluster) => {
                timeout_at(deadline, cluster.reload_after(requested_at)).await.is_err()
            }
            None => false,
        };
        let RefreshStatus { snapshot, pending_probes } =
            self.sampler.wait_for_refresh(id, Some(deadline)).await;
        let has_own_timeouts =
            !is_spec_pending && pending_probes.iter().all(|probe| probe.has_own_timeout);
        let mut probes: Vec<String> = pending_probes.into_iter().map(|probe| probe.name).collect();
        probes.extend(is_spec_pending.then(|| "cluster file".into()));
        // This connection is closing, so the client's next request tests the new certificates.
        probes.extend(has_rotated.then(|| "certificates".into()));
        (snapshot, (!probes.is_empty()).then_some(PendingRefresh { id, probes, has_own_timeouts }))
    }

    /// The status for `machine_inventory`, and the cluster spec and certificate as last loaded.
    fn get_status(&self, machine_inventory: Arc<Inventory>) -> Arc<WorkerStatus> {
        let cluster_spec = self.cluster.as_ref().and_then(|cluster| cluster.get_cached_spec().ok());
        let certificate_expires_at = self.tls.as_ref().map(Tls::expires_at);
        let mut cached = self.cached_status.lock();
        cached.take_if(|cached| {
            !Arc::ptr_eq(&cached.machine_inventory, &machine_inventory)
                || cached.cluster_spec.as_ref().map(Arc::as_ptr)
                    != cluster_spec.as_ref().map(Arc::as_ptr)
                || cached.inventory.certificate_expires_at != certificate_expires_at
        });
        let create_status = || {
            let spec = cluster_spec.as_deref();
            let inventory = self.create_inventory(&machine_inventory, spec, certificate_expires_at);
            Arc::new(WorkerStatus {
                machine_inventory,
                cluster_spec,
                inventory: Arc::new(inventory),
                encoded_task: OnceLock::new(),
                tensorflow_response: OnceLock::new(),
            })
        };
        cached.get_or_insert_with(create_status).clone()
    }

    fn create_inventory(
        &self,
        machine_inventory: &Inventory,
        cluster_spec: Option<&ClusterSpec>,
        certificate_expires_at: Option<SystemTime>,
    ) -> Inventory {
        let mut inventory = self.incarnation_key.assign_incarnations(machine_inventory);
        inventory.notes.extend(self.host_name_note.get().cloned());
        let own_task = cluster_spec.and_then(|spec| spec.own.as_ref());
        let complete_spec = cluster_spec.filter(|spec| !spec.dynamic && !spec.partial);
        Inventory {
            started_as: Some(own_task.unwrap_or(&self.default_name).clone()),
            cluster_fingerprint: complete_spec.map(|spec| ClusterFingerprint {
                digest: spec.cluster.digest(),
                task_count: Some(spec.cluster.members().len() as u32),
            }),
            certificate_expires_at,
            ..inventory
        }
    }
}

/// Returns a note if this machine's host name does not resolve. An IP address as `own_address`
/// hides that, until a training library advertises the name to its peers.
pub async fn check_own_host_name(
    own_address: Option<&Address>,
    network: &dyn Network,
) -> Option<Text> {
    own_address?.ip().filter(|ip| !ip.is_loopback())?;
    network.resolve(&devd_probe::get_host_name()).await.err()?;
    Some(
        "its own host name does not resolve there, so a library that advertises it will fail"
            .into(),
    )
}

/// Appends an encoded message as the field `tag`.
fn append_field(tag: u32, message: &[u8], buffer: &mut Vec<u8>) {
    let length = message.len() as u64;
    buffer.reserve_exact(
        encoding::key_len(tag) + encoding::encoded_len_varint(length) + message.len(),
    );
    encoding::encode_key(tag, WireType::LengthDelimited, buffer);
    encoding::encode_varint(length, buffer);
    buffer.extend_from_slice(message);
}

impl LocalInventorySource for Worker {
    fn fetch_inventory(&self, request: InventoryRequest) -> BoxFuture<'_, InventoryReply> {
        Box::pin(async move {
            let (reply, changed_status) = self.handle_inventory_request(request).await;
            let task =
                changed_status.map(|status| convert::task::encode_inventory(&status.inventory));
            InventoryReply { task: task.map(Box::new), ..reply }
        })
    }
}
