//! The options of a check.

use std::sync::Arc;

use super::finding::Kind;
use crate::{DeviceSpec, Filters, InputError, Listing, Selector, Text, bail_input, limits};

/// The options of a check. The default runs every rule that needs no parameter.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// The exact number of usable devices of each type that every task must have.
    pub expect: Vec<(Text, u32)>,
    /// The exact number of tasks that the cluster must have.
    pub expect_tasks: Option<usize>,
    /// Selectors that must each match a usable device of every task.
    pub require: Vec<Selector>,
    /// An earlier listing to compare with.
    pub baseline: Option<Arc<Listing>>,
    /// Rules to disable.
    pub ignore: Vec<Kind>,
    /// Selects the tasks to evaluate. Device types and indices in the filters are ignored.
    pub filters: Filters,
}

impl Check {
    /// Rejects options that no listing can make valid. Call it before waiting for tasks.
    pub fn validate(&self) -> Result<(), InputError> {
        for (option, count) in [("expect", self.expect.len()), ("require", self.require.len())] {
            if count > limits::MAX_REQUIREMENTS {
                bail_input!(
                    "too_many",
                    "{count} '{option}' entries exceed the limit of {}",
                    limits::MAX_REQUIREMENTS
                );
            }
        }
        Ok(())
    }

    /// Whether every expected task is up, so that further waiting cannot change the report.
    pub fn has_all_tasks(&self, listing: &Listing) -> bool {
        // Only a DNS-based cluster can gain a task that an unmatched filter would match.
        let may_gain_tasks =
            listing.dynamic && self.find_unmatched_filters(listing).next().is_some();
        listing.missing_tasks().next().is_none()
            && self.expect_tasks.is_none_or(|count| listing.tasks.len() >= count)
            && !may_gain_tasks
    }

    pub(super) fn find_unmatched_filters(
        &self,
        listing: &Listing,
    ) -> impl Iterator<Item = &DeviceSpec> {
        let filters = self.filters.specs().iter();
        filters.filter(|filter| !listing.tasks.iter().any(|task| filter.matches_task(&task.id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::fixtures::{create_listing, create_workers};

    #[test]
    fn validation_accepts_the_limit_and_rejects_one_more() {
        let create_check =
            |count| Check { expect: vec![("GPU".into(), 8); count], ..Check::default() };
        assert_eq!(create_check(16).validate(), Ok(()));
        assert_eq!(
            create_check(17).validate().unwrap_err().to_string(),
            "17 'expect' entries exceed the limit of 16"
        );
    }

    #[test]
    fn an_unmatched_filter_extends_the_wait_only_for_a_dynamic_cluster() {
        let check = Check { filters: Filters::parse(&["/task:5"]).unwrap(), ..Check::default() };
        let listing = create_listing(create_workers(&[8]));
        assert!(check.has_all_tasks(&listing));
        assert!(!check.has_all_tasks(&Listing { dynamic: true, ..listing }));
    }
}
