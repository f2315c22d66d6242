//! Slurm-style host lists: `gpu[01-16,20],login`.

mod expand;
mod fold;
mod syntax;

pub use expand::expand_hosts;
pub(crate) use expand::{HostPattern, check_host_count, split_items};
pub use fold::{fold_for_slurm, fold_hosts, fold_numbers};
pub(crate) use syntax::{is_digits, is_host_char, parse_digits};
