//! `devd completions` and `devd man`.

use std::path::Path;

use crate::cli::exit_code::{CommandError, CommandResult};
use crate::cli::output;

pub(super) fn print_completions(
    mut definition: clap::Command,
    shell: clap_complete::Shell,
) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "devd", &mut script);
    output::print_stdout(|out| out.write_all(&script))?;
    Ok(true)
}

pub(super) fn write_man_pages(definition: clap::Command, directory: &Path) -> CommandResult {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(definition, directory))
        .map_err(CommandError::Output)?;
    Ok(true)
}
