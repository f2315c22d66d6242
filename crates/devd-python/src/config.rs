//! The process-wide settings, exposed as `devd.config`.

use std::sync::LazyLock;
use std::time::Duration;

use devd::Context;
use pyo3::prelude::*;

use crate::arguments::to_unsigned;
use crate::error::to_exception;

/// The settings of this process, with an empty device scope.
pub(crate) static ROOT_CONTEXT: LazyLock<Context> = LazyLock::new(Context::default);

/// The settings of this process. The last three are fixed by the first listing or placement.
#[pyclass(module = "devd", frozen)]
pub(crate) struct Config;

#[pymethods]
impl Config {
    #[new]
    fn new() -> Self {
        Self
    }

    fn get_device_policy(&self) -> &'static str {
        ROOT_CONTEXT.device_policy().as_str()
    }

    /// `silent`, `warn`, `silent_for_int32` or `explicit`. `None` restores `silent`.
    fn set_device_policy(&self, policy: Option<&str>) -> PyResult<()> {
        policy
            .map(str::parse)
            .transpose()
            .map(|policy| ROOT_CONTEXT.set_device_policy(policy))
            .map_err(to_exception)
    }

    fn get_soft_device_placement(&self) -> bool {
        ROOT_CONTEXT.soft_placement()
    }

    /// Whether a request that nothing matches may be placed on another device of its task.
    fn set_soft_device_placement(&self, enabled: bool) {
        ROOT_CONTEXT.set_soft_placement(enabled);
    }

    fn get_log_device_placement(&self) -> bool {
        ROOT_CONTEXT.log_device_placement()
    }

    /// Whether each placement is written to stderr.
    fn set_log_device_placement(&self, enabled: bool) {
        ROOT_CONTEXT.set_log_device_placement(enabled);
    }

    fn get_logical_cpu_count(&self) -> u32 {
        ROOT_CONTEXT.logical_cpu_count()
    }

    /// The number of CPU devices that this machine lists.
    fn set_logical_cpu_count(&self, number: i64) -> PyResult<()> {
        ROOT_CONTEXT
            .set_logical_cpu_count(to_unsigned("logical_cpu_count", number)?)
            .map_err(to_exception)
    }

    fn get_visible_cpus(&self) -> u32 {
        ROOT_CONTEXT.visible_cpus()
    }

    /// 0 hides this machine's CPU; 1 lists it.
    fn set_visible_cpus(&self, number: i64) -> PyResult<()> {
        ROOT_CONTEXT.set_visible_cpus(to_unsigned("visible_cpus", number)?).map_err(to_exception)
    }

    fn get_operation_timeout_ms(&self) -> u128 {
        ROOT_CONTEXT.operation_timeout().as_millis()
    }

    /// The per-task timeout of sessions that set none.
    fn set_operation_timeout_ms(&self, milliseconds: i64) -> PyResult<()> {
        let milliseconds = to_unsigned("operation_timeout_ms", milliseconds)?;
        ROOT_CONTEXT
            .set_operation_timeout(Duration::from_millis(milliseconds))
            .map_err(to_exception)
    }
}
