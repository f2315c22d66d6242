//! `Listing` and `Task`, which share the memory of the Rust listing.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::cached_list::CachedList;
use crate::device::Device;
use crate::json::{
    Reduction, deserialize_listing, deserialize_task, reduce_to, serialize_json, serialize_task,
    to_python_data,
};

/// The requested tasks, each with its devices or the reason that it is missing.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Listing {
    pub(crate) inner: Arc<devd::Listing>,
    tasks: CachedList,
    missing: CachedList,
    devices: CachedList,
}

impl Listing {
    pub(crate) fn new(inner: Arc<devd::Listing>) -> Self {
        let [tasks, missing, devices] = Default::default();
        Self { inner, tasks, missing, devices }
    }
}

/// Wraps every device of `listing`.
pub(crate) fn wrap_devices(listing: &devd::Listing) -> Vec<Device> {
    listing.tasks.iter().flat_map(|task| Device::wrap_all(Arc::new(task.clone()))).collect()
}

#[pymethods]
impl Listing {
    /// Whether every task is up and none had a discovery problem.
    #[getter]
    fn complete(&self) -> bool {
        self.inner.is_complete()
    }

    #[getter]
    fn tasks(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        let tasks = self.inner.tasks.iter();
        self.tasks.get_or_build(py, || Ok(tasks.cloned().map(Task::new).collect()))
    }

    /// The tasks that are not up.
    #[getter]
    fn missing(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        self.missing
            .get_or_build(py, || Ok(self.inner.missing_tasks().cloned().map(Task::new).collect()))
    }

    #[getter]
    fn devices(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        self.devices.get_or_build(py, || Ok(wrap_devices(&self.inner)))
    }

    /// The output of `devd list -o json`.
    fn to_dict(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        to_python_data(py, &self.inner)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py>> {
        reduce_to::<Self, _>(py, (serialize_json(&self.inner)?,))
    }

    #[staticmethod]
    fn _unpickle(json: &str) -> PyResult<Self> {
        Ok(Self::new(deserialize_listing(json)?.into()))
    }

    fn __repr__(&self) -> String {
        format!("<Listing: {}>", self.inner.describe_pending())
    }
}

/// One task of a listing.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Task {
    inner: Arc<devd::Task>,
    devices: CachedList,
    hidden: CachedList,
    problems: CachedList,
}

impl Task {
    pub(crate) fn new(task: impl Into<Arc<devd::Task>>) -> Self {
        let [devices, hidden, problems] = Default::default();
        Self { inner: task.into(), devices, hidden, problems }
    }
}

#[pymethods]
impl Task {
    #[getter]
    fn name(&self) -> String {
        self.inner.id.to_string()
    }

    #[getter]
    fn address(&self) -> Option<String> {
        self.inner.address.as_ref().map(ToString::to_string)
    }

    #[getter]
    fn host(&self) -> Option<&str> {
        self.inner.inventory.host.as_deref()
    }

    #[getter]
    fn state(&self) -> &'static str {
        self.inner.state.as_str()
    }

    #[getter]
    fn detail(&self) -> Option<&str> {
        self.inner.detail.as_deref()
    }

    #[getter]
    fn devices(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        self.devices.get_or_build(py, || Ok(Device::wrap_all(self.inner.clone()).collect()))
    }

    #[getter]
    fn hidden(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        let hidden = self.inner.inventory.hidden.iter();
        self.hidden.get_or_build(py, || hidden.map(|device| to_python_data(py, device)).collect())
    }

    #[getter]
    fn problems(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        let problems = self.inner.inventory.problems.iter();
        self.problems.get_or_build(py, || Ok(problems.map(|problem| problem.as_str()).collect()))
    }

    /// Every field of the task in `devd list -o json`.
    fn to_dict(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        to_python_data(py, &self.inner)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py>> {
        reduce_to::<Self, _>(py, (serialize_task((*self.inner).clone())?,))
    }

    #[staticmethod]
    fn _unpickle(json: &str) -> PyResult<Self> {
        deserialize_task(json).map(Self::new)
    }

    fn __repr__(&self) -> String {
        format!("<Task {}: {}>", self.inner.id, self.inner.state)
    }
}
