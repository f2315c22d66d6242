//! `devd certs`.

use std::path::PathBuf;

use crate::cli::exit_code::CommandResult;
use crate::cli::output;

#[derive(clap::Args)]
pub(crate) struct Certs {
    /// The directory. If it contains only ca.crt and ca.key, that authority issues new tls.* files
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The validity period of tls.crt, in days
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(u32).range(1..=3_650))]
    days: u32,
}

impl Certs {
    pub(super) fn run(self) -> CommandResult {
        let file_names = crate::create_certificates(&self.directory, self.days)?;
        output::print_stdout(|out| {
            file_names
                .iter()
                .try_for_each(|name| writeln!(out, "{}", self.directory.join(name).display()))
        })?;
        output::print_stderr(
            "Copy ca.crt, tls.crt and tls.key to every node, and give their directory to --tls. Keep ca.key off the nodes.",
        );
        Ok(true)
    }
}
