//! Blocking on Rust futures from Python.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use devd::Error;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::error::to_exception;

/// How often a blocked call checks for signals, such as Ctrl-C.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct ProcessRuntime {
    process_id: u32,
    runtime: &'static Runtime,
}

/// Returns this process's runtime. A forked child inherits no threads, so it creates its own.
fn get_runtime() -> PyResult<&'static Runtime> {
    static CURRENT: Mutex<Option<ProcessRuntime>> = Mutex::new(None);
    let process_id = std::process::id();
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(current) = current.filter(|current| current.process_id == process_id) {
        return Ok(current.runtime);
    }
    let runtime =
        Builder::new_multi_thread().worker_threads(1).thread_name("devd").enable_all().build()?;
    Ok(current.insert(ProcessRuntime { process_id, runtime: Box::leak(runtime.into()) }).runtime)
}

/// Runs `future` to completion with the GIL released. An exception from a signal handler cancels it.
pub(crate) fn block_on<T: Send>(
    py: Python<'_>,
    future: impl Future<Output = Result<T, Error>> + Send,
) -> PyResult<T> {
    let runtime = get_runtime()?;
    let mut future = Box::pin(future);
    loop {
        let poll = async { tokio::time::timeout(SIGNAL_CHECK_INTERVAL, &mut future).await };
        match py.detach(|| runtime.block_on(poll)) {
            Ok(result) => return result.map_err(to_exception),
            Err(_) => py.check_signals()?,
        }
    }
}
