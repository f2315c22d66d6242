//! `devd check`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use devd_core::{Filters, InputError, Text};
use devd_join::JoinOutcome;
use indicatif::ProgressBar;

use super::join::RankArgs;
use crate::cli::args::QueryArgs;
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, OutputArgs};
use crate::cli::values;
use crate::{Error, Kind, Report, read_listing};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// Wait this long for missing tasks [default with --join: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    wait: Option<Duration>,
    /// Each task must have exactly this many usable devices, as in GPU=8
    #[arg(long, value_name = "TYPE=N", value_delimiter = ',', value_parser = values::parse_device_count)]
    expect: Vec<(Text, u32)>,
    /// The cluster must have exactly this many tasks
    #[arg(long, value_name = "N")]
    expect_tasks: Option<usize>,
    /// Each task must have a usable device for which this CEL expression holds (repeatable)
    #[arg(long, value_name = "EXPR")]
    require: Vec<String>,
    /// Compare with a saved `devd list -o json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Disable a rule, such as outlier (repeatable)
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    ignore: Vec<Kind>,
    #[command(flatten)]
    output: OutputArgs,
    /// Run as one rank of a check among a job's own processes, without a daemon
    #[arg(long, conflicts_with_all = ["target", "inventory"])]
    join: bool,
    #[command(flatten, next_help_heading = "With --join")]
    rank: RankArgs,
    #[command(flatten)]
    query: QueryArgs,
}

impl Check {
    fn build_check(&self) -> Result<crate::Check, InputError> {
        let check = crate::Check {
            expect: self.expect.clone(),
            expect_tasks: self.expect_tasks,
            require: self.require.iter().map(|source| source.parse()).collect::<Result<_, _>>()?,
            baseline: self.baseline.as_ref().map(read_listing).transpose()?,
            ignore: self.ignore.clone(),
            filters: Filters::parse(&self.query.filter)?,
        };
        check.validate()?;
        Ok(check)
    }

    async fn run_check(&self, on_progress: impl FnMut(&str) + Send) -> Result<JoinOutcome, Error> {
        let (check, query) = (self.build_check()?, &self.query);
        if self.join {
            return Box::pin(self.rank.run_rank(check, self.wait, query, on_progress)).await;
        }
        self.rank.reject_flags()?;
        let session = query.build_session(None)?.once();
        let report = session.check_after(check, self.wait.unwrap_or_default(), on_progress).await?;
        Ok(JoinOutcome::Report(report))
    }

    pub(super) async fn run(self) -> CommandResult {
        // The spinner is hidden unless stderr is a terminal.
        let spinner = ProgressBar::new_spinner();
        let on_progress = |pending_tasks: &str| {
            spinner.set_message(pending_tasks.to_owned());
            if !spinner.is_hidden() {
                spinner.enable_steady_tick(Duration::from_millis(100));
            }
        };
        let outcome = self.run_check(on_progress).await;
        spinner.finish_and_clear();
        let mut outcome = match outcome {
            Err(error @ Error::Unavailable(_)) => {
                JoinOutcome::Report(Report::from_error(Kind::Missing, &error))
            }
            other => other?,
        };
        match &mut outcome {
            JoinOutcome::Report(report) => {
                report.checked_at.get_or_insert_with(SystemTime::now);
                output::print_report(report, self.output.output)?;
            }
            JoinOutcome::Verdict(verdict) if verdict.ok => {}
            JoinOutcome::Verdict(verdict) => {
                output::print_stderr(format_args!("devd: the check failed: {}", verdict.summary));
            }
        }
        Ok(outcome.is_ok())
    }
}
