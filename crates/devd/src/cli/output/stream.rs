//! Buffered writes to stdout, and diagnostics on stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tabwriter::TabWriter;

use super::style::IS_COLOR_ENABLED;
use crate::cli::exit_code::CommandError;

const BUFFER_BYTES: usize = 64 << 10;

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether a write to stdout has failed with `EPIPE`. A command that runs until it is interrupted
/// must then stop.
pub(in crate::cli) fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Writes to stdout. A closed pipe is not an error, so that `devd check | head` still exits with
/// the result of the check.
pub(in crate::cli) fn print_stdout(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), CommandError> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => result.map_err(CommandError::Output),
    }
}

/// Writes to stdout, aligning tab-separated cells.
pub(in crate::cli) fn print_table(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), CommandError> {
    print_stdout(|out| {
        let mut table = TabWriter::new(out).minwidth(0).ansi(*IS_COLOR_ENABLED);
        write(&mut table).and_then(|()| table.flush())
    })
}

/// Writes `value` to stdout as indented JSON.
pub(in crate::cli) fn print_json(value: &impl Serialize) -> Result<(), CommandError> {
    print_stdout(|out| {
        // The serializer writes a few bytes at a time, so avoid a virtual call for each write.
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        serde_json::to_writer_pretty(&mut out, value)?;
        writeln!(out).and_then(|()| out.flush())
    })
}

/// Writes `value` to stdout as one line of JSON.
pub(in crate::cli) fn print_json_line(value: &impl Serialize) -> Result<(), CommandError> {
    print_stdout(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

/// Writes one line to stderr, ignoring errors.
pub(in crate::cli) fn print_stderr(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
