//! TensorFlow's `MasterService`: all of the cluster's devices, or an error that names the missing tasks.

use std::time::Duration;

use bytes::Bytes;
use devd_client::{DEFAULT_TIMEOUT, Error, ListOptions, wait_until};
use devd_core::name::check_portable;
use devd_core::text::quote_input;
use devd_core::{Filters, InputError, Listing, bail_input};
use devd_proto::convert::{self, encode_frame};
use devd_proto::tensorflow as tf;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use crate::grpc::{Encoded, HandlerResult, get_deadline, is_untrusted, to_status};
use crate::query::{ListingQuery, find_tasks_by_address};
use crate::response_cache::{ResponseFormat, get_or_encode};
use crate::state::ServerState;

/// How long to wait for missing workers when the client sets no deadline.
const DEFAULT_WAIT: Duration = Duration::from_secs(10);
const UNKNOWN_SESSION: &str =
    "no such session: it was closed, reset or idle too long, or the master has restarted";
/// The field number of `ListDevicesResponse.local_device`.
const LOCAL_DEVICE_TAG: u32 = 1;
/// The field number of `ListDevicesResponse.remote_device`.
const REMOTE_DEVICE_TAG: u32 = 2;

/// Accepts only what TensorFlow's own master can parse, so that a program that works here does
/// not abort that one.
fn parse_portable_filters(sources: &[String]) -> Result<Filters, InputError> {
    let filters = Filters::parse(sources)?;
    for (source, spec) in sources.iter().zip(filters.specs()) {
        if !spec.is_portable() || !(source.is_empty() || source.starts_with('/')) {
            bail_input!(
                "invalid_filter",
                "TensorFlow cannot read the device filter {}; expected a form such as /job:ps/task:0",
                quote_input(source)
            );
        }
    }
    Ok(filters)
}

fn parse_session_query(
    request: &tf::CreateSessionRequest,
    is_untrusted: bool,
) -> Result<ListingQuery, InputError> {
    let config = request.config.as_ref();
    let filters = parse_portable_filters(config.map_or(&[], |config| &config.device_filters))?;
    let cluster =
        convert::cluster::from_cluster_def(config.and_then(|config| config.cluster_def.as_ref()))?;
    let own_tasks: Option<Vec<_>> =
        cluster.as_ref().map(|cluster| find_tasks_by_address(cluster, &request.target).collect());
    let own_task = match own_tasks.as_deref() {
        None => None,
        Some(&[own_task]) => Some(own_task.clone()),
        Some([]) => bail_input!(
            "task_not_in_cluster",
            "the master, {}, is not in the ClusterDef; the address must be identical in both",
            quote_input(&request.target)
        ),
        Some(_) => bail_input!(
            "duplicate_key",
            "several tasks of the ClusterDef have the master's address, {}",
            quote_input(&request.target)
        ),
    };
    Ok(ListingQuery { cluster, own_task, filters, is_untrusted })
}

/// Encodes a `ListDevicesResponse`. A session's devices form one sorted list; with
/// `splits_local_devices`, the master's are local and the others remote.
fn encode_response(listing: &Listing, splits_local_devices: bool) -> Result<Bytes, InputError> {
    let mut result = Ok(());
    let bytes = encode_frame(|buffer| {
        result = listing.tasks.iter().try_for_each(|task| {
            let is_remote = splits_local_devices && listing.own.as_ref() != Some(&task.id);
            let tag = if is_remote { REMOTE_DEVICE_TAG } else { LOCAL_DEVICE_TAG };
            convert::tensorflow::encode_device_attributes(tag, &task.id, &task.inventory, buffer)
        });
    });
    result.map(|()| bytes)
}

