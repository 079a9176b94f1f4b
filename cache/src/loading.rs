//! The cache: least recently used out first, one load for any number of waiters, and pins that are never evicted.

use std::any::Any;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

/// moka weighs entries in `u32`, so its unit is the KiB.
const KIB: u64 = 1024;
/// Sheltered values take at most this fraction of the capacity, and leave when they have not been used for this long.
const SHELTERED_FRACTION: u64 = 4;
const SHELTERED_IDLE_TIME: Duration = Duration::from_secs(600);

/// What a value costs to keep.
pub trait Weigh: Any + Send + Sync {
    fn bytes(&self) -> usize;
}

/// Whether a loaded value is kept for later readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Keep,
    /// The value is not kept. A scan that is too large to fit would only push out what others use.
    PassBy,
}

/// What the cache holds in bytes, and how it has been used since it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub capacity: u64,
    /// All that counts against the capacity, with pinned values and those that are evicted but still in use.
    pub held: u64,
    pub pinned: u64,
    pub hits: u64,
    /// How many loads were started. Callers that share a load count as one.
    pub loads: u64,
}

/// A value of any type, with its weight.
#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: u64,
}

impl Entry {
    fn new<T: Weigh>(value: Arc<T>) -> Self {
        Self { bytes: value.bytes() as u64, value }
    }

    fn weight(&self) -> u32 {
        u32::try_from(self.bytes / KIB + 1).unwrap_or(u32::MAX)
    }
}

struct PinnedEntry {
    entry: Entry,
    /// How many [`Pin`]s keep the entry.
    pins: usize,
}

struct EvictedEntry {
    value: Weak<dyn Any + Send + Sync>,
    bytes: u64,
}

/// Values that were evicted while in use. They take memory until their last user is done.
#[derive(Default)]
struct Lingering(Mutex<Vec<EvictedEntry>>);

impl Lingering {
    fn note(&self, evicted: &Entry) {
        // Two references are moka's: its own, and the one that it hands to the listener.
        if Arc::strong_count(&evicted.value) > 2 {
            self.0.lock().push(EvictedEntry { value: Arc::downgrade(&evicted.value), bytes: evicted.bytes });
        }
    }

    fn bytes(&self) -> u64 {
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.value.strong_count() > 0);
        entries.iter().map(|entry| entry.bytes).sum()
    }
}

/// A load that any number of callers can wait for. It gives `None` if it has panicked.
type Load<E> = Shared<BoxFuture<'static, Option<Result<Entry, E>>>>;

struct Inner<K, E> {
    capacity: u64,
    /// The key `None` is ballast that stands for all other values, because moka's capacity cannot be changed.
    recent: moka::sync::Cache<Option<K>, Entry>,
    /// When this is full, it takes a value only in place of one that is used less often.
    sheltered: moka::sync::Cache<K, Entry>,
    lingering: Arc<Lingering>,
    pinned: Mutex<HashMap<K, PinnedEntry>>,
    pinned_bytes: AtomicU64,
    loading: Mutex<HashMap<K, Load<E>>>,
    hits: AtomicU64,
    loads: AtomicU64,
    internal_error: fn(&'static str) -> E,
}

/// Holds values of any type. A key must always be used with the same one.
pub struct Cache<K, E>(Arc<Inner<K, E>>);

impl<K, E> Clone for Cache<K, E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Hash + Eq + Send + Sync + 'static, E: Clone + Send + Sync + 'static> Cache<K, E> {
    /// `capacity` is in bytes. `internal_error` makes the error for a load that panicked, or a key with two types.
    pub fn new(capacity: u64, internal_error: fn(&'static str) -> E) -> Self {
        let lingering = Arc::new(Lingering::default());
        let evicted = Arc::clone(&lingering);
        let recent = moka::sync::Cache::builder()
            .max_capacity(capacity / KIB)
            .weigher(|_, entry: &Entry| entry.weight())
            .eviction_policy(EvictionPolicy::lru())
            .eviction_listener(move |_, entry, cause| {
                if cause == RemovalCause::Size {
                    evicted.note(&entry);
                }
            })
            .build();
        let sheltered = moka::sync::Cache::builder()
            .max_capacity(capacity / SHELTERED_FRACTION / KIB)
            .weigher(|_, entry: &Entry| entry.weight())
            .time_to_idle(SHELTERED_IDLE_TIME)
            .build();
        Self(Arc::new(Inner {
            capacity,
            recent,
            sheltered,
            lingering,
            pinned: Mutex::default(),
            pinned_bytes: AtomicU64::new(0),
            loading: Mutex::default(),
            hits: AtomicU64::new(0),
            loads: AtomicU64::new(0),
            internal_error,
        }))
    }

    /// The cached value, which then counts as recently used.
    pub fn get<T: Weigh>(&self, key: &K) -> Option<Arc<T>> {
        let recent = self.0.recent.get(&Some(key.clone()));
        let entry = recent.or_else(|| self.0.pinned.lock().get(key).map(|pinned| pinned.entry.clone()))?;
        self.0.hits.fetch_add(1, Ordering::Relaxed);
        entry.value.downcast().ok()
    }

    /// Whether a value is cached. Asking does not count as a use of it.
    pub fn contains(&self, key: &K) -> bool {
        self.0.recent.contains_key(&Some(key.clone())) || self.0.pinned.lock().contains_key(key)
    }

    /// The cached value, or the result of `load`. Callers that ask meanwhile share that load, and it runs to its end
    /// even if the first of them goes away. An error is shared but not kept.
    pub async fn get_or_load<T: Weigh, F>(
        &self,
        key: K,
        admission: Admission,
        load: impl FnOnce() -> F,
    ) -> Result<Arc<T>, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let load = load();
        let shared = {
            let mut loading = self.0.loading.lock();
            // A load may have ended since the first look.
            if let Some(value) = self.get(&key) {
                return Ok(value);
            }
            loading.entry(key.clone()).or_insert_with(|| self.spawn_load(key, admission, load)).clone()
        };
        let entry = shared.await.ok_or_else(|| (self.0.internal_error)("a load did not finish"))??;
        entry.value.downcast().map_err(|_| (self.0.internal_error)("one cache key was used for two types"))
    }

