//! `devd topo`.

use crate::cli::args::QueryArgs;
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, OutputArgs};

#[derive(clap::Args)]
pub(crate) struct Topo {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    query: QueryArgs,
}

impl Topo {
    pub(super) async fn run(self) -> CommandResult {
        let format = self.output.output;
        let result = self.query.build_session(None)?.once().listing().await;
        let listing = result.map_err(|error| output::report_request_error(error, format))?;
        output::print_topology(&listing, format)?;
        output::print_diagnostics(&listing);
        Ok(listing.is_complete())
    }
}
