//! Applying filters to a shared listing.

use std::sync::Arc;

use super::model::Listing;
use crate::Filters;

impl Filters {
    /// Returns the matching part of `listing`, or the same allocation if there are no filters.
    pub fn apply(&self, listing: Arc<Listing>) -> Arc<Listing> {
        if self.specs().is_empty() { listing } else { Arc::new(listing.apply_filters(self)) }
    }
}
