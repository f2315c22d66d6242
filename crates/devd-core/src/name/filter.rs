//! Partial names that select a subset of a listing.

use super::spec::DeviceSpec;
use super::task::TaskId;
use crate::{Device, InputError, bail_input, limits};

/// A union of partial names. A device matches if any of them does, or if there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filters(Vec<DeviceSpec>);

impl Filters {
    /// Parses each filter.
    pub fn parse(filters: &[impl AsRef<str>]) -> Result<Self, InputError> {
        if filters.len() > limits::MAX_FILTERS {
            bail_input!(
                "too_many",
                "{} filters exceed the limit of {}",
                filters.len(),
                limits::MAX_FILTERS
            );
        }
        filters.iter().map(|filter| filter.as_ref().parse()).collect::<Result<_, _>>().map(Self)
    }

    /// The partial names.
    pub fn specs(&self) -> &[DeviceSpec] {
        &self.0
    }

    /// Returns filters that match the same tasks, each with all of its devices.
    #[must_use]
    pub fn without_devices(&self) -> Self {
        Self(self.0.iter().map(DeviceSpec::without_device).collect())
    }

    /// Returns these filters, extended to match every device of `task`.
    #[must_use]
    pub fn with_task(mut self, task: &TaskId) -> Self {
        if !self.0.is_empty() {
            self.0.push(task.device("CPU", 0).without_device());
        }
        self
    }

    /// Whether some device of `task` could match. Other tasks are never contacted.
    pub fn matches_task(&self, task: &TaskId) -> bool {
        self.0.is_empty() || self.0.iter().any(|filter| filter.matches_task(task))
    }

    /// Whether `device` of `task` matches.
    pub fn matches_device(&self, task: &TaskId, device: &Device) -> bool {
        let is_match = |filter: &DeviceSpec| {
            filter.matches_task(task) && filter.matches_device(&device.device_type, device.index)
        };
        self.0.is_empty() || self.0.iter().any(is_match)
    }
}
