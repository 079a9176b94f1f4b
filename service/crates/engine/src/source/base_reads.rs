//! Notes which bases are read, so that verification goes to those first, and gives way to readers.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use snapflight_core::{Instant, TableName};

/// One base of one table, at any version of the log.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BaseRead {
    pub table: TableName,
    pub usable_from: Instant,
}

/// The reads of one source since they were last taken.
#[derive(Default)]
pub struct BaseReads {
    bases: Mutex<HashSet<BaseRead>>,
    has_any: AtomicBool,
}

impl BaseReads {
    /// Notes that there was a read. This is cheap enough for every one.
    pub fn note_activity(&self) {
        if !self.has_any.load(Ordering::Relaxed) {
            self.has_any.store(true, Ordering::Relaxed);
        }
    }

    pub fn note_base(&self, base: BaseRead) {
        self.bases.lock().insert(base);
    }

    pub fn take_activity(&self) -> bool {
        self.has_any.swap(false, Ordering::Relaxed)
    }

    pub fn take_bases(&self) -> HashSet<BaseRead> {
        std::mem::take(&mut self.bases.lock())
    }
}
