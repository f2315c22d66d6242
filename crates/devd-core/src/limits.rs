//! Limits on input, shared by every interface. `docs/limits.md` lists them for users.

/// Maximum number of tasks in a cluster, and of hosts in a host list.
pub const MAX_TASKS: usize = 65_536;
/// Maximum number of devices in a task.
pub const MAX_DEVICES: usize = 1_024;
/// Maximum number of filters in a request.
pub const MAX_FILTERS: usize = 256;
/// Maximum length of a job name, a device type or a host name.
pub const MAX_NAME_BYTES: usize = 255;
/// Length to which text from a peer, a plug-in or a saved listing is truncated.
pub const MAX_TEXT_CHARS: usize = 1_024;
/// Maximum size of a cluster file.
pub const MAX_CLUSTER_FILE_BYTES: u64 = 16 << 20;
/// Maximum size of a saved listing. [`MAX_TASKS`] tasks of eight linked GPUs take about 1 GB.
pub const MAX_LISTING_FILE_BYTES: u64 = 4 << 30;
/// Maximum size of one task's JSON in a saved listing.
pub const MAX_LISTING_TASK_BYTES: usize = 16 << 20;
/// Maximum estimated memory of a saved listing once parsed.
pub const MAX_LISTING_MEMORY_BYTES: usize = 768 << 20;
/// Maximum size of a plug-in's output.
pub const MAX_PLUGIN_BYTES: u64 = 512 << 10;
/// Maximum size of one task's reply.
pub const MAX_REPLY_BYTES: usize = 1 << 20;
/// Maximum length of a selector.
pub const MAX_SELECTOR_BYTES: usize = 1_024;
/// Maximum timeout for one task. A fan-out can outlive its clients by this long.
pub const MAX_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(5);
/// Maximum number of `expect` entries, and of `require` entries, in one check.
pub const MAX_REQUIREMENTS: usize = 16;
