//! What comes with a request besides its fields: the connection's settings, the caller's rights, and the audit record.

use std::sync::Arc;

use parking_lot::Mutex;
use snapflight_core::Instant;
use snapflight_core::access::Access;

/// What a caller sets for all requests of a connection, and what the server knows of the caller.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    /// The lowest of these ceilings holds.
    pub ceilings: Vec<String>,
    pub as_of: Option<String>,
    pub pin: Option<String>,
    pub time_zone: Option<String>,
    pub database: Option<String>,
    pub require_complete: bool,
    /// Whether a prepared statement declares the types of its parameters. Otherwise it declares texts.
    pub has_typed_parameters: bool,
    /// Whether the caller is one of the server's own tasks or pipes, which get only some of the cores.
    pub is_background: bool,
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

/// A read of one table at some instants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRead {
    pub table: String,
    pub first: Instant,
    pub last: Instant,
    pub instants: usize,
}

/// One line of the access log.
#[derive(Debug, Default)]
pub struct AuditEntry {
    pub reads: Vec<TableRead>,
    /// What the call does, where its method does not say.
    pub action: Option<String>,
}

/// Collects what a call reads and does, for the access log.
#[derive(Debug, Default)]
pub struct AuditRecord(Mutex<AuditEntry>);

impl AuditRecord {
    pub(crate) fn note_read(&self, table: &str, instants: impl ExactSizeIterator<Item = Instant> + Clone) {
        let (Some(first), Some(last)) = (instants.clone().min(), instants.clone().max()) else { return };
        let read = TableRead { table: table.to_owned(), first, last, instants: instants.len() };
        let reads = &mut self.0.lock().reads;
        if !reads.contains(&read) {
            reads.push(read);
        }
    }

    pub fn describe(&self, action: String) {
        self.0.lock().action = Some(action);
    }

    /// Gives what has been noted since the last call of this method.
    pub fn take(&self) -> AuditEntry {
        std::mem::take(&mut self.0.lock())
    }
}
