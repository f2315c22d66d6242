//! Prints a listing in the requested format.

use std::sync::Arc;

use devd_core::Listing;
use devd_core::listing::FailedListing;
use devd_core::text::format_count;

use super::format::Format;
use super::listing_table::{write_grouped_table, write_wide_table};
use super::stream::{print_json, print_stderr, print_stdout, print_table};
use crate::Error;
use crate::cli::exit_code::CommandError;

pub(in crate::cli) fn print_listing(
    listing: &Arc<Listing>,
    format: Format,
) -> Result<(), CommandError> {
    match format {
        Format::Json => print_json(listing),
        Format::Table => print_table(|out| write_grouped_table(out, listing)),
        Format::Wide => print_table(|out| write_wide_table(out, listing)),
        Format::Name => {
            print_stdout(|out| listing.devices().try_for_each(|device| writeln!(out, "{device}")))?;
            let simulated_count = listing.devices().filter(|device| device.simulated).count();
            if simulated_count > 0 {
                print_stderr(format_args!(
                    "devd: {} simulated",
                    format_count(simulated_count, "device")
                ));
            }
            print_diagnostics(listing);
            Ok(())
        }
    }
}

/// Writes the listing's failures to stderr, for formats that cannot show them.
pub(in crate::cli) fn print_diagnostics(listing: &Arc<Listing>) {
    if let Some(error) = listing.describe_cluster_error() {
        print_stderr(format_args!("devd: {error}"));
    }
    if !listing.is_complete() {
        print_stderr(format_args!("devd: {}", Error::Incomplete(listing.clone())));
    }
}

/// Converts a failed listing request to the command's error. In JSON format it first prints a
/// document with the error, so that a script always has JSON to parse, except after invalid input.
pub(in crate::cli) fn report_request_error(error: Error, format: Format) -> CommandError {
    if format == Format::Json && !matches!(error, Error::Input(_)) {
        // The request's error takes precedence over a failed write.
        let _ = print_json(&FailedListing(&error));
    }
    error.into()
}