impl ServerState {
    /// The encoded `ListDevicesResponse`, once every task is up.
    async fn list_all_devices(
        &self,
        mut query: ListingQuery,
        splits_local_devices: bool,
        deadline: Option<Instant>,
    ) -> Result<Bytes, Error> {
        // In its own cluster, a master lists all of its own devices regardless of the filters.
        if query.cluster.is_none()
            && let Some(own_task) = &self.cluster.get_current(None).await?.spec.own
        {
            query.filters = query.filters.with_task(own_task);
        }
        let lister = self.create_lister(query, DEFAULT_TIMEOUT);
        let view = lister.get_view(None).await?;
        view.job_names().try_for_each(|job| check_portable("job name", job))?;

        let deadline = deadline.unwrap_or_else(|| Instant::now() + DEFAULT_WAIT);
        let options = ListOptions::with_deadline(Some(deadline));
        let is_complete = |listing: &Listing| listing.missing_tasks().next().is_none();
        let listing = wait_until(&lister, options, deadline, is_complete, |_| {}).await?;
        if !is_complete(&listing) {
            return Err(Error::Incomplete(listing));
        }
        let filters = lister.filters;
        let format = ResponseFormat::TensorFlow { filters: filters.clone(), splits_local_devices };
        let encode =
            move |listing| Ok(encode_response(&filters.apply(listing), splits_local_devices)?);
        get_or_encode(&view, listing, format, encode).await
    }
}

#[tonic::async_trait]
impl tf::master_service_server::MasterService for ServerState {
    async fn create_session(
        &self,
        request: Request<tf::CreateSessionRequest>,
    ) -> HandlerResult<tf::CreateSessionResponse> {
        let query =
            parse_session_query(request.get_ref(), is_untrusted(&request)).map_err(to_status)?;
        let operation_deadline = (request.get_ref().config.as_ref())
            .and_then(|config| u32::try_from(config.operation_timeout_in_ms).ok())
            .filter(|&millis| millis > 0)
            .map(|millis| Instant::now() + Duration::from_millis(millis.into()));
        let deadline = get_deadline(&request).or(operation_deadline);
        drop(request);
        self.run_until_shutdown(self.list_all_devices(query.clone(), false, deadline)).await?;
        let session_handle = self.sessions.create_session(query).map_err(to_status)?;
        Ok(Response::new(tf::CreateSessionResponse { session_handle, graph_version: 0 }))
    }

    async fn list_devices(
        &self,
        request: Request<tf::ListDevicesRequest>,
    ) -> HandlerResult<tf::ListDevicesResponse> {
        let handle = &request.get_ref().session_handle;
        let query = match handle.as_str() {
            "" => Some(ListingQuery::default()),
            _ => self.sessions.with_session(handle, |session| session.query.clone()),
        };
        let query = query.ok_or_else(|| Status::invalid_argument(UNKNOWN_SESSION))?;
        let bytes = self
            .run_until_shutdown(self.list_all_devices(
                query,
                handle.is_empty(),
                get_deadline(&request),
            ))
            .await?;
        Ok(Encoded(bytes).into_response_with(tf::ListDevicesResponse::default()))
    }

    async fn extend_session(
        &self,
        request: Request<tf::ExtendSessionRequest>,
    ) -> HandlerResult<tf::ExtendSessionResponse> {
        let request = request.into_inner();
        let extended = self.sessions.with_session(&request.session_handle, |session| {
            if session.graph_version != request.current_graph_version {
                return Err(Status::aborted(format!(
                    "the graph's version is {}, not {}",
                    session.graph_version, request.current_graph_version
                )));
            }
            session.graph_version += 1;
            Ok(Response::new(tf::ExtendSessionResponse {
                new_graph_version: session.graph_version,
            }))
        });
        extended.ok_or_else(|| Status::aborted(UNKNOWN_SESSION))?
    }

    async fn close_session(
        &self,
        request: Request<tf::CloseSessionRequest>,
    ) -> HandlerResult<tf::CloseSessionResponse> {
        self.sessions
            .remove_session(&request.get_ref().session_handle)
            .ok_or_else(|| Status::aborted(UNKNOWN_SESSION))?;
        Ok(Response::new(tf::CloseSessionResponse {}))
    }

    async fn reset(&self, request: Request<tf::ResetRequest>) -> HandlerResult<tf::ResetResponse> {
        parse_portable_filters(&request.get_ref().device_filters).map_err(to_status)?;
        self.sessions.clear();
        Ok(Response::new(tf::ResetResponse {}))
    }
}
