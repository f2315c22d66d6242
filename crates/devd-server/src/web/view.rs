//! The HTML of a cluster, and the difference between two versions of it. The templates escape all
//! text, so the browser only inserts fragments.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use askama::Template;
use devd_client::Error;
use devd_core::check::{Check, Finding, Report};
use devd_core::name::fold_tasks;
use devd_core::text::{format_count, truncate_text};
use devd_core::{Listing, State, Task, TaskId, hostlist};
use serde::Serialize;

/// The maximum number of findings, and of warnings, on the page.
const MAX_SHOWN_FINDINGS: usize = 20;
/// A job with more tasks than this has small cells without task indexes.
const MAX_LABELED_TASKS: usize = 256;

pub(super) fn render_template(template: &impl Template) -> Result<String, Error> {
    template.render().map_err(|error| Error::internal("render the page", error))
}

/// One task in the grid.
#[derive(Clone, Copy, PartialEq, Template)]
#[template(path = "cell.html")]
struct Cell<'a> {
    id: &'a TaskId,
    state: State,
    class: &'static str,
    is_labeled: bool,
}

#[derive(Template)]
#[template(path = "summary.html")]
struct Summary<'a> {
    report: &'a Report,
    cluster_error: Option<&'a str>,
}

impl Summary<'_> {
    fn format_subject(&self, finding: &Finding) -> String {
        let hosts = hostlist::fold_hosts(finding.hosts.iter().map(|host| host.as_str()));
        format!("{}  {}", truncate_text(&fold_tasks(&finding.tasks), 80), truncate_text(&hosts, 80))
    }
}

#[derive(Template)]
#[template(path = "legend.html")]
struct Legend {
    task_count_by_class: BTreeMap<&'static str, usize>,
}

/// The rendered state of one listing.
#[derive(Template)]
#[template(path = "cluster.html")]
pub(super) struct ClusterPage {
    pub(super) listing: Arc<Listing>,
    /// The tasks that some finding names.
    flagged_tasks: HashSet<TaskId>,
    summary_html: String,
    legend_html: String,
}

/// The edits that turn one [`ClusterPage`] into another.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct PagePatch {
    summary: Option<String>,
    legend: Option<String>,
    /// The new text of each job's task count, if it has changed.
    task_counts: BTreeMap<String, String>,
    /// The names of the tasks to remove.
    removed: Vec<String>,
    /// The cells to insert or replace, in grid order.
    cells: Vec<CellPatch>,
}

#[derive(Debug, PartialEq, Serialize)]
struct CellPatch {
    name: String,
    job: String,
    /// The name of the preceding task in the job, if there is one.
    after: Option<String>,
    html: String,
}

impl ClusterPage {
    /// Evaluates the default check on `listing`.
    pub(super) fn new(listing: Arc<Listing>) -> Result<Self, Error> {
        let report = Check::default().evaluate_rules(&listing)?;
        let summary = Summary { report: &report, cluster_error: listing.cluster_error.as_deref() };
        let mut page = Self {
            summary_html: render_template(&summary)?,
            flagged_tasks: report.findings.into_iter().flat_map(|finding| finding.tasks).collect(),
            legend_html: String::new(),
            listing,
        };
        let mut task_count_by_class = BTreeMap::new();
        for task in &page.listing.tasks {
            *task_count_by_class.entry(page.get_cell_class(task)).or_default() += 1;
        }
        page.legend_html = render_template(&Legend { task_count_by_class })?;
        Ok(page)
    }

    /// The edits from `previous` to this page. `None` if the layout differs: a job was added or
    /// removed, or its cells changed size.
    pub(super) fn diff_from(&self, previous: &Self) -> Result<Option<PagePatch>, Error> {
        let get_layout = |job: &[Task]| (job[0].id.job().to_owned(), is_labeled(job));
        if !self.iter_jobs().map(get_layout).eq(previous.iter_jobs().map(get_layout)) {
            return Ok(None);
        }
        let if_changed = |new: &String, old| (new != old).then(|| new.clone());
        let mut patch = PagePatch {
            summary: if_changed(&self.summary_html, &previous.summary_html),
            legend: if_changed(&self.legend_html, &previous.legend_html),
            ..PagePatch::default()
        };
        for (job, previous_job) in self.iter_jobs().zip(previous.iter_jobs()) {
            let job_name = job[0].id.job();
            if job.len() != previous_job.len() {
                patch.task_counts.insert(job_name.to_owned(), format_count(job.len(), "task"));
            }
            // Both sequences are sorted by task, so one merge pass finds every difference.
            let mut previous_cells = previous.iter_cells(previous_job).peekable();
            for (index, cell) in self.iter_cells(job).enumerate() {
                while let Some(removed) = previous_cells.next_if(|old| old.id < cell.id) {
                    patch.removed.push(removed.id.short_name());
                }
                if previous_cells.next_if(|old| old.id == cell.id) != Some(cell) {
                    patch.cells.push(CellPatch {
                        name: cell.id.short_name(),
                        job: job_name.to_owned(),
                        after: job[..index].last().map(|task| task.id.short_name()),
                        html: render_template(&cell)?,
                    });
                }
            }
            patch.removed.extend(previous_cells.map(|removed| removed.id.short_name()));
        }
        Ok(Some(patch))
    }

