//! The `--output` flag.

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(in crate::cli) enum Format {
    Table,
    Wide,
    Name,
    Json,
}

#[derive(clap::Args)]
pub(in crate::cli) struct OutputArgs {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub(in crate::cli) output: Format,
}
