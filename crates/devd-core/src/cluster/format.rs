//! Naming a cluster's members in an error message.

use super::members::Member;
use crate::name::fold_tasks;
use crate::text::truncate_text;

/// The length to which a list of tasks is truncated.
const MAX_TASK_LIST_CHARS: usize = 200;

/// Folds the task ids of `members` into ranges, and truncates the result.
pub fn format_tasks<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    let folded = fold_tasks(members.into_iter().map(|member| &member.id));
    truncate_text(&folded, MAX_TASK_LIST_CHARS).into_owned()
}
