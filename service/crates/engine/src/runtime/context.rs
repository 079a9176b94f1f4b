//! One request's access to the shared resources, which counts what the request costs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use snapflight_cache::{Admission, Reservation, Weigh};
use snapflight_core::Result;

use super::cache_key::{CacheKey, Digest};
use super::resources::Resources;
use super::statistics::{Statistics, count};
use crate::storage::Folder;

/// What every piece of work is handed. Clones count into the same statistics.
#[derive(Clone)]
pub struct Context {
    pub resources: Arc<Resources>,
    pub statistics: Arc<Statistics>,
    /// Whether this is background work, all of which together computes on half of the cores at most.
    pub is_background: bool,
    /// Whether this is the work of a scan. Scans have threads apart from those of small reads.
    pub is_scan: bool,
}

impl Context {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self { resources: Arc::clone(resources), statistics: Arc::default(), is_background: false, is_scan: false }
    }

    pub fn background(resources: &Arc<Resources>) -> Self {
        Self { is_background: true, ..Self::new(resources) }
    }

    /// The same request's context, for going through whole parts.
    pub fn for_scan(&self) -> Self {
        Self { is_scan: true, ..self.clone() }
    }

    /// Runs `work` off the I/O threads.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let _background = if self.is_background { self.resources.background_cores.acquire().await.ok() } else { None };
        let is_bulk = self.is_background || self.is_scan;
        let pool = if is_bulk { &self.resources.bulk_pool } else { &self.resources.compute_pool };
        pool.run(work).await
    }

    /// Returns a value if it is in the cache, and never loads it.
    pub fn peek<T: Weigh>(&self, key: CacheKey) -> Option<Arc<T>> {
        let value = self.resources.cache.get(&key)?;
        count(&self.statistics.cache_hits, 1);
        Some(value)
    }

    /// Returns a value from the cache, or else from `load`. Callers that miss at the same time share one load.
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
        // The load is boxed, so that a hit does not pay for the size of its future.
        Box::pin(self.resources.cache.get_or_load(key, admission, || load(self.clone()))).await
    }

    /// Decides whether work that loads `bytes` is cached. Work that would take over half of the cache passes it by.
    pub fn admission(&self, bytes: u64) -> Admission {
        if bytes <= self.resources.cache.room() / 2 { Admission::Keep } else { Admission::PassBy }
    }

    /// Waits for the memory to load a segment for an index. A scan leaves the part for small reads alone, since its
    /// threads may be slow to give it back.
    pub async fn reserve_for_indexed_segment(&self, bytes: u64) -> Reservation {
        if self.is_scan {
            return self.resources.loads.reserve(bytes).await;
        }
        self.resources.reserve_for_small_read(bytes).await
    }

    /// Reads part of a file that never changes. With `version`, fetching from a file that has been replaced is an error.
    ///
    /// A remote file is read through the disk cache. Without one, a range of a known version stays in memory once it
    /// is fetched for the second time. Its decoded form is then not staying in the cache, and is several times as large.
    pub async fn read_range(
        &self,
        folder: &Folder,
        path: &Path,
        version: Option<&str>,
        range: Range<u64>,
    ) -> Result<Bytes> {
        if folder.is_local() || (self.resources.disk.is_none() && version.is_none()) {
            return self.fetch_range(folder, path, version, range).await;
        }
        let name = format!("{} {version:?} {range:?}", folder.describe(path));
        let fetch = self.fetch_range(folder, path, version, range);
        let Some(disk_cache) = &self.resources.disk else { return self.through_memory(Digest::of(name), fetch).await };
        if let Some(bytes) = disk_cache.get(&name).await {
            count(&self.statistics.disk_cache_hits, 1);
            return Ok(bytes);
        }
        let bytes = fetch.await?;
        disk_cache.put(name, bytes.clone()).await;
        Ok(bytes)
    }

    async fn through_memory(&self, range: Digest, fetch: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
        let cache = &self.resources.cache;
        if let Some(stored) = cache.get_sheltered::<StoredRange>(&CacheKey::StoredRange(range)) {
            return Ok(stored.0.clone());
        }
        let bytes = fetch.await?;
        // Background work goes through each file once or twice, and does not come back.
        if self.is_background {
            return Ok(bytes);
        }
        match cache.get_sheltered::<FetchedBefore>(&CacheKey::FetchedBefore(range)) {
            // The fetched bytes may be a slice of a larger buffer, which they would keep alive.
            Some(_) => cache.shelter(CacheKey::StoredRange(range), StoredRange(Bytes::copy_from_slice(&bytes))),
            None => cache.shelter(CacheKey::FetchedBefore(range), FetchedBefore),
        }
        Ok(bytes)
    }

    async fn fetch_range(
        &self,
        folder: &Folder,
        path: &Path,
        version: Option<&str>,
        range: Range<u64>,
    ) -> Result<Bytes> {
        let bytes = folder.fetch_range(path, version, range).await?;
        count(&self.statistics.storage_requests, 1);
        count(&self.statistics.bytes_fetched, bytes.len());
        Ok(bytes)
    }
}

struct StoredRange(Bytes);

impl Weigh for StoredRange {
    fn bytes(&self) -> usize {
        self.0.len()
    }
}

struct FetchedBefore;

impl Weigh for FetchedBefore {
    fn bytes(&self) -> usize {
        0
    }
}
