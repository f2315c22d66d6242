//! List attributes that are built once, so that `object.attribute[index]` takes constant time.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

/// A Python list that is built on first access and shared by later ones.
pub(crate) struct CachedList(PyOnceLock<Py<PyList>>);

impl Default for CachedList {
    fn default() -> Self {
        Self(PyOnceLock::new())
    }
}

impl CachedList {
    pub(crate) fn get_or_build<'py, T: IntoPyObject<'py>>(
        &self,
        py: Python<'py>,
        build_items: impl FnOnce() -> PyResult<Vec<T>>,
    ) -> PyResult<Py<PyList>> {
        let build_list = || PyList::new(py, build_items()?).map(Bound::unbind);
        Ok(self.0.get_or_try_init(py, build_list)?.clone_ref(py))
    }
}
