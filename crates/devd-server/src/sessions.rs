//! The sessions of TensorFlow's API. Clients often do not close them, so they are evicted by
//! total size and by idle time.

use std::time::Duration;

use devd_client::Error;
use parking_lot::Mutex;

use crate::lru::WeightedLru;
use crate::query::ListingQuery;

/// The limit on the total size of all sessions.
const CAPACITY_BYTES: usize = 32 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_hours(1);

pub(crate) struct Session {
    pub(crate) query: ListingQuery,
    pub(crate) graph_version: i64,
}

pub(crate) struct Sessions(Mutex<WeightedLru<u128, Session>>);

impl Default for Sessions {
    fn default() -> Self {
        Self(Mutex::new(WeightedLru::new(CAPACITY_BYTES, IDLE_TIMEOUT)))
    }
}

fn parse_handle(handle: &str) -> Option<u128> {
    u128::from_str_radix(handle, 16).ok()
}

impl Sessions {
    /// Creates a session, and returns its handle: 128 random bits in hexadecimal.
    pub(crate) fn create_session(&self, query: ListingQuery) -> Result<String, Error> {
        let mut random_bytes = [0; 16];
        getrandom::fill(&mut random_bytes)
            .map_err(|error| Error::internal("generate a session handle", error))?;
        let (key, weight) = (u128::from_le_bytes(random_bytes), query.estimate_size());
        self.0.lock().insert(key, Session { query, graph_version: 0 }, weight);
        Ok(format!("{key:032x}"))
    }

    /// Applies `operation` to the session, and resets its idle time.
    pub(crate) fn with_session<T>(
        &self,
        handle: &str,
        operation: impl FnOnce(&mut Session) -> T,
    ) -> Option<T> {
        self.0.lock().get(&parse_handle(handle)?).map(operation)
    }

    pub(crate) fn remove_session(&self, handle: &str) -> Option<Session> {
        self.0.lock().remove(&parse_handle(handle)?)
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = WeightedLru::new(CAPACITY_BYTES, IDLE_TIMEOUT);
    }
}
