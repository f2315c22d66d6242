//! Following a cluster through a master, by replaying its events into listings.

use std::sync::Arc;

use devd_core::Listing;
use devd_proto::convert::listing::{ListingDecoder, decode_change};
use devd_proto::v1::WatchDevicesResponse;
use devd_proto::v1::device_service_client::DeviceServiceClient;
use devd_transport::Connection;
use futures_util::{StreamExt, stream};
use tonic::Streaming;

use super::client::{MasterLister, annotate_listing, is_unknown_method};
use crate::cluster::ClusterSnapshot;
use crate::error::{Error, UnavailableError};
use crate::lister::{ListingStream, MAX_RESULT_AGE};

enum WatchState {
    Unopened,
    Streaming {
        connection: Connection,
        messages: Box<Streaming<WatchDevicesResponse>>,
        listing: Listing,
    },
    /// TensorFlow has no watch method.
    Polling,
}

struct MasterWatch {
    master: MasterLister,
    cluster: Option<ClusterSnapshot>,
    state: WatchState,
}

impl MasterLister {
    /// Listings until the first error, which is the stream's last item.
    pub(super) fn open_watch(self, cluster: Option<ClusterSnapshot>) -> ListingStream {
        let watch = MasterWatch { master: self, cluster, state: WatchState::Unopened };
        let advance = |watch: Option<MasterWatch>| async move {
            let mut watch = watch?;
            let result = watch.next_listing().await;
            let watch = result.is_ok().then_some(watch);
            Some((result, watch))
        };
        stream::unfold(Some(watch), advance).boxed()
    }

    async fn start_streaming(
        &self,
        cluster: Option<&ClusterSnapshot>,
    ) -> Result<WatchState, Error> {
        let connection = self.connect(self.timeout).await?;
        let mut client = DeviceServiceClient::new(connection.clone());
        let response = client.watch_devices(self.create_request(cluster, self.timeout));
        match self.run_with_heartbeat(&connection, self.timeout, response).await? {
            Ok(response) => {
                let messages = Box::new(response.into_inner());
                Ok(WatchState::Streaming { connection, messages, listing: Listing::default() })
            }
            Err(status) if is_unknown_method(&status) => Ok(WatchState::Polling),
            Err(status) => Err(self.convert_status(&status)),
        }
    }

    /// Applies the next snapshot or batch of events to `listing`.
    async fn receive_batch(
        &self,
        messages: &mut Streaming<WatchDevicesResponse>,
        listing: &mut Listing,
    ) -> Result<(), Error> {
        let (mut snapshot, mut changes) = (None::<ListingDecoder>, Vec::new());
        let convert_error = |error| self.convert_decode_error(error);
        loop {
            let message = (messages.message().await)
                .map_err(|status| self.convert_status(&status))?
                .ok_or_else(|| UnavailableError::WatchEnded(self.target.clone()))?;
            if let Some(part) = message.snapshot {
                snapshot.get_or_insert_default().push(part).map_err(convert_error)?;
            }
            for event in message.events {
                changes.push(decode_change(event).map_err(convert_error)?);
            }
            if !message.more {
                break;
            }
        }
        match snapshot {
            Some(snapshot) => *listing = snapshot.finish().map_err(convert_error)?,
            None => listing.replay(changes),
        }
        Ok(())
    }
}

impl MasterWatch {
    async fn next_listing(&mut self) -> Result<Arc<Listing>, Error> {
        let (master, cluster) = (&self.master, self.cluster.as_ref());
        match self.state {
            WatchState::Unopened => self.state = master.start_streaming(cluster).await?,
            WatchState::Polling => tokio::time::sleep(MAX_RESULT_AGE).await,
            WatchState::Streaming { .. } => {}
        }
        let WatchState::Streaming { connection, messages, listing } = &mut self.state else {
            return master.fetch_listing(cluster, master.timeout, false).await;
        };
        let batch = master.receive_batch(messages, listing);
        master.run_with_heartbeat(connection, master.timeout, batch).await??;
        Ok(annotate_listing(listing.clone(), cluster))
    }
}
