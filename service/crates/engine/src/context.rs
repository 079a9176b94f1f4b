//! What every piece of work draws on: the cache, memory, the cores, and its request's counters.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use serde::Serialize;
use snapflight_cache::{Admission, Cache, Pool, Weigh};
use snapflight_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::cores::ComputePool;
use crate::settings::Memory;
use crate::storage::DiskCache;

/// Names immutable content within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(u64, u64);

impl Digest {
    pub fn of(content: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let first = hasher.finish();
        content.hash(&mut hasher);
        Self(first, hasher.finish())
    }
}

/// Every key names its content in full, so that no entry ever needs invalidating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheKey {
    Catalog(Digest),
    ExportFiles(Digest),
    FileSlice(Digest),
    ChangeIndex(Digest),
    IndexPartition(Digest, u32),
    /// A column of the export, as the window reads it, and a row group.
    Column(Digest, u32),
    KeyIndex(Digest, u32),
    /// A window and one of its parts.
    VisibilityRanges(Digest, u32),
    SegmentRows(Digest),
    SegmentDetails(Digest),
    Erased(Digest),
}

pub struct Resources {
    pub memory: Memory,
    pub cache: Cache<CacheKey, Error>,
    pub loads: Pool,
    pub indexes: Pool,
    pub disk: Option<DiskCache>,
    /// Where indexes that do not fit in memory go.
    pub scratch: PathBuf,
    pub cores: usize,
    threads: ComputePool,
    background: Semaphore,
}

impl Resources {
    pub fn new(memory: Memory, disk: Option<DiskCache>, scratch: PathBuf) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            memory,
            cache: Cache::new(memory.cache, Error::internal),
            loads: Pool::new(memory.loads),
            indexes: Pool::new(memory.indexes),
            disk,
            scratch,
            cores,
            threads: ComputePool::new(cores)?,
            background: Semaphore::new(cores.div_ceil(2)),
        })
    }
}

/// What one request has cost so far.
#[derive(Debug, Default, Serialize)]
pub struct Statistics {
    pub cache_hits: AtomicU64,
    pub cache_misses: AtomicU64,
    pub disk_cache_hits: AtomicU64,
    pub storage_requests: AtomicU64,
    pub bytes_fetched: AtomicU64,
    pub row_groups_read: AtomicU64,
    pub row_groups_skipped: AtomicU64,
    pub rows_masked: AtomicU64,
    pub rows_returned: AtomicU64,
}

pub fn count(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Ordering::Relaxed);
}

#[derive(Clone)]
pub struct Context {
    pub resources: Arc<Resources>,
    pub statistics: Arc<Statistics>,
    /// All background work together computes on half of the cores at most.
    pub is_background: bool,
}

impl Context {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self { resources: Arc::clone(resources), statistics: Arc::default(), is_background: false }
    }

    /// Runs `work` off the I/O threads, on no more threads than there are cores.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let _turn = if self.is_background { self.resources.background.acquire().await.ok() } else { None };
        self.resources.threads.run(work).await
    }

    pub fn peek<T: Weigh>(&self, key: CacheKey) -> Option<Arc<T>> {
        self.resources.cache.get(&key).inspect(|_| count(&self.statistics.cache_hits, 1))
    }

    pub async fn cached<T: Weigh, F>(
        &self,
        key: CacheKey,
        admission: Admission,
        load: impl FnOnce(Self) -> F,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if let Some(value) = self.peek(key) {
            return Ok(value);
        }
        count(&self.statistics.cache_misses, 1);
        // Boxed, so that a hit does not pay for the size of the load's future.
        Box::pin(self.resources.cache.get_or_load(key, admission, || load(self.clone()))).await
    }

    /// Work that would take over half of the cache passes it by.
    pub fn admission(&self, bytes: u64) -> Admission {
        if bytes <= self.resources.cache.room() / 2 { Admission::Keep } else { Admission::PassBy }
    }
}

/// A spawned piece of work that stops when nobody waits for it any more.
pub struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|joined| joined.map_err(Error::internal)?)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