    fn iter_jobs(&self) -> impl Iterator<Item = &[Task]> {
        self.listing.tasks.chunk_by(|left, right| left.id.job() == right.id.job())
    }

    fn iter_cells<'a>(&'a self, job: &'a [Task]) -> impl Iterator<Item = Cell<'a>> {
        job.iter().map(|task| Cell {
            id: &task.id,
            state: task.state,
            class: self.get_cell_class(task),
            is_labeled: is_labeled(job),
        })
    }

    /// The task's state, or `flagged` if it is up and has a finding.
    fn get_cell_class(&self, task: &Task) -> &'static str {
        let is_flagged = task.is_up() && self.flagged_tasks.contains(&task.id);
        if is_flagged { "flagged" } else { task.state.as_str() }
    }
}

fn is_labeled(job: &[Task]) -> bool {
    job.len() <= MAX_LABELED_TASKS
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::proptest;

    use super::*;

    /// A page of `worker` tasks, from each task's index and whether it is up.
    fn create_page(tasks: &BTreeMap<u32, bool>, cluster_error: Option<&str>) -> ClusterPage {
        let tasks = tasks.iter().map(|(&index, &is_up)| {
            let id = TaskId::new("worker", index).unwrap();
            match is_up {
                true => Task::up(id, None, Arc::default()),
                false => Task::down(id, None, State::Refused, "refused".into()),
            }
        });
        let mut listing = Listing::new(tasks.collect()).unwrap();
        listing.cluster_error = cluster_error.map(Into::into);
        ClusterPage::new(listing.into()).unwrap()
    }

    fn render_cells(page: &ClusterPage) -> Vec<(String, String)> {
        let cells = page.iter_cells(&page.listing.tasks);
        cells.map(|cell| (cell.id.short_name(), cell.render().unwrap())).collect()
    }

    proptest! {
        #[test]
        fn a_patch_turns_the_old_grid_into_the_new_one(
            old_tasks in btree_map(0..12_u32, proptest::bool::ANY, 1..12),
            new_tasks in btree_map(0..12_u32, proptest::bool::ANY, 1..12),
        ) {
            let [old_page, new_page] = [old_tasks, new_tasks].map(|tasks| create_page(&tasks, None));
            let patch = new_page.diff_from(&old_page).unwrap().unwrap();
            let mut grid = render_cells(&old_page);
            grid.retain(|(name, _)| !patch.removed.contains(name));
            for CellPatch { name, after, html, .. } in patch.cells {
                assert!(!grid.contains(&(name.clone(), html.clone())), "{name} is unchanged");
                grid.retain(|(other_name, _)| *other_name != name);
                let find_index = |after| grid.iter().position(|(name, _)| *name == after).unwrap();
                grid.insert(after.map_or(0, |after| find_index(after) + 1), (name, html));
            }
            assert_eq!(grid, render_cells(&new_page));
        }
    }

    #[test]
    fn a_cluster_error_is_shown_as_text() {
        let tasks = BTreeMap::from([(0, true)]);
        let valid_page = create_page(&tasks, None);
        assert_eq!(valid_page.diff_from(&valid_page).unwrap(), Some(PagePatch::default()));
        let patch = create_page(&tasks, Some("<b>line 3")).diff_from(&valid_page).unwrap().unwrap();
        let summary = patch.summary.unwrap();
        assert!(summary.contains("line 3") && !summary.contains("<b>line"), "{summary}");
    }

    #[test]
    fn a_change_of_cell_size_has_no_patch() {
        let [labeled_page, dense_page] = [256, 257].map(|task_count| {
            create_page(&(0..task_count).map(|index| (index, true)).collect(), None)
        });
        assert_eq!(dense_page.diff_from(&labeled_page).unwrap(), None);
    }
}
