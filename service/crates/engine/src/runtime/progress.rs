//! Tells an observer how far a sync has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// How much there is to read, and how much has been read: bytes of change files, or rows of tables. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// Adds to what there is to read.
    pub(crate) fn expect(&self, amount: u64) {
        self.0.total.fetch_add(amount, Ordering::Relaxed);
    }

    /// Adds to what has been read.
    pub(crate) fn advance(&self, amount: u64) {
        self.0.done.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn done_and_total(&self) -> (u64, u64) {
        (self.0.done.load(Ordering::Relaxed), self.0.total.load(Ordering::Relaxed))
    }
}
