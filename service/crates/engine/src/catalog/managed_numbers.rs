//! Numbers for the transactions of managed tables, and for rows that have no primary key.

use std::sync::atomic::{AtomicI64, Ordering};

use snapflight_core::Instant;

/// This leaves room for more rows in a microsecond than can be written in one.
const NUMBERS_PER_MICROSECOND: i64 = 1000;

/// The numbers follow the clock, so that writers need not agree on them.
pub struct ManagedNumbers {
    next: AtomicI64,
}

impl ManagedNumbers {
    /// Starts after every number that a commit up to `last_commit` can have used.
    pub fn after(last_commit: Instant) -> Self {
        Self { next: AtomicI64::new(first_number_at(last_commit.plus(1))) }
    }

    /// Gives the first of `count` consecutive numbers that no row or transaction has had.
    pub fn take(&self, now: Instant, count: usize) -> i64 {
        self.next.fetch_max(first_number_at(now), Ordering::Relaxed);
        self.next.fetch_add(count as i64, Ordering::Relaxed)
    }
}

fn first_number_at(instant: Instant) -> i64 {
    instant.0.saturating_mul(NUMBERS_PER_MICROSECOND)
}
