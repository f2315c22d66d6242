//! JSON as the format of `to_dict()` and of pickles.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The result of `__reduce__`: a function that rebuilds the object, and its arguments.
pub(crate) type Reduction<'py, Arguments = (String,)> = (Bound<'py, PyAny>, Arguments);

pub(crate) fn serialize_json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(to_value_error)
}

/// Parses `json` into Python dicts, lists and scalars.
pub(crate) fn load_json(py: Python<'_>, json: &str) -> PyResult<Py<PyAny>> {
    Ok(py.import("json")?.call_method1("loads", (json,))?.unbind())
}

/// Converts `value` to Python dicts, lists and scalars, through its JSON form.
pub(crate) fn to_python_data(py: Python<'_>, value: &impl serde::Serialize) -> PyResult<Py<PyAny>> {
    load_json(py, &serialize_json(value)?)
}

/// Pickles an object of the class `T`, whose static `_unpickle` method receives `arguments`.
pub(crate) fn reduce_to<T: pyo3::PyTypeInfo, Arguments>(
    py: Python<'_>,
    arguments: Arguments,
) -> PyResult<Reduction<'_, Arguments>> {
    Ok((py.get_type::<T>().getattr("_unpickle")?, arguments))
}

/// Serializes `task` as a saved listing that contains no other task.
pub(crate) fn serialize_task(task: devd::Task) -> PyResult<String> {
    serialize_json(&devd::Listing::new(vec![task]).map_err(to_value_error)?)
}

pub(crate) fn deserialize_listing(json: &str) -> PyResult<devd::Listing> {
    devd::Listing::from_json(json).map_err(to_value_error)
}

/// The inverse of [`serialize_task`].
pub(crate) fn deserialize_task(json: &str) -> PyResult<devd::Task> {
    let task = deserialize_listing(json)?.tasks.first().cloned();
    task.ok_or_else(|| to_value_error("the pickle contains no task"))
}

pub(crate) fn to_value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}
