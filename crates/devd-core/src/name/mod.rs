//! Device names: `/job:worker/replica:0/task:1/device:GPU:0`, complete or partial.

mod filter;
mod parse;
mod spec;
mod task;
mod validate;

pub use filter::Filters;
pub use parse::NameWarning;
pub use spec::DeviceSpec;
pub use task::{TaskId, fold_tasks};
pub use validate::{check_device_type, check_job, check_portable, is_portable};