    /// Runs a load in a task of its own, so that no one caller can cancel it.
    fn spawn_load<T: Weigh>(
        &self,
        key: K,
        admission: Admission,
        load: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Load<E> {
        self.0.loads.fetch_add(1, Ordering::Relaxed);
        let cache = self.clone();
        let task = tokio::spawn(async move {
            let outcome = std::panic::AssertUnwindSafe(load).catch_unwind().await.ok();
            let outcome = outcome.map(|loaded| loaded.map(|value| Entry::new(Arc::new(value))));
            if let (Some(Ok(entry)), Admission::Keep) = (&outcome, admission) {
                cache.admit(key.clone(), entry.clone());
            }
            cache.0.loading.lock().remove(&key);
            outcome
        });
        task.map(|joined| joined.ok().flatten()).boxed().shared()
    }

    /// Keeps an entry, unless it would push out all others.
    fn admit(&self, key: K, entry: Entry) {
        if entry.bytes < self.room() {
            self.0.recent.insert(Some(key), entry);
            self.evict();
        }
    }

    /// Keeps a value where other loads do not push it out. It is for the few bytes that make many loads cheap.
    pub fn shelter<T: Weigh>(&self, key: K, value: T) {
        let entry = Entry::new(Arc::new(value));
        if self.sheltered_bytes() + entry.bytes < self.room() / 2 {
            self.0.sheltered.insert(key, entry);
            self.evict();
        }
    }

    /// A value that was given to [`Self::shelter`]. No other method finds it.
    pub fn get_sheltered<T: Weigh>(&self, key: &K) -> Option<Arc<T>> {
        self.0.sheltered.get(key)?.value.downcast().ok()
    }

    fn sheltered_bytes(&self) -> u64 {
        self.0.sheltered.run_pending_tasks();
        self.0.sheltered.weighted_size() * KIB
    }

    /// Makes the ballast the most recent entry, so that eviction takes everything else first, and evicts.
    fn evict(&self) {
        // These never take all of the room, so that new work can still share what it loads.
        let held_elsewhere = (self.0.lingering.bytes() + self.sheltered_bytes()).min(self.room() / 2);
        let ballast_bytes = self.0.pinned_bytes.load(Ordering::Relaxed) + held_elsewhere;
        if ballast_bytes == 0 {
            self.0.recent.invalidate(&None);
        } else {
            self.0.recent.insert(None, Entry { value: Arc::new(()), bytes: ballast_bytes });
        }
        self.0.recent.run_pending_tasks();
    }

    /// Forgets a value. One that is pinned stays.
    pub fn remove(&self, key: &K) {
        self.0.recent.invalidate(&Some(key.clone()));
    }

    /// Keeps `value` until the pin is dropped. There is no pin if all pins would then take more than `limit` bytes.
    pub fn pin<T: Weigh>(&self, key: K, value: Arc<T>, limit: u64) -> Option<Pin> {
        let entry = Entry::new(value);
        let bytes = entry.bytes;
        {
            let mut pinned = self.0.pinned.lock();
            if !pinned.contains_key(&key) {
                if self.0.pinned_bytes.load(Ordering::Relaxed) + bytes > limit.min(self.0.capacity) {
                    return None;
                }
                self.0.pinned_bytes.fetch_add(bytes, Ordering::Relaxed);
            }
            pinned.entry(key.clone()).or_insert(PinnedEntry { entry, pins: 0 }).pins += 1;
        }
        self.remove(&key);
        self.evict();
        let cache = self.clone();
        Some(Pin { bytes, release: Some(Box::new(move || cache.unpin(&key))) })
    }

    fn unpin(&self, key: &K) {
        let mut pinned = self.0.pinned.lock();
        let Some(PinnedEntry { entry, pins }) = pinned.get_mut(key) else { return };
        *pins -= 1;
        if *pins == 0 {
            self.0.pinned_bytes.fetch_sub(entry.bytes, Ordering::Relaxed);
            pinned.remove(key);
            drop(pinned);
            self.evict();
        }
    }

    /// The bytes that pins leave to everything else.
    pub fn room(&self) -> u64 {
        self.0.capacity.saturating_sub(self.0.pinned_bytes.load(Ordering::Relaxed))
    }

    pub fn usage(&self) -> Usage {
        self.evict();
        Usage {
            capacity: self.0.capacity,
            held: self.0.recent.weighted_size() * KIB,
            pinned: self.0.pinned_bytes.load(Ordering::Relaxed),
            hits: self.0.hits.load(Ordering::Relaxed),
            loads: self.0.loads.load(Ordering::Relaxed),
        }
    }
}

/// Keeps one value in the cache for as long as it lives.
pub struct Pin {
    /// The weight of the value.
    pub bytes: u64,
    release: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            release();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Kib(usize);

