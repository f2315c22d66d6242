//! A saved listing as a lister.

use std::sync::Arc;

use devd_client::{Error, ListOptions, Lister, ListingStream};
use devd_core::Listing;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};

#[derive(Clone)]
pub(super) struct SavedLister(pub(super) Arc<Listing>);

impl Lister for SavedLister {
    fn list(&self, _: ListOptions) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(std::future::ready(Ok(self.0.clone())))
    }

    fn follow(&self) -> ListingStream {
        stream::iter([Ok(self.0.clone())]).boxed()
    }
}
