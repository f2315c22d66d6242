//! A cluster's tasks, each with its devices or its failure, and their JSON format.

mod filter;
mod json_device;
mod json_stream;
mod json_task;
mod json_value;
mod memory;
mod model;
mod plugin;
mod read;
mod task;
#[cfg(test)]
mod tests;
mod write;

pub use model::Listing;
pub(crate) use model::describe_failures;
pub use plugin::parse_plugin_output;
pub use task::{NamedDevice, State, Task, group_tasks_by};
pub use write::FailedListing;
