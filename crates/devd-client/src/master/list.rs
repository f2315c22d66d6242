//! One listing through a master: devd's own API, or TensorFlow's if the master lacks it.

use std::sync::Arc;
use std::time::Duration;

use devd_core::{InputError, Listing};
use devd_proto::convert::listing::ListingDecoder;
use devd_proto::v1::ListDevicesRequest;
use devd_proto::v1::device_service_client::DeviceServiceClient;
use devd_transport::{Connection, PeerFailure, is_connection_lost};
use tonic::Status;

use super::client::{MasterLister, annotate_listing, is_unknown_method};
use crate::cluster::ClusterSnapshot;
use crate::error::Error;

/// How long a live master may work on one listing, as when it queues for file descriptors.
const MAX_LISTING_DURATION: Duration = Duration::from_mins(10);

async fn receive_listing(
    connection: Connection,
    request: ListDevicesRequest,
) -> Result<Result<Listing, InputError>, Status> {
    let mut messages =
        DeviceServiceClient::new(connection).list_devices(request).await?.into_inner();
    let mut decoder = ListingDecoder::default();
    while let Some(message) = messages.message().await? {
        if let Err(error) = decoder.push(message) {
            return Ok(Err(error));
        }
    }
    Ok(decoder.finish())
}

impl MasterLister {
    /// With `refresh`, the master uses only what it reads after this request arrives.
    pub(super) async fn fetch_listing(
        &self,
        cluster: Option<&ClusterSnapshot>,
        timeout: Duration,
        refresh: bool,
    ) -> Result<Arc<Listing>, Error> {
        let mut pooled = self.get_pooled_connection();
        let listing = loop {
            let is_reused = pooled.is_some();
            let connection = match pooled.take() {
                Some(connection) => connection,
                None => self.connect(timeout).await?,
            };
            let request = ListDevicesRequest { refresh, ..self.create_request(cluster, timeout) };
            let response = tokio::time::timeout(
                MAX_LISTING_DURATION + timeout,
                receive_listing(connection.clone(), request),
            );
            let response = self.run_with_heartbeat(&connection, timeout, response).await?;
            match response.map_err(|_| PeerFailure::silent(&self.target, MAX_LISTING_DURATION))? {
                Ok(listing) => break listing.map_err(|error| self.convert_decode_error(error))?,
                Err(status) if is_reused && is_connection_lost(&status) => {}
                Err(status) if is_unknown_method(&status) => {
                    let cluster = cluster.map(|cluster| &cluster.spec.cluster);
                    let listing = self.list_tensorflow(connection, cluster, timeout).await?;
                    break Arc::unwrap_or_clone(listing);
                }
                Err(status) => return Err(self.convert_status(&status)),
            }
        };
        Ok(annotate_listing(listing, cluster))
    }
}
