//! Output formatting. Data goes to stdout, and diagnostics to stderr.

mod event;
mod format;
mod hint;
mod listing;
mod listing_table;
mod report;
mod stream;
mod style;
mod summary;
mod topology;

pub(super) use event::print_event;
pub(super) use format::{Format, OutputArgs};
pub(super) use hint::format_list_command;
pub(super) use listing::{print_diagnostics, print_listing, report_request_error};
pub(super) use report::print_report;
pub(super) use stream::{
    is_stdout_closed, print_json, print_json_line, print_stderr, print_stdout, print_table,
};
pub(super) use topology::print_topology;
