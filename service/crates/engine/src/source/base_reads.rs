//! Notes which bases are read, so that verification goes to those first and gives way to readers, and so that runs
//! are opened only where they pay.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use snapflight_core::{Instant, TableName};

/// One base of one table, at any version of the log.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BaseRead {
    pub table: TableName,
    pub usable_from: Instant,
}

/// The reads of one source.
#[derive(Default)]
pub struct BaseReads {
    /// The bases that were read since they were last taken.
    bases: Mutex<HashSet<BaseRead>>,
    /// When each base that was ever read became usable, by table.
    all_bases: Mutex<HashMap<TableName, BTreeSet<Instant>>>,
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
        self.all_bases.lock().entry(base.table.clone()).or_default().insert(base.usable_from);
        self.bases.lock().insert(base);
    }

    /// When each of a table's bases that has ever been read became usable.
    pub fn of_table(&self, table: &TableName) -> BTreeSet<Instant> {
        self.all_bases.lock().get(table).cloned().unwrap_or_default()
    }

    pub fn take_activity(&self) -> bool {
        self.has_any.swap(false, Ordering::Relaxed)
    }

    pub fn take_bases(&self) -> HashSet<BaseRead> {
        std::mem::take(&mut self.bases.lock())
    }
}
