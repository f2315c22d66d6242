//! Changes between listings: their detection, their events and their replay.

mod change;
mod differ;
mod replay;
mod task_key;

pub use change::{Change, Event, EventKind};
pub use differ::ListingDiffer;
pub use task_key::TaskKey;
