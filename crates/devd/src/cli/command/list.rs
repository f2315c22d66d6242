//! `devd list`.

use crate::cli::args::{QueryArgs, SelectorArgs};
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, OutputArgs};

#[derive(clap::Args)]
pub(crate) struct List {
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    query: QueryArgs,
}

impl List {
    pub(super) async fn run(self) -> CommandResult {
        let session = self.query.build_session(self.selector.expression.as_deref())?.once();
        let listing = session
            .listing()
            .await
            .map_err(|error| output::report_request_error(error, self.output.output))?;
        output::print_listing(&listing, self.output.output)?;
        Ok(listing.is_complete())
    }
}
