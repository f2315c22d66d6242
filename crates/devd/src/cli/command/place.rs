//! `devd place`.

use devd_core::Text;
use devd_core::name::check_device_type;

use crate::cli::args::{QueryArgs, SelectorArgs};
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, Format, OutputArgs};
use crate::cli::values;
use crate::{Decision, Input, Policy, Request, TaskId};

#[derive(clap::Args)]
pub(crate) struct Place {
    /// A partial device name; by default, any device
    #[arg(default_value = "", hide_default_value = true)]
    spec: String,
    /// If no device matches, drop the type and index and retry
    #[arg(long)]
    soft: bool,
    /// The types that the operation supports, as in GPU,CPU
    #[arg(long, value_delimiter = ',', value_parser = check_device_type)]
    types: Vec<Text>,
    /// The task whose devices win ties; by default, the master
    #[arg(long, value_name = "TASK")]
    from: Option<TaskId>,
    /// The policy for inputs on other devices: silent, warn, silent_for_int32 or explicit
    #[arg(long, default_value = "silent")]
    policy: Policy,
    /// The operation's name; Identity and IdentityN may always copy
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    op: String,
    /// One of the operation's inputs, as in CPU:0=float32 (repeatable)
    #[arg(long, value_name = "DEVICE=DTYPE", value_parser = values::parse_input)]
    input: Vec<Input>,
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    query: QueryArgs,
}

impl Place {
    pub(super) async fn run(self) -> CommandResult {
        let Self { soft, types, from, policy, op, input: inputs, .. } = self;
        let request = Request { spec: self.spec.parse()?, soft, types, from, policy, op, inputs };
        let placement = self
            .query
            .build_session(self.selector.expression.as_deref())?
            .once()
            .place_request(&request)
            .await?;
        for (device, _) in
            placement.inputs.iter().filter(|(_, decision)| *decision == Decision::CopyAndWarn)
        {
            tracing::warn!("an input on {device} would be copied to {}", placement.device);
        }
        match self.output.output {
            Format::Json => output::print_json(&placement)?,
            Format::Name => output::print_stdout(|out| writeln!(out, "{}", placement.device))?,
            Format::Table | Format::Wide => output::print_table(|out| {
                writeln!(out, "{}", placement.device)?;
                placement.inputs.iter().try_for_each(|(device, decision)| {
                    writeln!(out, "  input {device}\t{decision}")
                })
            })?,
        }
        if self.output.output != Format::Json {
            let conditional_notes = [
                (
                    placement.relaxed,
                    "no device matches exactly, so soft placement selected this one",
                ),
                (placement.simulated, "this device is simulated"),
            ];
            conditional_notes
                .into_iter()
                .filter(|(applies, _)| *applies)
                .for_each(|(_, note)| output::print_stderr(note));
        }
        Ok(true)
    }
}
