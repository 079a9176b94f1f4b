//! The memory budget, and what all requests of one engine share.

use std::path::PathBuf;

use snapflight_cache::{Cache, Pool, Reservation};
use snapflight_core::{Error, Result};
use tokio::sync::Semaphore;

use super::cache_key::CacheKey;
use super::threads::{ComputePool, Threads};
use crate::storage::DiskCache;

/// No quota for work is smaller than this, whatever the budget.
const MIN_QUOTA_BYTES: u64 = 32 << 20;
/// This fraction of the memory for loads is kept from scans, which hold theirs while they wait for their clients.
const FRACTION_FOR_SMALL_READS: u64 = 8;
/// This fraction of it is for the small indexes that reads by key build after a commit.
const FRACTION_FOR_SMALL_INDEXES: u64 = 16;

/// The quotas into which the one memory budget is split, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub cache: u64,
    /// The quota for parts that are being fetched, decoded or sent.
    pub loads: u64,
    /// The quota for change indexes that are being built. One that would take over half of it is built in passes, on
    /// disk.
    pub indexes: u64,
    /// The quota for the sorts, joins and aggregates of SQL queries.
    pub queries: u64,
}

impl Memory {
    /// Splits a budget. A budget of zero caches nothing, and still leaves room to work.
    pub fn from_budget(bytes: u64) -> Self {
        let percent = |percent: u64| (bytes / 100 * percent).max(MIN_QUOTA_BYTES);
        Self { cache: bytes / 2, loads: percent(20), indexes: percent(15), queries: percent(15) }
    }
}

/// The caches, memory pools and threads of one engine.
pub struct Resources {
    pub memory: Memory,
    pub cache: Cache<CacheKey, Error>,
    /// Reservations within [`Memory::loads`], but for the parts that only small reads may take.
    pub loads: Pool,
    small_reads: Pool,
    small_indexes: Pool,
    /// Reservations within [`Memory::indexes`].
    pub indexes: Pool,
    pub disk: Option<DiskCache>,
    /// The folder for indexes that do not fit in memory.
    pub scratch: PathBuf,
    pub cores: usize,
    /// Computes for small reads and for ingest.
    pub(super) compute_pool: ComputePool,
    /// Computes for scans and in the background, so that no small read queues behind those.
    pub(super) bulk_pool: ComputePool,
    /// One permit for each core that background work may use.
    pub(super) background_cores: Semaphore,
}

impl Resources {
    pub fn new(memory: Memory, disk: Option<DiskCache>, scratch: PathBuf) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let for_small_reads = memory.loads / FRACTION_FOR_SMALL_READS;
        let for_small_indexes = memory.loads / FRACTION_FOR_SMALL_INDEXES;
        Ok(Self {
            memory,
            cache: Cache::new(memory.cache, Error::internal),
            loads: Pool::new(memory.loads - for_small_reads - for_small_indexes),
            small_indexes: Pool::new(for_small_indexes),
            small_reads: Pool::new(for_small_reads),
            indexes: Pool::new(memory.indexes),
            disk,
            scratch,
            cores,
            compute_pool: ComputePool::new(Threads::for_urgent_work("compute", cores)?),
            bulk_pool: ComputePool::new(Threads::for_bulk_work("bulk", cores)?),
            background_cores: Semaphore::new(cores.div_ceil(2)),
        })
    }

    /// Reserves memory for building an index. A small one does not wait behind large ones.
    pub async fn reserve_for_index(&self, bytes: u64) -> Reservation {
        if bytes > self.memory.loads / FRACTION_FOR_SMALL_INDEXES {
            return self.indexes.reserve(bytes).await;
        }
        match self.indexes.try_reserve(bytes) {
            Some(reservation) => reservation,
            None => self.small_indexes.reserve(bytes).await,
        }
    }

    /// Reserves memory for a load that gives it back at once. It waits only for other such loads, and for no scan.
    pub async fn reserve_for_small_read(&self, bytes: u64) -> Reservation {
        match self.loads.try_reserve(bytes) {
            Some(reservation) => reservation,
            None => self.small_reads.reserve(bytes).await,
        }
    }
}
