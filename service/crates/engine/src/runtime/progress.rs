//! Tells an observer how far a sync has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How many bytes of change files a sync has to read, and has read. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<ByteCounts>);

#[derive(Debug, Default)]
struct ByteCounts {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// Adds to the bytes that there are to read.
    pub(crate) fn expect(&self, bytes: u64) {
        self.0.total.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Adds to the bytes that have been read.
    pub(crate) fn advance(&self, bytes: u64) {
        self.0.done.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn done_and_total(&self) -> (u64, u64) {
        (self.0.done.load(Ordering::Relaxed), self.0.total.load(Ordering::Relaxed))
    }
}
