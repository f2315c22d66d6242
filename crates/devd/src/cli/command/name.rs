//! `devd name`.

use std::collections::BTreeSet;

use devd_core::name::NameWarning;
use serde_json::json;

use crate::DeviceSpec;
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, Format, OutputArgs};

#[derive(clap::Args)]
pub(crate) struct Name {
    /// Device names, complete or partial; later fields replace earlier ones
    #[arg(value_name = "SPEC", required = true)]
    specs: Vec<String>,
    /// Fill unset fields from /job:localhost/replica:0/task:0/device:CPU:0
    #[arg(long)]
    canonical: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl Name {
    pub(super) fn run(self) -> CommandResult {
        let mut merged = DeviceSpec::default();
        let mut warnings = BTreeSet::new();
        for spec in &self.specs {
            let (spec, spec_warnings) = DeviceSpec::parse_with_warnings(spec)?;
            merged = merged.merged(&spec);
            warnings.extend(spec_warnings);
        }
        if self.canonical {
            merged = merged.canonical()?;
        }
        warnings.retain(|warning| *warning != NameWarning::Nonportable || !merged.is_portable());
        if self.output.output == Format::Json {
            output::print_json(
                &json!({"string": merged.to_string(), "fields": merged, "warnings": warnings}),
            )?;
            return Ok(true);
        }
        for warning in warnings {
            tracing::warn!(
                "{warning}: {}",
                match warning {
                    NameWarning::Nonportable =>
                        "TensorFlow needs a job and a type to be a letter, then letters, digits or '_'",
                    NameWarning::Repeated => "a field is given twice, and the last value is used",
                }
            );
        }
        output::print_stdout(|out| writeln!(out, "{merged}"))?;
        Ok(true)
    }
}
