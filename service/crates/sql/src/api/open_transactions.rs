//! The transactions that callers keep open from one request to the next. They are held only in memory.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use tokio::time::Instant;

const MAX_IDLE: Duration = Duration::from_secs(3600);
const MAX_OPEN: usize = 1000;

struct IdleTransaction {
    transaction: Transaction,
    idle_since: Instant,
}

impl IdleTransaction {
    fn has_expired(&self) -> bool {
        self.idle_since.elapsed() >= MAX_IDLE
    }
}

/// The transactions that no request is using, by their ids.
#[derive(Default)]
pub struct OpenTransactions(Mutex<HashMap<String, IdleTransaction>>);

impl OpenTransactions {
    /// Takes a transaction out, so that no other request can use it until it is kept again.
    pub fn take(&self, id: &str) -> Result<Transaction> {
        let found = self.0.lock().remove(id);
        match found {
            Some(idle) if !idle.has_expired() => Ok(idle.transaction),
            _ => Err(ErrorKind::NotFound.error(
                "unknown transaction: it has ended, is in use, or was rolled back by a restart or after an hour's rest",
            )),
        }
    }

    pub fn keep(&self, id: &str, transaction: Transaction) -> Result<()> {
        let mut open = self.0.lock();
        open.retain(|_, idle| !idle.has_expired());
        if open.len() >= MAX_OPEN {
            return Err(
                ErrorKind::TooLarge.error(format!("{MAX_OPEN} transactions are open, so this one was rolled back"))
            );
        }
        open.insert(id.to_owned(), IdleTransaction { transaction, idle_since: Instant::now() });
        Ok(())
    }
}
