//! Cluster spec sources, and reloading them.

mod locate;
mod source;
mod watcher;

pub use locate::Identity;
pub use source::{Source, SourceOptions};
pub use watcher::{ClusterSnapshot, ClusterWatcher};
