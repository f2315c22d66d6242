//! Size-limited file reads, for certificates, cluster specs and saved listings.

use std::io::Read;
use std::path::Path;

use devd_core::text::format_size;
use devd_core::{InputError, bail_input};

/// Reads a file or a pipe of at most `max_bytes` bytes.
pub fn read_limited(path: &Path, max_bytes: u64) -> Result<Vec<u8>, InputError> {
    let to_input_error = |error: std::io::Error| {
        InputError::new("unreadable", format!("cannot read {path:?}: {error}")).with_source(error)
    };
    let file = std::fs::File::open(path).map_err(to_input_error)?;
    let file_size = file.metadata().map_err(to_input_error)?.len();
    let mut bytes = Vec::new();
    if file_size <= max_bytes {
        bytes.reserve_exact(file_size as usize + 1);
        file.take(max_bytes + 1).read_to_end(&mut bytes).map_err(to_input_error)?;
    }
    if file_size.max(bytes.len() as u64) > max_bytes {
        bail_input!("too_large", "{path:?} is over the limit of {}", format_size(max_bytes));
    }
    Ok(bytes)
}
