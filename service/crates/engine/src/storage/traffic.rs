//! Counts what this process asks of S3, for the metrics.

use std::sync::atomic::AtomicU64;

/// Totals since the process started. Folders on local disk are not counted.
pub struct Traffic {
    pub operations: AtomicU64,
    /// Operations that failed for any reason but a missing file.
    pub failures: AtomicU64,
    pub bytes_read: AtomicU64,
}

pub static TRAFFIC: Traffic =
    Traffic { operations: AtomicU64::new(0), failures: AtomicU64::new(0), bytes_read: AtomicU64::new(0) };
