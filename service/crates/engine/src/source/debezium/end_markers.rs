//! Gathers how many events Debezium's END markers count for each table.

use std::collections::BTreeMap;

use serde::Deserialize;
use snapflight_core::Instant;

use super::envelope::{Record, Str};
use crate::log::{Shortfall, TimeRange, split_transaction_id};

/// A marker's time is cut to whole milliseconds, so its events may be this much later.
const CUT_MICROS: i64 = 999;

/// The counts by `db.table` and by the prefix of the transactions' ids. Each is a shortfall until events are counted.
pub type EndCounts = BTreeMap<String, BTreeMap<String, Vec<Shortfall>>>;

#[derive(Deserialize)]
struct TableCount<'a> {
    #[serde(borrow)]
    data_collection: Str<'a>,
    event_count: u64,
}

#[derive(Default)]
pub struct EndMarkers {
    pub counts: EndCounts,
    /// The id and the time of the last BEGIN marker. Without GTIDs, a transaction's events have times from then on.
    begun_id: String,
    begun_at: Option<Instant>,
}

impl EndMarkers {
    /// Passes over any record that is no transaction marker, or whose id has no number to find its events by.
    pub fn take(&mut self, record: &Record<'_>) {
        let Some(id) = record.marker_id() else { return };
        if !record.ends_transaction() {
            id.as_ref().clone_into(&mut self.begun_id);
            self.begun_at = record.connector_time();
            return;
        }
        let Some((prefix, number)) = split_transaction_id(&id) else { return };
        let Some(Ok(tables)) = record.data_collections.map(|text| serde_json::from_str::<Vec<TableCount>>(text.get()))
        else {
            return;
        };
        let times = self.times(&id, record.connector_time());
        for TableCount { data_collection, event_count } in tables {
            let count = Shortfall { first: number, last: number, expected: event_count, arrived: 0, times };
            entry(entry(&mut self.counts, &data_collection.0), prefix).push(count);
        }
    }

    /// The times of a transaction's events. The markers of Debezium 1 have no time, which gives the empty range.
    fn times(&self, id: &str, ended_at: Option<Instant>) -> TimeRange {
        let Some(ended_at) = ended_at else { return TimeRange::EMPTY };
        let begun_at = if self.begun_id == id { self.begun_at } else { None };
        TimeRange { first: begun_at.unwrap_or(ended_at).min(ended_at), last: ended_at.plus(CUT_MICROS) }
    }
}

fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    map.entry(key.to_owned()).or_default()
}

pub fn add_counts(all: &mut EndCounts, more: EndCounts) {
    for (table, lists) in more {
        for (prefix, counts) in lists {
            entry(entry(all, &table), &prefix).extend(counts);
        }
    }
}
