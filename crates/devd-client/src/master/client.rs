//! The connection to a master, its liveness, and the conversion of its errors.

use std::sync::Arc;
use std::time::Duration;

use devd_core::text::sanitize_text;
use devd_core::{Address, DeviceQuery, InputError, Listing};
use devd_proto::convert;
use devd_proto::v1::ListDevicesRequest;
use devd_transport::{Connection, Dialer, PeerFailure, REFUSAL_HEADER, get_transport_error};
use parking_lot::Mutex;
use tokio::time::sleep;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::cluster::{ClusterSnapshot, ClusterWatcher};
use crate::error::{BusyError, Error, UnavailableError};

/// The interval between health checks of a master whose response is pending.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// Lists through the master at `target`, which also applies the query.
#[derive(Clone)]
pub struct MasterLister {
    /// Opens the connection.
    pub dialer: Dialer,
    /// The master's address.
    pub target: Address,
    /// A cluster to propagate instead of the master's own.
    pub cluster: Option<Arc<ClusterWatcher>>,
    /// The devices to list.
    pub query: DeviceQuery,
    /// The timeout for each task, and for the master itself.
    pub timeout: Duration,
    /// The connection of the last request, shared by clones.
    pub pooled_connection: Arc<Mutex<Option<Connection>>>,
}

impl From<PeerFailure> for Error {
    fn from(failure: PeerFailure) -> Self {
        UnavailableError::Target(failure).into()
    }
}

/// Whether the server lacks the method, as TensorFlow lacks devd's own.
pub(super) fn is_unknown_method(status: &Status) -> bool {
    status.code() == Code::Unimplemented && !status.metadata().contains_key(REFUSAL_HEADER)
}

/// Sets `dynamic` and `cluster_error` from a propagated cluster, since only the client has them.
pub(super) fn annotate_listing(
    listing: Listing,
    cluster: Option<&ClusterSnapshot>,
) -> Arc<Listing> {
    Arc::new(match cluster {
        Some(cluster) => Listing {
            dynamic: cluster.spec.dynamic,
            cluster_error: cluster.reload_error.clone(),
            ..listing
        },
        None => listing,
    })
}

impl MasterLister {
    pub(super) fn get_pooled_connection(&self) -> Option<Connection> {
        self.pooled_connection.lock().clone().filter(|connection| !connection.is_closed())
    }

    /// Opens a connection, which replaces the pooled one.
    pub(super) async fn connect(&self, timeout: Duration) -> Result<Connection, Error> {
        let connection = self.dialer.connect(&self.target, timeout).await?;
        Ok(self.pooled_connection.lock().insert(connection).clone())
    }

    pub(super) fn create_request(
        &self,
        cluster: Option<&ClusterSnapshot>,
        timeout: Duration,
    ) -> ListDevicesRequest {
        let DeviceQuery { filters, selector } = &self.query;
        ListDevicesRequest {
            cluster: cluster.map(|cluster| convert::cluster::to_cluster_def(&cluster.spec.cluster)),
            filters: filters.specs().iter().map(ToString::to_string).collect(),
            selector: selector.as_ref().map_or("", |selector| selector.source()).to_owned(),
            timeout_ms: timeout.as_millis().clamp(1, u32::MAX.into()) as u32,
            target: self.target.to_string(),
            refresh: false,
        }
    }

    /// The user chose this server, so its status message is shown, once sanitized.
    pub(super) fn convert_status(&self, status: &Status) -> Error {
        let (target, message) = (self.target.clone(), sanitize_text(status.message()));
        match status.code() {
            _ if get_transport_error(status).is_some() => {
                PeerFailure::from_status(&target, status).into()
            }
            Code::InvalidArgument => {
                InputError::new("refused_by_master", format!("{target} replied: {message}")).into()
            }
            Code::ResourceExhausted => BusyError::Master { target, message }.into(),
            Code::Unavailable | Code::FailedPrecondition | Code::NotFound => {
                UnavailableError::Master { target, message }.into()
            }
            _ => PeerFailure::from_status(&target, status).into(),
        }
    }

    pub(super) fn convert_decode_error(&self, error: InputError) -> Error {
        PeerFailure::malformed(&self.target, error).into()
    }

    /// Runs `future` for as long as the master replies to health checks, with any status.
    pub(super) async fn run_with_heartbeat<T>(
        &self,
        connection: &Connection,
        timeout: Duration,
        future: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let timeout = timeout.max(HEARTBEAT_INTERVAL);
        let missed_heartbeat = async {
            let mut client = HealthClient::new(connection.clone());
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                let heartbeat = client.check(HealthCheckRequest::default());
                if tokio::time::timeout(timeout, heartbeat).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            output = future => Ok(output),
            () = missed_heartbeat => {
                *self.pooled_connection.lock() = None;
                Err(PeerFailure::silent(&self.target, HEARTBEAT_INTERVAL + timeout).into())
            }
        }
    }
}
