//! Table tests of `identify_rank`.

mod fixtures;
mod nesting;
mod specs;
mod variables;
