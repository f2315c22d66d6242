//! The filters and the selector of a listing or a watch.

use std::sync::Arc;

use crate::{Filters, InputError, Listing, Selector};

/// Keeps the devices that match a filter and the selector. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct DeviceQuery {
    /// Partial device names. A task that none can match is omitted.
    pub filters: Filters,
    /// A CEL expression. A task remains listed even if none of its devices matches.
    pub selector: Option<Selector>,
}

impl DeviceQuery {
    /// The listing with only the matching devices; the same allocation for the default query.
    pub fn apply(&self, listing: Arc<Listing>) -> Result<Arc<Listing>, InputError> {
        let listing = self.filters.apply(listing);
        match &self.selector {
            Some(selector) => selector.select(&listing).map(Arc::new),
            None => Ok(listing),
        }
    }

    /// Like [`Self::apply`], for some tasks of a listing against which the selector was validated.
    pub(crate) fn apply_to_subset(&self, subset: Listing) -> Result<Listing, InputError> {
        let subset = Arc::unwrap_or_clone(self.filters.apply(Arc::new(subset)));
        match &self.selector {
            Some(selector) => selector.select_in_subset(&subset),
            None => Ok(subset),
        }
    }
}
