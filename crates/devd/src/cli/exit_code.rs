//! The result of a command, and its mapping to an exit code.

use std::io;

use crate::Error;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const INVALID_INPUT: u8 = 2;

/// `Ok(true)` for a complete result or a passed check, and `Ok(false)` for a partial result or a
/// failed check that the command has already printed.
pub(super) type CommandResult = Result<bool, CommandError>;

/// Why a command has no result.
#[derive(Debug)]
pub(super) enum CommandError {
    /// The command line is invalid, or it requests the help or the version.
    Usage(clap::Error),
    Failed(Error),
    /// Writing the output, or setting up the runtime or the signal handlers, failed.
    Output(io::Error),
}

impl<E: Into<Error>> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) fn get_exit_code(outcome: &CommandResult) -> u8 {
    match outcome {
        Ok(true) => SUCCESS,
        Err(CommandError::Usage(error)) if !error.use_stderr() => SUCCESS,
        Err(CommandError::Usage(_) | CommandError::Failed(Error::Input(_))) => INVALID_INPUT,
        Ok(false) | Err(CommandError::Failed(_) | CommandError::Output(_)) => FAILURE,
    }
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;
    use crate::{BusyError, InputError};

    #[test]
    fn only_a_complete_result_or_help_exits_0() {
        for (outcome, expected) in [
            (Ok(true), 0),
            (Err(CommandError::Usage(clap::Error::new(ErrorKind::DisplayHelp))), 0),
            (Ok(false), 1),
            (Err(BusyError::Deadline.into()), 1),
            (Err(CommandError::Output(io::ErrorKind::StorageFull.into())), 1),
            (Err(InputError::new("usage", "invalid").into()), 2),
            (Err(CommandError::Usage(clap::Error::new(ErrorKind::UnknownArgument))), 2),
        ] {
            assert_eq!(get_exit_code(&outcome), expected, "{outcome:?}");
        }
    }
}
