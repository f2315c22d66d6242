//! Device scopes. The current scope is stored in a `ContextVar`, so each thread and each asyncio
//! task has its own.

use devd::Context;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::config::ROOT_CONTEXT;
use crate::device_spec::NameArgument;
use crate::error::to_exception;

/// One entry of the scope stack.
#[pyclass(frozen)]
struct ScopeFrame {
    context: Context,
    parent: Option<Py<ScopeFrame>>,
}

fn get_context_var(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CONTEXT_VAR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let create_var = || {
        py.import("contextvars")?.call_method1("ContextVar", ("devd.device",)).map(Bound::unbind)
    };
    Ok(CONTEXT_VAR.get_or_try_init(py, create_var)?.bind(py))
}

fn get_current_frame(py: Python<'_>) -> PyResult<Option<Py<ScopeFrame>>> {
    Ok(get_context_var(py)?.call_method1("get", (py.None(),))?.extract()?)
}

/// The process's settings with the calling thread's or task's scope.
pub(crate) fn get_current_context(py: Python<'_>) -> PyResult<Context> {
    let frame = get_current_frame(py)?;
    Ok(frame.as_ref().map_or(&*ROOT_CONTEXT, |frame| &frame.get().context).clone())
}

/// A `with` block in which device names are merged onto `spec`. `None` discards the outer scopes.
#[pyclass(module = "devd", name = "device", frozen)]
pub(crate) struct DeviceScope {
    spec: Option<String>,
}

#[pymethods]
impl DeviceScope {
    #[new]
    fn new(spec: Option<NameArgument>) -> PyResult<Self> {
        let spec = spec.map(NameArgument::into_spec).transpose()?;
        Ok(Self { spec: spec.map(|spec| spec.to_string()) })
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let frame = ScopeFrame {
            context: get_current_context(py)?.device(self.spec.as_deref()).map_err(to_exception)?,
            parent: get_current_frame(py)?,
        };
        get_context_var(py)?.call_method1("set", (frame,)).map(drop)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        let frame = get_current_frame(py)?;
        let parent = frame.as_ref().and_then(|frame| frame.get().parent.as_ref());
        get_context_var(py)?.call_method1("set", (parent,)).map(drop)
    }
}

/// The merge of the enclosing scopes, outermost first, with no defaults filled in.
#[pyfunction]
pub(crate) fn current_device(py: Python<'_>) -> PyResult<String> {
    Ok(get_current_context(py)?.current().to_string())
}

/// The full name of `spec`, filled from `default` and then from this machine's first CPU.
#[pyfunction]
#[pyo3(signature = (spec, default=None))]
pub(crate) fn canonicalize(spec: NameArgument, default: Option<NameArgument>) -> PyResult<String> {
    let default = default.map(|NameArgument(name)| name);
    let context = ROOT_CONTEXT.device(default.as_deref()).map_err(to_exception)?;
    Ok(context.canonicalize(&spec.0).map_err(to_exception)?.to_string())
}
