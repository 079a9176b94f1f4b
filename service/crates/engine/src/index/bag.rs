//! Tells the rows of a table with no key apart, so that they can be indexed as if they had one.

use std::collections::HashMap;

/// What stands in for a row's key: the hash of its values, and how many equal rows there were before it.
pub type RowIdentity = [u8; 16];

/// How many rows there are with each hash of values.
#[derive(Default)]
pub struct Bag(HashMap<u64, u64, foldhash::fast::RandomState>);

impl Bag {
    pub fn add(&mut self, values: u64) -> RowIdentity {
        let count = self.0.entry(values).or_default();
        *count += 1;
        identity(values, *count - 1)
    }

    /// Takes out the newest of the rows with these values. `None` if there is none.
    pub fn remove(&mut self, values: u64) -> Option<RowIdentity> {
        let count = self.0.get_mut(&values)?;
        *count -= 1;
        let remaining = *count;
        if remaining == 0 {
            self.0.remove(&values);
        }
        Some(identity(values, remaining))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

fn identity(values: u64, equal_rows_before: u64) -> RowIdentity {
    (u128::from(values) << u64::BITS | u128::from(equal_rows_before)).to_le_bytes()
}