    impl Weigh for Kib {
        fn bytes(&self) -> usize {
            self.0 * 1024
        }
    }

    fn cache(kib: u64) -> Cache<u32, &'static str> {
        Cache::new(kib * 1024, |message| message)
    }

    async fn put(cache: &Cache<u32, &'static str>, key: u32, admission: Admission) -> Arc<Kib> {
        cache.get_or_load(key, admission, || async { Ok(Kib(30)) }).await.unwrap()
    }

    fn held(cache: &Cache<u32, &'static str>) -> Vec<u32> {
        (0..10).filter(|key| cache.get::<Kib>(key).is_some()).collect()
    }

    #[tokio::test]
    async fn waiters_share_a_load_that_outlives_its_first_caller() {
        let cache = cache(0);
        let (finish, finished) = tokio::sync::oneshot::channel();
        let first = cache.get_or_load(1, Admission::Keep, || async { Ok(Kib(finished.await.unwrap())) });
        assert!(first.now_or_never().is_none());
        let (second, _) = tokio::join!(put(&cache, 1, Admission::Keep), async { finish.send(7) });
        assert_eq!((second.0, cache.usage().loads), (7, 1));
        assert!(held(&cache).is_empty());
    }

    #[tokio::test]
    async fn a_failed_load_is_tried_again() {
        let cache = cache(100);
        let failed = cache.get_or_load::<Kib, _>(1, Admission::Keep, || async { Err("no") }).await;
        assert_eq!(failed.err(), Some("no"));
        assert_eq!(put(&cache, 1, Admission::Keep).await.0, 30);
    }

    #[tokio::test]
    async fn an_evicted_value_takes_room_while_it_is_in_use() {
        let cache = cache(100);
        let in_use = put(&cache, 0, Admission::Keep).await;
        for key in 1..6 {
            put(&cache, key, Admission::Keep).await;
        }
        assert_eq!((held(&cache), in_use.0), (vec![4, 5], 30));
    }

    #[tokio::test]
    async fn a_sheltered_value_outlasts_other_loads_and_counts_against_the_capacity() {
        let cache = cache(100);
        cache.shelter(0, Kib(20));
        cache.shelter(9, Kib(30));
        for key in 1..6 {
            put(&cache, key, Admission::Keep).await;
        }
        let is_sheltered = |key| cache.get_sheltered::<Kib>(&key).is_some();
        assert_eq!((is_sheltered(0), is_sheltered(9), held(&cache)), (true, false, vec![4, 5]));
    }

    #[tokio::test]
    async fn pins_stay_and_count_against_the_capacity() {
        let cache = cache(100);
        let pin = cache.pin(0, put(&cache, 0, Admission::Keep).await, 50 * 1024);
        assert!(cache.pin(9, Arc::new(Kib(30)), 50 * 1024).is_none());
        for key in 1..6 {
            put(&cache, key, Admission::Keep).await;
        }
        put(&cache, 6, Admission::PassBy).await;
        assert_eq!(held(&cache), [0, 4, 5]);
        drop(pin);
        assert_eq!((held(&cache), cache.usage().pinned), (vec![4, 5], 0));
    }
}
