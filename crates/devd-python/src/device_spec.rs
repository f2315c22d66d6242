//! `DeviceSpec`.

use pyo3::prelude::*;

use crate::arguments::build_type_error;
use crate::error::to_exception;

/// A device name in which any field may be unset.
#[pyclass(module = "devd", frozen, eq, hash, str = "{0}")]
#[derive(PartialEq, Hash)]
pub(crate) struct DeviceSpec(pub(crate) devd::DeviceSpec);

/// A device name, given as a string or a `DeviceSpec`.
#[derive(Default)]
pub(crate) struct NameArgument(pub(crate) String);

impl FromPyObject<'_, '_> for NameArgument {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(spec) = value.cast::<DeviceSpec>() {
            return Ok(Self(spec.get().0.to_string()));
        }
        value.extract().map(Self).map_err(|_| build_type_error("a str or a DeviceSpec", &value))
    }
}

impl NameArgument {
    pub(crate) fn into_spec(self) -> PyResult<devd::DeviceSpec> {
        self.0.parse().map_err(to_exception)
    }
}

type ConstructorArguments<'a> =
    (Option<&'a str>, Option<u32>, Option<u32>, Option<&'a str>, Option<u32>);

#[pymethods]
impl DeviceSpec {
    #[new]
    #[pyo3(signature = (job=None, replica=None, task=None, device_type=None, device_index=None))]
    fn new(
        job: Option<&str>,
        replica: Option<i64>,
        task: Option<i64>,
        device_type: Option<&str>,
        device_index: Option<i64>,
    ) -> PyResult<Self> {
        let build_spec = || {
            let spec = devd::DeviceSpec::default()
                .with_job(job)?
                .with_replica(replica)?
                .with_task(task)?;
            spec.with_device_type(device_type)?.with_device_index(device_index)
        };
        build_spec().map(Self).map_err(to_exception)
    }

    /// Parses a name such as `/job:ps/gpu:1`.
    #[staticmethod]
    fn from_string(spec: &str) -> PyResult<Self> {
        spec.parse().map(Self).map_err(to_exception)
    }

    /// The name as a string.
    #[pyo3(name = "to_string")]
    fn format_name(&self) -> String {
        self.0.to_string()
    }

    /// This name with every field that `other` sets replaced.
    fn make_merged_spec(&self, other: NameArgument) -> PyResult<Self> {
        Ok(Self(self.0.merged(&other.into_spec()?)))
    }

    /// Whether `name` has every field that this one sets, with the same value.
    fn matches(&self, name: NameArgument) -> PyResult<bool> {
        Ok(self.0.matches(&name.into_spec()?))
    }

    #[getter]
    fn job(&self) -> Option<&str> {
        self.0.job()
    }

    #[getter]
    fn replica(&self) -> Option<u32> {
        self.0.replica()
    }

    #[getter]
    fn task(&self) -> Option<u32> {
        self.0.task()
    }

    #[getter]
    fn device_type(&self) -> Option<&str> {
        self.0.device_type()
    }

    #[getter]
    fn device_index(&self) -> Option<u32> {
        self.0.device_index()
    }

    fn __getnewargs__(&self) -> ConstructorArguments<'_> {
        (self.job(), self.replica(), self.task(), self.device_type(), self.device_index())
    }

    fn __repr__(&self) -> String {
        format!("DeviceSpec.from_string('{}')", self.0)
    }
}
