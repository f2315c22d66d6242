//! A cache that is bounded by weight and by idle time.

use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

/// Evicts the least recently used entry beyond `capacity`, and any entry after `idle_timeout`.
pub(crate) struct WeightedLru<K, V> {
    entries: lru::LruCache<K, Entry<V>>,
    total_weight: usize,
    capacity: usize,
    idle_timeout: Duration,
}

struct Entry<V> {
    value: V,
    weight: usize,
    used_at: Instant,
}

impl<K: Hash + Eq, V> WeightedLru<K, V> {
    pub(crate) fn new(capacity: usize, idle_timeout: Duration) -> Self {
        Self { entries: lru::LruCache::unbounded(), total_weight: 0, capacity, idle_timeout }
    }

    /// The entry under `key`, which counts as a use.
    pub(crate) fn get(&mut self, key: &K) -> Option<&mut V> {
        self.evict_entries(0);
        let entry = self.entries.get_mut(key)?;
        entry.used_at = Instant::now();
        Some(&mut entry.value)
    }

    pub(crate) fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        self.evict_entries(weight);
        self.total_weight += weight;
        self.entries.put(key, Entry { value, weight, used_at: Instant::now() });
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.pop(key)?;
        self.total_weight -= entry.weight;
        Some(entry.value)
    }

    /// Evicts the idle entries, then the least recently used until `added_weight` fits.
    fn evict_entries(&mut self, added_weight: usize) {
        while let Some((_, oldest)) = self.entries.peek_lru()
            && (oldest.used_at.elapsed() >= self.idle_timeout
                || self.total_weight + added_weight > self.capacity)
        {
            self.total_weight -= oldest.weight;
            self.entries.pop_lru();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_least_recently_used_is_evicted_first_and_idle_entries_expire() {
        let mut cache = WeightedLru::new(10, Duration::from_secs(60));
        cache.insert("a", (), 4);
        cache.insert("b", (), 4);
        cache.get(&"a");
        cache.insert("c", (), 4);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key).is_some()), [true, false, true]);

        tokio::time::advance(Duration::from_secs(59)).await;
        cache.get(&"c");
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(["a", "c"].map(|key| cache.get(&key).is_some()), [false, true]);
    }
}
