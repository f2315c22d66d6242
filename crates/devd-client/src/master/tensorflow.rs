//! Listing through TensorFlow's master, which aborts on a name or a filter that it cannot parse.
//! So no filter is ever sent to it, and no name that is not portable.

use std::sync::Arc;
use std::time::Duration;

use devd_core::name::check_portable;
use devd_core::{Cluster, Listing, Member, State, Task};
use devd_proto::convert;
use devd_proto::tensorflow::master_service_client::MasterServiceClient;
use devd_proto::tensorflow::{
    CloseSessionRequest, ConfigProto, CreateSessionRequest, ListDevicesRequest, ListDevicesResponse,
};
use devd_transport::Connection;
use tonic::Status;

use super::client::MasterLister;
use crate::error::{Error, UnavailableError};
use crate::offload::apply_query;

/// Enough for 65,536 tasks of 16 devices in the one message that this API has.
const MAX_RESPONSE_BYTES: usize = 512 << 20;
/// Added to the per-task timeout for the master's reply. Also the timeout of `CloseSession`.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(500);

impl MasterLister {
    pub(super) async fn list_tensorflow(
        &self,
        connection: Connection,
        cluster: Option<&Cluster>,
        timeout: Duration,
    ) -> Result<Arc<Listing>, Error> {
        let cluster = cluster.map(|cluster| self.select_tasks_to_propagate(cluster)).transpose()?;
        let mut client =
            MasterServiceClient::new(connection).max_decoding_message_size(MAX_RESPONSE_BYTES);
        let mut session_handle = String::new();
        let request = self.request_devices(&mut client, cluster.as_ref(), &mut session_handle);
        let response = tokio::time::timeout(timeout + TIMEOUT_MARGIN, request).await;
        if !session_handle.is_empty() {
            let close = client.close_session(CloseSessionRequest { session_handle });
            let _ = tokio::time::timeout(TIMEOUT_MARGIN, close).await;
        }
        let target = self.target.clone();
        let response = response
            .map_err(|_| UnavailableError::TensorFlowTimeout { target, timeout })?
            .map_err(|status| self.convert_status(&status))?;
        let devices = response.local_device.into_iter().chain(response.remote_device);
        let mut listing = convert::tensorflow::decode_master_devices(devices)
            .map_err(|error| self.convert_decode_error(error))?;
        if let Some(cluster) = &cluster {
            let create_task = |Member { id, address }: &Member| match listing.task(id) {
                Some(task) => Task { address: Some(address.clone()), ..task.clone() },
                None => {
                    let detail = "TensorFlow's master omitted it, as it omits any task that has the master's startup name";
                    Task::down(id.clone(), Some(address.clone()), State::Invalid, detail.into())
                }
            };
            listing.tasks = cluster.members().iter().map(create_task).collect();
        }
        apply_query(Arc::new(listing), self.query.clone()).await
    }

    /// The master, and the tasks that the filters could match.
    fn select_tasks_to_propagate(&self, cluster: &Cluster) -> Result<Cluster, Error> {
        let is_selected = |member: &&Member| {
            member.address == self.target || self.query.filters.matches_task(&member.id)
        };
        let members: Vec<Member> = cluster.members().iter().filter(is_selected).cloned().collect();
        members.iter().try_for_each(|member| check_portable("job name", member.id.job()))?;
        Ok(Cluster::new(members)?)
    }

    /// Sets `session_handle` as soon as there is a session, so that a timeout does not leak it.
    async fn request_devices(
        &self,
        client: &mut MasterServiceClient<Connection>,
        cluster: Option<&Cluster>,
        session_handle: &mut String,
    ) -> Result<ListDevicesResponse, Status> {
        if let Some(cluster) = cluster {
            let cluster_def = Some(convert::cluster::to_cluster_def(cluster));
            let request = CreateSessionRequest {
                config: Some(ConfigProto { cluster_def, ..ConfigProto::default() }),
                target: format!("grpc://{}", self.target),
            };
            *session_handle = client.create_session(request).await?.into_inner().session_handle;
        }
        let request = ListDevicesRequest { session_handle: session_handle.clone() };
        Ok(client.list_devices(request).await?.into_inner())
    }
}
