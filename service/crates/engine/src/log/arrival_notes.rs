//! What transaction markers, heartbeats and the names of a sink's files show about the events that should be there.
//!
//! The notes list only what is missing, so they stay small while all is well. They are stored as JSON, so changing a
//! type here changes the format (see `versioned`).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName};

use super::segment::TimeRange;
use super::spans::Spans;

/// In a state these are all the notes. In a commit, each list replaces the one of its name, and may be empty for that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ArrivalNotes {
    /// The transactions that lack events, by `db.table` and by the prefix of their ids, in the order of their numbers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shortfalls: BTreeMap<String, BTreeMap<String, Vec<Shortfall>>>,
    /// The times that a sink's missing files may hold, by `<topic>+<partition>`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub missing_files: BTreeMap<String, Vec<TimeRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary: Option<TransactionBoundary>,
}

/// Transactions whose END markers count more events of a table than have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    /// The numbers that end the ids of the first and the last transaction.
    pub first: u64,
    pub last: u64,
    pub expected: u64,
    pub arrived: u64,
    /// The source times that the events can have.
    pub times: TimeRange,
}

impl Shortfall {
    pub fn missing(&self) -> u64 {
        self.expected.saturating_sub(self.arrived)
    }
}

/// A point of the binlog that is known to lie between two transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransactionBoundary {
    pub time: Instant,
    /// The first coordinate beyond the boundary.
    pub coordinate: Coordinate,
}

impl ArrivalNotes {
    pub fn is_empty(&self) -> bool {
        self.shortfalls.is_empty() && self.missing_files.is_empty() && self.boundary.is_none()
    }

    /// A table's shortfalls, each with the prefix of its ids.
    pub fn shortfalls_of(&self, table: &TableName) -> impl Iterator<Item = (&str, &Shortfall)> {
        let of_table = if self.shortfalls.is_empty() { None } else { self.shortfalls.get(&table.to_string()) };
        let lists = of_table.into_iter().flatten();
        lists.flat_map(|(prefix, list)| list.iter().map(move |shortfall| (prefix.as_str(), shortfall)))
    }

    /// The notes for a commit that forgets the shortfalls of the chosen tables, which are given as `db.table`.
    pub fn dismissal(&self, is_chosen: impl Fn(&str) -> bool) -> Self {
        let mut shortfalls = self.shortfalls.clone();
        shortfalls.retain(|table, _| is_chosen(table));
        shortfalls.values_mut().flat_map(BTreeMap::values_mut).for_each(Vec::clear);
        Self { shortfalls, ..Self::default() }
    }

    pub(super) fn apply(&mut self, changes: &Self) {
        for (table, changed) in &changes.shortfalls {
            let lists = self.shortfalls.entry(table.clone()).or_default();
            lists.extend(changed.clone());
            lists.retain(|_, list| !list.is_empty());
        }
        self.shortfalls.retain(|_, lists| !lists.is_empty());
        self.missing_files.extend(changes.missing_files.clone());
        self.missing_files.retain(|_, times| !times.is_empty());
        self.boundary = self.boundary.max(changes.boundary);
    }

    /// Whether every transaction that has events at `time` is known to have ended. `spans` are those of all tables.
    pub(super) fn have_ended(&self, time: Instant, spans: &Spans) -> bool {
        let mut reaching = spans.streamed_reaching(time);
        match self.boundary {
            Some(boundary) if boundary.time > time => true,
            Some(boundary) if boundary.time == time => reaching.all(|span| span.last < boundary.coordinate),
            _ => reaching.next().is_none(),
        }
    }
}

/// What a file that a sink named after its first offset holds, from which the next file's offset follows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SinkRecords {
    /// How many records there are, tombstones included.
    pub count: u64,
    /// How many deletes have no tombstone. The sink may have left those out, and each had an offset.
    pub bare_deletes: u64,
    /// The earliest source time of any event.
    pub earliest: Option<Instant>,
    /// The latest source time of a streamed event.
    pub latest: Option<Instant>,
    /// Whether the topic is named after the one table that the events are of, as Debezium names topics.
    pub is_table_topic: bool,
}

impl SinkRecords {
    /// The records of a file that has grown by `more`.
    pub fn followed_by(self, more: Self) -> Self {
        Self {
            count: self.count + more.count,
            bare_deletes: self.bare_deletes + more.bare_deletes,
            earliest: self.earliest.or(more.earliest),
            latest: self.latest.max(more.latest),
            is_table_topic: self.is_table_topic || more.is_table_topic,
        }
    }
}
