//! `Session` and `Watch`.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::Arc;

use devd::{Check, Decision, Error, Filters, Input, InputError};
use devd_core::name::check_device_type;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use tokio::sync::{Mutex, watch};

use crate::arguments::{
    ClusterArgument, DeviceCounts, ListingArgument, Strings, build_discovery, parse_each,
    to_device_counts, to_duration, to_unsigned,
};
use crate::config::ROOT_CONTEXT;
use crate::device::Device;
use crate::device_spec::NameArgument;
use crate::error::to_exception;
use crate::event::Event;
use crate::listing::{Listing, wrap_devices};
use crate::placement::Placement;
use crate::report::Report;
use crate::runtime::block_on;
use crate::scope::get_current_context;

/// A client for this machine, a master's cluster, a cluster's tasks or a saved listing.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Session {
    /// `None` once the session is closed. Watches subscribe to it in order to end.
    inner: watch::Sender<Option<Arc<devd::Session>>>,
}

impl Session {
    fn get_open_session(&self) -> PyResult<Arc<devd::Session>> {
        let session = self.inner.borrow().clone();
        session.ok_or_else(|| to_exception(InputError::new("closed", "the session is closed")))
    }
}

#[pymethods]
#[expect(clippy::too_many_arguments, reason = "Python's keyword arguments")]
impl Session {
    #[new]
    #[pyo3(signature = (target=None, *, cluster=None, inventory=None, filters=None, r#where=None, timeout=None, tls=None, device_count=None, simulate=None, plugins=None))]
    fn new(
        target: Option<&str>,
        cluster: Option<ClusterArgument>,
        inventory: Option<ListingArgument>,
        filters: Option<Strings>,
        r#where: Option<&str>,
        timeout: Option<f64>,
        tls: Option<PathBuf>,
        device_count: DeviceCounts,
        simulate: DeviceCounts,
        plugins: Option<Vec<PathBuf>>,
    ) -> PyResult<Self> {
        let mut session = devd::Session::new()
            .context(ROOT_CONTEXT.clone())
            .filters(&filters.unwrap_or_default().0)
            .map_err(to_exception)?;
        if device_count.is_some() || simulate.is_some() || plugins.is_some() {
            session = session.discovery(build_discovery(device_count, simulate, plugins)?);
        }
        if let Some(target) = target.filter(|target| !target.is_empty()) {
            session = session.target(target).map_err(to_exception)?;
        }
        if let Some(cluster) = cluster {
            session = session.cluster(cluster.into_source()?);
        }
        if let Some(inventory) = inventory {
            session = session.inventory(inventory.into_listing()?);
        }
        if let Some(selector) = r#where {
            session = session.selector(selector).map_err(to_exception)?;
        }
        if let Some(timeout) = timeout {
            session = session.timeout(to_duration("timeout", timeout)?).map_err(to_exception)?;
        }
        if let Some(directory) = tls {
            session = session.tls(directory).map_err(to_exception)?;
        }
        Ok(Self { inner: watch::Sender::new(Some(Arc::new(session))) })
    }

    /// Every device. Raises `IncompleteError` if a task is missing or discovery failed.
    fn list_devices(&self, py: Python<'_>) -> PyResult<Vec<Device>> {
        Ok(wrap_devices(&*block_on(py, self.get_open_session()?.list_devices())?))
    }

    /// Every task, each with its devices or the reason that it is missing.
    fn listing(&self, py: Python<'_>) -> PyResult<Listing> {
        block_on(py, self.get_open_session()?.listing()).map(Listing::new)
    }

    /// Chooses a device for a partial name, in the current device scope.
    #[pyo3(signature = (spec=None, *, soft=None, types=None, from_task=None, policy=None, op="", inputs=None))]
    fn place(
        &self,
        py: Python<'_>,
        spec: Option<NameArgument>,
        soft: Option<bool>,
        types: Option<Strings>,
        from_task: Option<&str>,
        policy: Option<&str>,
        op: &str,
        inputs: Option<Vec<(NameArgument, String)>>,
    ) -> PyResult<Placement> {
        let defaults =
            get_current_context(py)?.request(&spec.unwrap_or_default().0).map_err(to_exception)?;
        let request = devd::Request {
            soft: soft.unwrap_or(defaults.soft),
            types: parse_each(types, check_device_type)?,
            from: from_task.map(str::parse).transpose().map_err(to_exception)?,
            policy: policy.map_or(Ok(defaults.policy), str::parse).map_err(to_exception)?,
            op: op.into(),
            inputs: inputs
                .into_iter()
                .flatten()
                .map(|(device, dtype)| Ok(Input { device: device.into_spec()?, dtype }))
                .collect::<PyResult<_>>()?,
            ..defaults
        };
        let placement = block_on(py, self.get_open_session()?.place_request(&request))?;
        for (device, _) in
            placement.inputs.iter().filter(|(_, decision)| *decision == Decision::CopyAndWarn)
        {
            let message = CString::new(format!(
                "an input on {device} would be copied to {}",
                placement.device
            ))?;
            PyErr::warn(py, &py.get_type::<PyUserWarning>(), &message, 1)?;
        }
        Placement::from_placement(py, &placement)
    }

    /// Checks that the cluster is complete, healthy and uniform. Waits up to `wait` seconds for missing tasks.
    #[pyo3(signature = (*, expect=None, expect_tasks=None, require=None, baseline=None, ignore=None, filters=None, wait=0.0))]
    fn check(
        &self,
        py: Python<'_>,
        expect: DeviceCounts,
        expect_tasks: Option<i64>,
        require: Option<Strings>,
        baseline: Option<ListingArgument>,
        ignore: Option<Strings>,
        filters: Option<Strings>,
        wait: f64,
    ) -> PyResult<Report> {
        let check = Check {
            expect: to_device_counts(expect)?,
            expect_tasks: expect_tasks
                .map(|count| to_unsigned("expect_tasks", count))
                .transpose()?,
            require: parse_each(require, str::parse)?,
            baseline: baseline.map(ListingArgument::into_listing).transpose()?,
            ignore: parse_each(ignore, str::parse)?,
            filters: Filters::parse(&filters.unwrap_or_default().0).map_err(to_exception)?,
        };
        block_on(
            py,
            self.get_open_session()?.check_after(check, to_duration("wait", wait)?, |_| {}),
        )
        .and_then(|report| Report::from_report(&report))
    }

    /// Yields a snapshot, then each change. It continues across a restart of the master.
    fn watch(&self, py: Python<'_>) -> PyResult<Watch> {
        let events = block_on(py, self.get_open_session()?.watch())?;
        let session = self.inner.clone();
        let closed = async move { session.subscribe().wait_for(Option::is_none).await.is_ok() };
        Ok(Watch(events.take_until(closed).boxed().into()))
    }

    /// Closes the session's connections, and ends its watches.
    fn close(&self) {
        self.inner.send_replace(None);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }
}

/// An iterator of events.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Watch(Mutex<BoxStream<'static, Result<devd::Event, Error>>>);

#[pymethods]
impl Watch {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Event>> {
        let event = block_on(py, async { self.0.lock().await.next().await.transpose() })?;
        event.map(|event| Event::from_event(py, event)).transpose()
    }
}

/// This machine's devices. Raises `IncompleteError` if discovery failed.
#[pyfunction]
#[pyo3(signature = (device_count=None, *, simulate=None, plugins=None, r#where=None))]
pub(crate) fn list_local_devices(
    py: Python<'_>,
    device_count: DeviceCounts,
    simulate: DeviceCounts,
    plugins: Option<Vec<PathBuf>>,
    r#where: Option<&str>,
) -> PyResult<Vec<Device>> {
    Session::new(None, None, None, None, r#where, None, None, device_count, simulate, plugins)?
        .list_devices(py)
}
