//! `devd watch`.

use std::collections::BTreeSet;

use devd_core::event::TaskKey;
use futures_util::StreamExt;

use crate::cli::args::{QueryArgs, SelectorArgs};
use crate::cli::exit_code::CommandResult;
use crate::cli::output::{self, Format, OutputArgs};
use crate::cli::signal::listen_for_shutdown;
use crate::{Change, EventKind};

#[derive(clap::Args)]
pub(crate) struct Watch {
    #[command(flatten)]
    selector: SelectorArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    query: QueryArgs,
}

impl Watch {
    pub(super) async fn run(self) -> CommandResult {
        let session = self.query.build_session(self.selector.expression.as_deref())?;
        let mut events = session.watch().await?;
        let mut shutdown_signal = listen_for_shutdown()?;
        // `None` until the snapshot arrives.
        let mut incomplete_tasks: Option<IncompleteTasks> = None;
        while !output::is_stdout_closed() {
            let event = tokio::select! {
                event = events.next() => event,
                () = &mut shutdown_signal => None,
            };
            let Some(event) = event.transpose()? else { break };
            incomplete_tasks.get_or_insert_default().apply_change(&event.change);
            match (&event.change, self.output.output) {
                (_, Format::Json) => output::print_json_line(&event)?,
                (Change::Snapshot(listing), format) => output::print_listing(listing, format)?,
                _ => output::print_event(&event)?,
            }
        }
        Ok(incomplete_tasks.is_some_and(|tasks| tasks.keys.is_empty()))
    }
}

/// The tasks that would make `devd list` exit 1.
#[derive(Default)]
struct IncompleteTasks {
    keys: BTreeSet<TaskKey>,
    is_dynamic: bool,
}

impl IncompleteTasks {
    fn apply_change(&mut self, change: &Change) {
        match change {
            Change::Snapshot(listing) => {
                self.is_dynamic = listing.dynamic;
                let incomplete = listing.tasks.iter().filter(|task| !task.is_complete());
                self.keys = incomplete.map(|task| TaskKey::new(task, listing.dynamic)).collect();
            }
            Change::Task(kind, task) => {
                let key = TaskKey::new(task, self.is_dynamic);
                if *kind == EventKind::TaskRemoved || task.is_complete() {
                    self.keys.remove(&key);
                } else {
                    self.keys.insert(key);
                }
            }
            Change::Device(..) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use devd_core::event::ListingDiffer;

    use super::IncompleteTasks;
    use crate::{Listing, State, Task, TaskId};

    /// Watches a DNS cluster through `history`, whose elements list each record's host and state.
    fn is_complete_after(history: &[&[(u8, State)]]) -> bool {
        let (mut differ, mut tasks) = (ListingDiffer::default(), IncompleteTasks::default());
        for records in history {
            let listed = (0..).zip(*records).map(|(index, &(host, state))| {
                let address = format!("192.0.2.{host}:2222").parse().ok();
                let id = TaskId::new("worker", index).unwrap();
                Task { state, ..Task::up(id, address, Arc::default()) }
            });
            let listing = Listing { dynamic: true, ..Listing::new(listed.collect()).unwrap() };
            for change in differ.advance(listing.into()).unwrap() {
                tasks.apply_change(&change);
            }
        }
        tasks.keys.is_empty()
    }

    #[test]
    fn the_exit_code_follows_addresses_when_dns_task_indices_shift() {
        use State::{Refused, Up};
        let initial = [(1, Up), (2, Refused), (3, Up)];
        let shifted = [(2, Refused), (3, Up)];
        assert!(!is_complete_after(&[&initial, &shifted, &[(2, Refused)]]));
        assert!(is_complete_after(&[&initial, &shifted, &[(2, Up), (3, Up)]]));
        assert!(is_complete_after(&[&initial, &[(1, Up), (3, Up)]]));
    }
}
