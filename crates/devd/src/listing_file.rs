//! Loads a saved listing from disk.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use devd_core::limits::MAX_LISTING_FILE_BYTES;
use devd_core::text::format_size;
use devd_core::{InputError, Listing, bail_input};

/// Reads the output of `devd list -o json` from a file or a pipe.
pub fn read_listing(path: impl AsRef<Path>) -> Result<Arc<Listing>, InputError> {
    let path = path.as_ref();
    let convert_error =
        |error| InputError::new("unreadable", format!("cannot read {path:?}: {error}"));
    let file = File::open(path).map_err(convert_error)?;
    // A pipe reports a size of 0, so the limit also applies while reading.
    if file.metadata().map_err(convert_error)?.len() <= MAX_LISTING_FILE_BYTES {
        let mut reader = file.take(MAX_LISTING_FILE_BYTES + 1);
        let result = Listing::from_json_reader(&mut reader);
        if reader.limit() > 0 {
            return result
                .map(Arc::new)
                .map_err(|error| error.with_context(format_args!("{path:?}")));
        }
    }
    bail_input!(
        "too_large",
        "{path:?} is over the limit of {}",
        format_size(MAX_LISTING_FILE_BYTES)
    )
}
