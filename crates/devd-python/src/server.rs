//! `Server`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use devd::{Dialer, Listen, Sampler, ServerConfig, Tls};
use devd_transport::allowlist::parse_ip_range;
use devd_transport::parse_listen_address;
use pyo3::prelude::*;

use crate::arguments::{ClusterArgument, DeviceCounts, build_discovery, to_unsigned};
use crate::config::ROOT_CONTEXT;
use crate::error::to_exception;
use crate::runtime::block_on;

/// One task of a cluster, served from a background thread until it is stopped or garbage-collected.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Server {
    /// `grpc://HOST:PORT`.
    #[pyo3(get)]
    target: String,
    /// The name of the task that it serves.
    #[pyo3(get)]
    name: String,
    running: Mutex<Option<devd::Server>>,
}

#[pymethods]
#[expect(clippy::too_many_arguments, reason = "Python's keyword arguments")]
impl Server {
    #[new]
    #[pyo3(signature = (cluster=None, *, job=None, task=None, listen=None, allow=None, tls=None, device_count=None, simulate=None, plugins=None))]
    fn new(
        py: Python<'_>,
        cluster: Option<ClusterArgument>,
        job: Option<&str>,
        task: Option<i64>,
        listen: Option<&str>,
        allow: Option<Vec<String>>,
        tls: Option<PathBuf>,
        device_count: DeviceCounts,
        simulate: DeviceCounts,
        plugins: Option<Vec<PathBuf>>,
    ) -> PyResult<Self> {
        // Resolving a host name may block.
        let listen = py.detach(|| listen.map(parse_listen_address).transpose());
        let allow = allow.iter().flatten().map(|range| parse_ip_range(range));
        let discovery =
            ROOT_CONTEXT.apply_startup_settings(build_discovery(device_count, simulate, plugins)?);
        let config = ServerConfig {
            job: job.map(Into::into),
            task: task.map(|task| to_unsigned("task", task)).transpose()?,
            cluster: cluster.map(ClusterArgument::into_source).transpose()?,
            listen: listen.map_err(to_exception)?.map_or(Listen::Derived, Listen::On),
            allow: allow.collect::<Result<_, _>>().map_err(to_exception)?,
            dialer: Dialer::new(tls.map(Tls::load).transpose().map_err(to_exception)?),
            ..ServerConfig::default()
        };
        let server = block_on(py, async {
            devd::Server::start(ServerConfig {
                sampler: Some(Sampler::start(&discovery, None)?),
                ..config
            })
            .await
        })?;
        Ok(Self {
            target: format!("grpc://{}", server.target()),
            name: server.name().to_string(),
            running: Mutex::new(Some(server)),
        })
    }

    /// A server named `/job:local/task:0` on a free loopback port.
    #[staticmethod]
    #[pyo3(signature = (device_count=None, *, simulate=None, plugins=None))]
    fn create_local_server(
        py: Python<'_>,
        device_count: DeviceCounts,
        simulate: DeviceCounts,
        plugins: Option<Vec<PathBuf>>,
    ) -> PyResult<Self> {
        Self::new(
            py,
            None,
            Some("local"),
            None,
            Some("127.0.0.1:0"),
            None,
            None,
            device_count,
            simulate,
            plugins,
        )
    }

    /// Drains in-flight requests and releases the port.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
        block_on(py, async {
            if let Some(server) = running {
                server.shutdown().await;
            }
            Ok(())
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        self.stop(py)
    }

    fn __repr__(&self) -> String {
        format!("<Server {} at {}>", self.name, self.target)
    }
}
