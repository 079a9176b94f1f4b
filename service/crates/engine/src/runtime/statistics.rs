//! The counters of one request.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

/// What one request has cost so far. Clients see the fields under these names.
#[derive(Debug, Default, Serialize)]
pub struct Statistics {
    pub cache_hits: AtomicU64,
    pub cache_misses: AtomicU64,
    pub disk_cache_hits: AtomicU64,
    pub storage_requests: AtomicU64,
    pub bytes_fetched: AtomicU64,
    pub row_groups_read: AtomicU64,
    pub row_groups_skipped: AtomicU64,
    /// How often rows were taken from a run of verified exports, in place of the instant's own export.
    pub runs_read: AtomicU64,
    /// Whether a query ran on the operators that were planned for an earlier one.
    pub plans_reused: AtomicU64,
    pub rows_masked: AtomicU64,
    pub rows_returned: AtomicU64,
}

/// Adds `amount` to a counter.
pub fn count(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Ordering::Relaxed);
}
