//! `Placement`.

use pyo3::prelude::*;
use pyo3::types::PyList;

/// The chosen device, and the copy decision for each input.
#[pyclass(module = "devd", frozen, get_all, str = "{device}")]
pub(crate) struct Placement {
    device: String,
    relaxed: bool,
    simulated: bool,
    inputs: Py<PyList>,
}

impl Placement {
    pub(crate) fn from_placement(py: Python<'_>, placement: &devd::Placement) -> PyResult<Self> {
        let inputs = placement.inputs.iter();
        let inputs = inputs.map(|(device, decision)| (device.to_string(), decision.as_str()));
        Ok(Self {
            device: placement.device.to_string(),
            relaxed: placement.relaxed,
            simulated: placement.simulated,
            inputs: PyList::new(py, inputs)?.unbind(),
        })
    }
}

#[pymethods]
impl Placement {
    fn __repr__(&self) -> String {
        format!("<Placement {}{}>", self.device, if self.relaxed { " (relaxed)" } else { "" })
    }
}
