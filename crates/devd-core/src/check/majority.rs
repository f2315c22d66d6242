//! Finds the groups of tasks whose value differs from the majority's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Task;

/// Tasks that have the same value.
pub(super) struct TaskGroup<'a, V> {
    pub(super) value: V,
    pub(super) tasks: Vec<&'a Task>,
}

/// A group that is not the majority, and the group that it is compared with.
pub(super) struct Outlier<'g, 'a, V> {
    pub(super) group: &'g TaskGroup<'a, V>,
    /// The largest other group.
    pub(super) reference: &'g TaskGroup<'a, V>,
}

/// Groups of tasks by descending size, then by descending value.
pub(super) struct RankedGroups<'a, V>(Vec<TaskGroup<'a, V>>);

impl<'a, V> RankedGroups<'a, V> {
    pub(super) fn new(groups: BTreeMap<V, Vec<&'a Task>>) -> Self {
        let mut groups: Vec<_> =
            groups.into_iter().rev().map(|(value, tasks)| TaskGroup { value, tasks }).collect();
        groups.sort_by_key(|group| Reverse(group.tasks.len()));
        Self(groups)
    }

    pub(super) fn into_groups(self) -> Vec<TaskGroup<'a, V>> {
        self.0
    }

    /// Returns every group but the largest. If the largest is tied, returns every group.
    pub(super) fn find_outliers(&self) -> impl Iterator<Item = Outlier<'_, 'a, V>> {
        let is_tied = matches!(self.0.as_slice(), [a, b, ..] if a.tasks.len() == b.tasks.len());
        let groups = self.0.iter().enumerate().skip(usize::from(!is_tied));
        groups.map(|(index, group)| Outlier { group, reference: &self.0[usize::from(index == 0)] })
    }
}
