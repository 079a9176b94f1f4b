//! What a call has read, for the access log.

use parking_lot::Mutex;
use snapflight_core::Instant;

/// Some instants of one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRead {
    pub table: String,
    pub first: Instant,
    pub last: Instant,
    pub instants: usize,
}

#[derive(Debug, Default)]
pub struct AuditRecord(Mutex<(Vec<TableRead>, Option<String>)>);

impl AuditRecord {
    pub(crate) fn note(&self, table: &str, instants: impl ExactSizeIterator<Item = Instant> + Clone) {
        let Some((first, last)) = instants.clone().min().zip(instants.clone().max()) else { return };
        let (seen, all) =
            (TableRead { table: table.to_owned(), first, last, instants: instants.len() }, &mut self.0.lock().0);
        if !all.contains(&seen) {
            all.push(seen);
        }
    }

    /// Says what the call does, where its method does not.
    pub fn describe(&self, action: String) {
        self.0.lock().1 = Some(action);
    }

    /// What has been noted since the last call of this.
    pub fn take(&self) -> (Vec<TableRead>, Option<String>) {
        std::mem::take(&mut self.0.lock())
    }
}
