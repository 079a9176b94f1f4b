//! Reservations: memory that a unit of work claims before it decodes anything, and gives back on drop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How long the pool may stand still before a waiter goes ahead without its memory.
const LONGEST_STALL: Duration = Duration::from_secs(4);
/// A waiter counts as starved after this long.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// A budget of memory that work reserves from. Its clones share the budget.
#[derive(Clone)]
pub struct Pool {
    kib: u32,
    /// One permit for each KiB that is not reserved.
    free: Arc<Semaphore>,
    /// Counts signs of life: releases, holders' reports of progress, and waiters that went ahead.
    activity: Arc<AtomicU64>,
    /// Each waiter that has waited long holds one of these.
    starved: Arc<Semaphore>,
}

/// Memory that goes back to its pool when this is dropped.
pub struct Reservation {
    /// A reservation that overdraws the pool has no permit.
    _permit: Option<OwnedSemaphorePermit>,
    activity: Arc<AtomicU64>,
}

impl Pool {
    pub fn new(bytes: u64) -> Self {
        let kib = u32::try_from(bytes / 1024).unwrap_or(u32::MAX).max(1);
        Self {
            kib,
            free: Arc::new(Semaphore::new(kib as usize)),
            activity: Arc::default(),
            starved: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
        }
    }

    /// Work larger than the pool takes all of it, and so runs alone.
    fn permits(&self, bytes: u64) -> u32 {
        u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX).min(self.kib)
    }

    fn reservation(&self, permit: Option<OwnedSemaphorePermit>) -> Reservation {
        Reservation { _permit: permit, activity: Arc::clone(&self.activity) }
    }

    /// Waits its turn. If every holder stands still (a stalled client, or a join that waits for its other side), one
    /// waiter at a time overdraws, so the pool slows work but never stops it.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        if let Some(reservation) = self.try_reserve(bytes) {
            return reservation;
        }
        let mut acquire = std::pin::pin!(Arc::clone(&self.free).acquire_many_owned(self.permits(bytes)));
        if let Ok(permit) = tokio::time::timeout(LONG_WAIT, &mut acquire).await {
            return self.reservation(permit.ok());
        }
        let _starved = self.starved.try_acquire();
        loop {
            let seen = self.activity.load(Ordering::Relaxed);
            if let Ok(permit) = tokio::time::timeout(LONGEST_STALL, &mut acquire).await {
                return self.reservation(permit.ok());
            }
            // Going ahead counts as activity, so of the waiters that saw the same stall, only one goes.
            if self.activity.compare_exchange(seen, seen + 1, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
                return self.reservation(None);
            }
        }
    }

    /// Whether any work has been waiting long for its memory.
    pub fn is_starved(&self) -> bool {
        self.starved.available_permits() < Semaphore::MAX_PERMITS
    }

    /// Reserves only what is free now. It is for reading ahead, which is never worth a wait.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        let permit = Arc::clone(&self.free).try_acquire_many_owned(self.permits(bytes)).ok()?;
        Some(self.reservation(Some(permit)))
    }
}

impl Reservation {
    /// Tells waiters that the holder is still at work.
    pub fn progress(&self) {
        self.activity.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.progress();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn memory_comes_back_on_drop() {
        let pool = Pool::new(10 << 10);
        let whole = pool.reserve(1 << 30).await;
        let mut waiter = std::pin::pin!(pool.reserve(1024));
        assert!(waiter.as_mut().now_or_never().is_none() && pool.try_reserve(1024).is_none());
        drop(whole);
        assert!(waiter.now_or_never().is_some());
    }
}
