//! `devd health`.

use std::time::Duration;

use devd_core::address::DEFAULT_PORT;

use crate::Address;
use crate::cli::args::TlsArgs;
use crate::cli::exit_code::CommandResult;
use crate::cli::{output, values};

#[derive(clap::Args)]
pub(crate) struct Health {
    /// The server's address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    target: String,
    /// The port, if --target has none
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The timeout for its reply
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = values::parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsArgs,
}

impl Health {
    pub(super) async fn run(self) -> CommandResult {
        let target = Address::parse_with_default_port(&self.target, Some(self.port))?;
        devd_client::check_health(&self.tls.build_dialer()?, &target, self.timeout).await?;
        output::print_stdout(|out| writeln!(out, "serving"))?;
        Ok(true)
    }
}
