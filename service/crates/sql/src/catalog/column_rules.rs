//! What a managed table's columns promise beyond their types: NOT NULL, defaults and counters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use snapflight_engine::managed::Document;

/// The rules of one table, by the names of its columns. They are stored under the table's key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ColumnRules {
    /// The columns that are NOT NULL.
    pub required: Vec<String>,
    /// The text of each DEFAULT expression.
    pub defaults: BTreeMap<String, String>,
    pub counters: BTreeMap<String, Counter>,
}

impl Document for ColumnRules {
    const KIND: &'static str = "column rules of table";
}

impl ColumnRules {
    /// Adds the rules of other columns.
    pub fn extend(&mut self, other: &Self) {
        self.required.extend_from_slice(&other.required);
        self.defaults.extend(other.defaults.clone());
        self.counters.extend(other.counters.clone());
    }

    pub fn forget(&mut self, column: &str) {
        self.required.retain(|required| required != column);
        self.defaults.remove(column);
        self.counters.remove(column);
    }

    pub fn rename(&mut self, old: &str, new: &str) {
        for required in self.required.iter_mut().filter(|required| *required == old) {
            new.clone_into(required);
        }
        if let Some(default) = self.defaults.remove(old) {
            self.defaults.insert(new.to_owned(), default);
        }
        if let Some(counter) = self.counters.remove(old) {
            self.counters.insert(new.to_owned(), counter);
        }
    }
}

/// The state of an AUTOINCREMENT column. It is stored as `[next, increment]`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub struct Counter {
    pub next: i64,
    pub increment: i64,
}

impl Counter {
    /// Hands out `count` values. Returns `None`, and stays as it is, if the next one after those would overflow.
    pub fn take(&mut self, count: i64) -> Option<impl Iterator<Item = i64> + use<>> {
        let Self { next: first, increment } = *self;
        self.next = first.checked_add(increment.checked_mul(count)?)?;
        Some((0..count).map(move |index| first + index * increment))
    }
}

impl From<(i64, i64)> for Counter {
    fn from((next, increment): (i64, i64)) -> Self {
        Self { next, increment }
    }
}

impl From<Counter> for (i64, i64) {
    fn from(counter: Counter) -> Self {
        (counter.next, counter.increment)
    }
}
