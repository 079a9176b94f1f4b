//! What all statements of one server share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use snapflight_engine::Engine;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// A pool of slots for tasks, which share some memory.
#[derive(Clone, Debug)]
pub struct Warehouse {
    pub name: String,
    pub slots: u32,
    /// The bytes of all slots together.
    pub memory: u64,
}

pub struct Environment {
    pub engine: Arc<Engine>,
    pub warehouses: Vec<Warehouse>,
    pub write_locks: WriteLocks,
}

/// Lone statements on one object take turns, which spares all but one of them a wasted try. Rows are right without
/// these locks, as a commit checks for conflicts.
#[derive(Default)]
pub struct WriteLocks(Mutex<HashMap<String, Weak<AsyncMutex<()>>>>);

impl WriteLocks {
    /// Waits for the lock of the object that is stored under `key`.
    pub async fn lock(&self, key: String) -> OwnedMutexGuard<()> {
        self.lock_of(key).lock_owned().await
    }

    fn lock_of(&self, key: String) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        if let Some(lock) = locks.get(&key).and_then(Weak::upgrade) {
            return lock;
        }
        let lock = Arc::default();
        locks.insert(key, Arc::downgrade(&lock));
        lock
    }
}
