//! Validation of the requests of `devd.v1.DeviceService`.

use std::sync::Arc;
use std::time::Duration;

use devd_client::{DEFAULT_TIMEOUT, Error, offload};
use devd_core::check::Check;
use devd_core::name::check_device_type;
use devd_core::policy::Input;
use devd_core::{Filters, InputError, Listing, Selector, bail_input, limits, placement};
use devd_proto::tensorflow::ClusterDef;
use devd_proto::{convert, v1};

use crate::query::{ListingQuery, find_tasks_by_address};

/// The request fields that select the tasks to query.
pub(super) struct ClusterFields<'a> {
    cluster: Option<&'a ClusterDef>,
    target: &'a str,
    filters: &'a [String],
    timeout_ms: u32,
}

impl<'a> From<&'a v1::ListDevicesRequest> for ClusterFields<'a> {
    fn from(request: &'a v1::ListDevicesRequest) -> Self {
        let v1::ListDevicesRequest { cluster, target, filters, timeout_ms, .. } = request;
        Self { cluster: cluster.as_ref(), target, filters, timeout_ms: *timeout_ms }
    }
}

impl<'a> From<&'a v1::CheckClusterRequest> for ClusterFields<'a> {
    fn from(request: &'a v1::CheckClusterRequest) -> Self {
        let v1::CheckClusterRequest { cluster, target, filters, timeout_ms, .. } = request;
        Self { cluster: cluster.as_ref(), target, filters, timeout_ms: *timeout_ms }
    }
}

impl<'a> From<&'a v1::PlaceDeviceRequest> for ClusterFields<'a> {
    fn from(request: &'a v1::PlaceDeviceRequest) -> Self {
        let v1::PlaceDeviceRequest { cluster, target, timeout_ms, .. } = request;
        Self { cluster: cluster.as_ref(), target, filters: &[], timeout_ms: *timeout_ms }
    }
}

impl ClusterFields<'_> {
    pub(super) fn parse_query(&self, is_untrusted: bool) -> Result<ListingQuery, InputError> {
        let filters = Filters::parse(self.filters)?;
        let cluster = convert::cluster::from_cluster_def(self.cluster)?;
        let own_task = cluster
            .as_ref()
            .and_then(|cluster| find_tasks_by_address(cluster, self.target).next().cloned());
        Ok(ListingQuery { cluster, own_task, filters, is_untrusted })
    }

    pub(super) fn parse_timeout(&self) -> Result<Duration, InputError> {
        match Duration::from_millis(self.timeout_ms.into()) {
            Duration::ZERO => Ok(DEFAULT_TIMEOUT),
            timeout if timeout > limits::MAX_TIMEOUT => {
                bail_input!("too_many", "timeout_ms may be at most {:?}", limits::MAX_TIMEOUT)
            }
            timeout => Ok(timeout),
        }
    }
}

/// Compiles on a blocking thread, since the client decides how long that takes. An empty `source`
/// means no selector.
pub(super) async fn compile_selector(source: String) -> Result<Option<Selector>, Error> {
    if source.is_empty() {
        return Ok(None);
    }
    offload(usize::MAX, move || Ok(Some(source.parse()?))).await
}

pub(super) async fn parse_check(request: v1::CheckClusterRequest) -> Result<Check, Error> {
    if request.require.len() > limits::MAX_REQUIREMENTS {
        bail_input!("too_many", "a request may have {} selectors", limits::MAX_REQUIREMENTS);
    }
    let mut require = Vec::new();
    for source in request.require {
        require.extend(compile_selector(source).await?);
    }
    let expect = (request.expect.iter())
        .map(|(device_type, count)| Ok((check_device_type(device_type)?, *count)));
    let baseline: Vec<_> =
        request.baseline.into_iter().map(convert::task::decode_task).collect::<Result<_, _>>()?;
    let check = Check {
        expect: expect.collect::<Result<_, InputError>>()?,
        expect_tasks: request.expect_tasks.map(|count| count as usize),
        require,
        baseline: (!baseline.is_empty()).then(|| Listing::new(baseline)).transpose()?.map(Arc::new),
        ignore: request.ignore.iter().map(|kind| kind.parse()).collect::<Result<_, _>>()?,
        filters: Filters::parse(&request.filters)?,
    };
    check.validate()?;
    Ok(check)
}

pub(super) fn parse_placement(
    request: &v1::PlaceDeviceRequest,
) -> Result<placement::Request, InputError> {
    if request.types.len().max(request.inputs.len()) > limits::MAX_DEVICES {
        bail_input!(
            "too_many",
            "a request may have {} types and as many inputs",
            limits::MAX_DEVICES
        );
    }
    let parse_input = |input: &v1::place_device_request::Input| {
        Ok(Input { device: input.device.parse()?, dtype: input.dtype.clone() })
    };
    let types = request.types.iter().map(|device_type| check_device_type(device_type));
    let from = (!request.from_task.is_empty()).then(|| request.from_task.parse());
    let policy = (!request.policy.is_empty()).then(|| request.policy.parse());
    Ok(placement::Request {
        spec: request.spec.parse()?,
        soft: request.soft,
        types: types.collect::<Result<_, _>>()?,
        from: from.transpose()?,
        policy: policy.transpose()?.unwrap_or_default(),
        op: request.op.clone(),
        inputs: request.inputs.iter().map(parse_input).collect::<Result<_, InputError>>()?,
    })
}
