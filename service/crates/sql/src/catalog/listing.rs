//! Builds the columns of a listing, such as that of SHOW TASKS, with one row for each of some items.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use snapflight_core::Instant;
use snapflight_engine::read::{numbers, timestamps};

/// The items of a listing. Each method makes one column from a value of each item.
pub struct Rows<'a, T>(pub &'a [T]);

impl<'a, T> Rows<'a, T> {
    pub fn text<S: AsRef<str>>(&self, value: impl Fn(&'a T) -> S) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(self.0.iter().map(value)))
    }

    pub fn optional_text<S: AsRef<str>>(&self, value: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
        Arc::new(self.0.iter().map(value).collect::<StringArray>())
    }

    pub fn number(&self, value: fn(&T) -> u64) -> ArrayRef {
        numbers(self.0.iter().map(value))
    }

    pub fn timestamp(&self, value: fn(&T) -> Instant) -> ArrayRef {
        timestamps(self.0.iter().map(value).map(Some))
    }

    pub fn optional_timestamp(&self, value: fn(&T) -> Option<Instant>) -> ArrayRef {
        timestamps(self.0.iter().map(value))
    }
}
