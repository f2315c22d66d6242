//! `devd.v1.DeviceService`. A missing task is an entry in the response, not an error.

use std::time::Duration;

use devd_client::fanout::DirectLister;
use devd_client::{Error, ListOptions, Lister, apply_query, offload, wait_until};
use devd_core::{DeviceQuery, InputError};
use devd_proto::{convert, v1};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::Instant;
use tonic::{Request, Response};

use super::device_request::{ClusterFields, compile_selector, parse_check, parse_placement};
use super::shutdown::end_on_shutdown;
use super::watch::stream_changes;
use crate::grpc::{Encoded, HandlerResult, MessageStream, get_deadline, is_untrusted, to_status};
use crate::response_cache::{ResponseFormat, get_or_encode};
use crate::state::ServerState;

impl ServerState {
    fn create_request_lister<'a, T>(
        &self,
        request: &'a Request<T>,
    ) -> Result<DirectLister, InputError>
    where
        &'a T: Into<ClusterFields<'a>>,
    {
        let fields: ClusterFields<'_> = request.get_ref().into();
        Ok(self.create_lister(fields.parse_query(is_untrusted(request))?, fields.parse_timeout()?))
    }
}

#[tonic::async_trait]
impl v1::device_service_server::DeviceService for ServerState {
    type ListDevicesStream = MessageStream<v1::ListDevicesResponse>;
    type WatchDevicesStream = MessageStream<v1::WatchDevicesResponse>;
    type CheckClusterStream = MessageStream<v1::CheckClusterResponse>;

    async fn list_devices(
        &self,
        request: Request<v1::ListDevicesRequest>,
    ) -> HandlerResult<Self::ListDevicesStream> {
        let handler = async {
            let options = match request.get_ref().refresh {
                true => ListOptions::for_check(get_deadline(&request)),
                false => ListOptions::with_deadline(get_deadline(&request)),
            };
            let lister = self.create_request_lister(&request)?;
            let source = request.into_inner().selector;
            let filters = lister.filters.clone();
            let selector = compile_selector(source.clone()).await?;
            let query = DeviceQuery { filters: filters.clone(), selector };
            let view = lister.get_view(options.read_after).await?;
            let listing = view.list(lister.timeout, options).await?;
            let encode = move |listing| {
                let messages = convert::listing::encode_listing(query.apply(listing)?);
                let frames = messages.map(|(message, _)| {
                    convert::encode_frame(|buffer| buffer.extend(message.encode_to_vec()))
                });
                Ok(frames.collect::<Vec<_>>().concat().into())
            };
            let format = ResponseFormat::Devd { filters, selector: source };
            get_or_encode(&view, listing, format, encode).await
        };
        Ok(Encoded(self.run_until_shutdown(handler).await?)
            .into_response_with(stream::empty().boxed()))
    }

    async fn watch_devices(
        &self,
        request: Request<v1::ListDevicesRequest>,
    ) -> HandlerResult<Self::WatchDevicesStream> {
        let permit = self.acquire_watcher_permit().map_err(to_status)?;
        let lister = self.create_request_lister(&request).map_err(to_status)?;
        let selector = compile_selector(request.into_inner().selector).await.map_err(to_status)?;
        let query = DeviceQuery { filters: lister.filters.clone(), selector };
        let messages = stream_changes(lister.follow(), query, permit).map_err(to_status);
        Ok(Response::new(end_on_shutdown(messages, self.worker.stopping.clone())))
    }

    async fn check_cluster(
        &self,
        request: Request<v1::CheckClusterRequest>,
    ) -> HandlerResult<Self::CheckClusterStream> {
        let handler = async {
            let options = ListOptions::for_check(get_deadline(&request));
            let wait_end = Instant::now() + Duration::from_millis(request.get_ref().wait_ms.into());
            let wait_deadline = options.deadline.into_iter().fold(wait_end, Ord::min);
            let lister = self.create_request_lister(&request)?;
            let check = parse_check(request.into_inner()).await?;
            let is_ready = |listing: &_| check.has_all_tasks(listing);
            let listing = wait_until(&lister, options, wait_deadline, is_ready, |_| {}).await?;
            let task_count =
                if check.require.is_empty() { listing.tasks.len() } else { usize::MAX };
            offload(task_count, move || {
                Ok(convert::report::encode_report(&check.evaluate_rules(&listing)?))
            })
            .await
        };
        Ok(Response::new(stream::iter(self.run_until_shutdown(handler).await?).map(Ok).boxed()))
    }

    async fn place_device(
        &self,
        request: Request<v1::PlaceDeviceRequest>,
    ) -> HandlerResult<v1::PlaceDeviceResponse> {
        let handler = async {
            let placement_request = parse_placement(request.get_ref())?;
            let lister = self.create_request_lister(&request)?;
            let selector = compile_selector(request.get_ref().selector.clone()).await?;
            let listing = lister.list(ListOptions::with_deadline(get_deadline(&request))).await?;
            let query = DeviceQuery { selector, ..DeviceQuery::default() };
            let candidates = apply_query(listing.clone(), query).await?;
            offload(listing.tasks.len(), move || {
                let placement = placement_request.place(&candidates)?;
                placement_request.verify_references(&placement, &listing)?;
                Ok::<_, Error>(placement)
            })
            .await
        };
        let placement = self.run_until_shutdown(handler).await?;
        let inputs =
            placement.inputs.iter().map(|(device, decision)| v1::place_device_response::Input {
                device: device.to_string(),
                decision: decision.to_string(),
            });
        Ok(Response::new(v1::PlaceDeviceResponse {
            device: placement.device.to_string(),
            relaxed: placement.relaxed,
            simulated: placement.simulated,
            inputs: inputs.collect(),
        }))
    }
}
