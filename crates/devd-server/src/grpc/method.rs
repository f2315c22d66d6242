//! The table of gRPC methods, with the limits that apply to each.

pub(crate) const GET_STATUS_PATH: &str = "/tensorflow.WorkerService/GetStatus";
pub(crate) const JOIN_SERVICE_PREFIX: &str = "/devd.v1.JoinService/";

const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// A request that devd decodes, such as a ClusterDef of 65,536 tasks.
const DECODED_REQUEST_BYTES: usize = 8 << 20;
/// A TensorFlow request with every device of the cluster, or with a function, which devd skips.
const SKIPPED_REQUEST_BYTES: usize = 64 << 20;

/// The concurrency limit that a call counts against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallClass {
    /// No limit: health checks must succeed under overload, and an unknown method does no work.
    Exempt,
    /// A call that may fan out to the cluster.
    Listing,
    /// A call that this task serves alone.
    Local,
    /// A stream that may be idle indefinitely, and so must not share permits with other calls.
    Stream,
}

pub(crate) struct Method {
    path: &'static str,
    pub(crate) class: CallClass,
    /// The maximum size of one request message.
    pub(crate) max_request_bytes: usize,
    /// Whether the client sends a stream of messages.
    pub(crate) is_client_streaming: bool,
}

/// The entry for any path that is not in [`METHODS`], so that no client can create a metric label.
static UNKNOWN_METHOD: Method = Method::new("/other", CallClass::Exempt, 0);

/// The most frequent methods come first.
#[rustfmt::skip]
static METHODS: &[Method] = {
    use CallClass::{Exempt, Listing, Local, Stream};
    &[
        Method::new(GET_STATUS_PATH, Local, SMALL_REQUEST_BYTES),
        Method::new("/tensorflow.MasterService/ListDevices", Listing, DECODED_REQUEST_BYTES),
        Method::new("/grpc.health.v1.Health/Check", Exempt, SMALL_REQUEST_BYTES),
        Method::new("/grpc.health.v1.Health/Watch", Stream, SMALL_REQUEST_BYTES),
        Method::new("/devd.v1.DeviceService/ListDevices", Listing, DECODED_REQUEST_BYTES),
        Method::new("/devd.v1.DeviceService/WatchDevices", Stream, DECODED_REQUEST_BYTES),
        Method::new("/devd.v1.DeviceService/CheckCluster", Listing, DECODED_REQUEST_BYTES),
        Method::new("/devd.v1.DeviceService/PlaceDevice", Listing, DECODED_REQUEST_BYTES),
        Method::client_streaming("/devd.v1.JoinService/Join", SMALL_REQUEST_BYTES),
        Method::new("/tensorflow.MasterService/CreateSession", Listing, DECODED_REQUEST_BYTES),
        Method::new("/tensorflow.MasterService/ExtendSession", Listing, DECODED_REQUEST_BYTES),
        Method::new("/tensorflow.MasterService/CloseSession", Listing, DECODED_REQUEST_BYTES),
        Method::new("/tensorflow.MasterService/Reset", Listing, DECODED_REQUEST_BYTES),
        Method::new("/tensorflow.WorkerService/CreateWorkerSession", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.WorkerService/DeleteWorkerSession", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.WorkerService/CleanupAll", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.eager.EagerService/CreateContext", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.eager.EagerService/UpdateContext", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.eager.EagerService/KeepAlive", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.eager.EagerService/CloseContext", Local, SKIPPED_REQUEST_BYTES),
        Method::new("/tensorflow.eager.EagerService/Enqueue", Local, SKIPPED_REQUEST_BYTES),
        Method::client_streaming("/tensorflow.eager.EagerService/StreamingEnqueue", SKIPPED_REQUEST_BYTES),
        Method::client_streaming("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", SMALL_REQUEST_BYTES),
        Method::client_streaming("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", SMALL_REQUEST_BYTES),
    ]
};

impl Method {
    const fn new(path: &'static str, class: CallClass, max_request_bytes: usize) -> Self {
        Self { path, class, max_request_bytes, is_client_streaming: false }
    }

    const fn client_streaming(path: &'static str, max_request_bytes: usize) -> Self {
        Self { is_client_streaming: true, ..Self::new(path, CallClass::Stream, max_request_bytes) }
    }

    pub(crate) fn from_path(path: &str) -> &'static Self {
        METHODS.iter().find(|method| method.path == path).unwrap_or(&UNKNOWN_METHOD)
    }

    /// `package.Service/Method`, or `other` for an unknown method.
    pub(crate) fn name(&self) -> &'static str {
        &self.path[1..]
    }

    pub(crate) fn is_known(&self) -> bool {
        !std::ptr::eq(self, &UNKNOWN_METHOD)
    }

    /// The largest request limit among the methods of `service_name`.
    pub(crate) fn get_service_request_limit(service_name: &str) -> usize {
        let methods = METHODS.iter().filter(|method| method.name().starts_with(service_name));
        methods.map(|method| method.max_request_bytes).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_path_never_becomes_a_name() {
        assert_eq!(Method::from_path(GET_STATUS_PATH).name(), "tensorflow.WorkerService/GetStatus");
        for path in ["", "/", "/other", "/tensorflow.WorkerService/GetStatus2"] {
            let method = Method::from_path(path);
            assert_eq!((method.name(), method.is_known()), ("other", false), "{path}");
        }
    }
}
