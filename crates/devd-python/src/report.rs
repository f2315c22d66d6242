//! `Report` and `Finding`.
//!
//! Both wrap their JSON form, so a field added to the Rust types reaches `to_dict()` and pickles
//! without a change here.

use devd_core::text::format_count;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::cached_list::CachedList;
use crate::json::{Reduction, load_json, reduce_to, serialize_json};

/// One finding or warning of a check.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Finding {
    /// A dict of the JSON fields.
    fields: Py<PyAny>,
}

impl Finding {
    fn get_field<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.fields.bind(py).call_method1("get", (name,))
    }
}

#[pymethods]
impl Finding {
    #[getter]
    fn kind<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get_field(py, "kind")
    }

    #[getter]
    fn tasks<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get_field(py, "tasks")
    }

    #[getter]
    fn hosts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get_field(py, "hosts")
    }

    #[getter]
    fn detail<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get_field(py, "detail")
    }

    #[getter]
    fn remedy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.get_field(py, "remedy")
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py, (Py<PyAny>,)>> {
        reduce_to::<Self, _>(py, (self.fields.clone_ref(py),))
    }

    #[staticmethod]
    fn _unpickle(fields: Py<PyAny>) -> Self {
        Self { fields }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<Finding {}: {}>", self.kind(py)?, self.detail(py)?))
    }
}

/// The state of a [`Report`], pickled as a dict.
#[derive(FromPyObject, IntoPyObjectRef)]
#[pyo3(from_item_all)]
struct ReportState {
    json: String,
    ok: bool,
    excluded_hosts: String,
    summary: String,
}

/// The result of a check. It is true if there are no findings.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Report {
    state: ReportState,
    findings: CachedList,
    warnings: CachedList,
}

impl Report {
    pub(crate) fn from_report(report: &devd::Report) -> PyResult<Self> {
        let finding_count = format_count(report.findings.len(), "finding");
        Ok(Self::_unpickle(ReportState {
            json: serialize_json(report)?,
            ok: report.ok,
            excluded_hosts: report.format_excluded_hosts(),
            summary: format!("{finding_count} in {}", report.format_totals()),
        }))
    }

    /// Wraps each element of the JSON array `key`.
    fn wrap_findings(&self, py: Python<'_>, key: &str) -> PyResult<Vec<Finding>> {
        let elements = self.to_dict(py)?.bind(py).get_item(key)?.try_iter()?;
        elements.map(|fields| Ok(Finding { fields: fields?.unbind() })).collect()
    }
}

#[pymethods]
impl Report {
    #[getter]
    fn ok(&self) -> bool {
        self.state.ok
    }

    #[getter]
    fn findings(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        self.findings.get_or_build(py, || self.wrap_findings(py, "findings"))
    }

    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Py<PyList>> {
        self.warnings.get_or_build(py, || self.wrap_findings(py, "warnings"))
    }

    /// The hosts at fault, folded for `sbatch --exclude`.
    #[getter]
    fn exclude(&self) -> &str {
        &self.state.excluded_hosts
    }

    /// The output of `devd check -o json`.
    fn to_dict(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        load_json(py, &self.state.json)
    }

    fn __bool__(&self) -> bool {
        self.state.ok
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduction<'py, (Py<PyAny>,)>> {
        reduce_to::<Self, _>(py, ((&self.state).into_pyobject(py)?.into_any().unbind(),))
    }

    #[staticmethod]
    fn _unpickle(state: ReportState) -> Self {
        let [findings, warnings] = Default::default();
        Self { state, findings, warnings }
    }

    fn __repr__(&self) -> String {
        format!("<Report: {}>", self.state.summary)
    }
}
