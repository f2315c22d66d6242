//! Logging to stderr.

use std::io::stderr;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub(super) struct LogArgs {
    /// error, warn, info, or debug for a line for each request and each fan-out
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", display_order = 100)]
    log_level: LevelFilter,
    /// The format of log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 100)]
    log_format: LogFormat,
}

/// Installs the global subscriber. Text lines have timestamps only if `is_server`.
pub(super) fn init_logging(args: &LogArgs, is_server: bool) {
    let use_color = anstream::AutoStream::choice(&stderr()) != anstream::ColorChoice::Never;
    let layer = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let layer = match args.log_format {
        LogFormat::Json => layer.json().boxed(),
        LogFormat::Text if is_server => layer.with_ansi(use_color).boxed(),
        LogFormat::Text => layer.with_ansi(use_color).without_time().boxed(),
    };
    // Only devd's own crates: dependencies would log frames and headers.
    let filter = Targets::new().with_target("devd", args.log_level);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(filter),
    );
}
