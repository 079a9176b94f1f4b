//! What the events have shown of a connector's snapshots: where each was taken, what it read, and how far it got.
//!
//! Commits store this as JSON, so changing it changes the format (see `versioned`). Joining two accounts gives the
//! same in any order and any number of times, so neither redelivery nor the order of arrival matters.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use snapflight_core::instant::DAY;
use snapflight_core::position::{Coordinate, Sequence};
use snapflight_core::{Instant, TableName};

/// The snapshots of one source, or those that one commit tells of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshots {
    /// The initial and the blocking snapshots, in no order.
    pub taken: Vec<Snapshot>,
    /// The signals that asked for a blocking snapshot.
    pub signals: Vec<SnapshotSignal>,
    /// The tables of which an incremental snapshot has read rows.
    pub read_incrementally: BTreeSet<TableName>,
}

/// The events that a snapshot sent. They all bear the binlog coordinate from which streaming goes on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub coordinate: Coordinate,
    /// The earliest time of any of the events.
    pub began: Instant,
    /// When a statement on a whole database or session was last sent. A blocking snapshot sends none.
    pub opened: Option<Instant>,
    /// Whether any event names no server. Those of a blocking snapshot name the one that was being followed.
    pub lacks_server: bool,
    /// Whether a statement on a table was sent.
    pub has_definitions: bool,
    /// When a statement was marked as the snapshot's last event, which says that no rows follow.
    pub ended_without_rows: Option<Instant>,
    /// Whether a row was marked as the snapshot's last event.
    pub has_last_row: bool,
    pub databases: BTreeSet<String>,
    /// The tables of which rows were sent, in the order of their names.
    pub tables: Vec<SnapshotRows>,
    pub last_streamed: Option<LastStreamed>,
}

/// The rows that one snapshot sent of one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRows {
    pub table: TableName,
    pub earliest: Instant,
    pub latest: Instant,
    pub markers: RowMarkers,
}

/// Which values of `source.snapshot` the rows had. Connectors before 2.0 use only `true` and `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowMarkers {
    pub first_of_snapshot: bool,
    pub first_of_table: bool,
    pub middle: bool,
    /// The last row of the snapshot is the last of its table too.
    pub last_of_table: bool,
}

/// The last of the source's streamed events ahead of a snapshot, which only the segments' files can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastStreamed {
    /// The version of the log that was searched.
    pub version: Sequence,
    /// `None` if there was no such event.
    pub time: Option<Instant>,
    pub coordinate: Coordinate,
}

/// A row of the connector's signal table that asks for a blocking snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotSignal {
    pub coordinate: Coordinate,
    pub time: Instant,
    /// The regular expressions that name the tables.
    pub data_collections: Vec<String>,
    /// Whether it gives a condition on the rows of any table.
    pub is_filtered: bool,
}

impl Snapshots {
    pub fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.signals.is_empty() && self.read_incrementally.is_empty()
    }

    pub fn join(&mut self, other: &Self) {
        for snapshot in &other.taken {
            self.at(snapshot.coordinate, snapshot.began).join(snapshot);
        }
        for signal in &other.signals {
            if !self.signals.contains(signal) {
                self.signals.push(signal.clone());
            }
        }
        self.read_incrementally.extend(other.read_incrementally.iter().cloned());
    }

    /// The snapshot that an event with this coordinate and time belongs to. It is added if it is new.
    pub fn at(&mut self, coordinate: Coordinate, time: Instant) -> &mut Snapshot {
        let known = self.taken.iter().rposition(|snapshot| snapshot.may_have_sent(coordinate, time));
        let index = known.unwrap_or_else(|| {
            self.taken.push(Snapshot { coordinate, began: time, ..Snapshot::default() });
            self.taken.len() - 1
        });
        let snapshot = &mut self.taken[index];
        snapshot.began = snapshot.began.min(time);
        snapshot
    }
}

impl Snapshot {
    /// No snapshot is taken to last longer than this. A coordinate can come again once the binlog has restarted.
    const LONGEST: i64 = 30 * DAY;

    fn may_have_sent(&self, coordinate: Coordinate, time: Instant) -> bool {
        self.coordinate == coordinate && time.0.abs_diff(self.began.0) <= Self::LONGEST.unsigned_abs()
    }

    pub fn rows_of(&self, table: &TableName) -> Option<&SnapshotRows> {
        let index = self.tables.binary_search_by(|rows| rows.table.cmp(table)).ok()?;
        Some(&self.tables[index])
    }

    pub fn add_rows(&mut self, rows: &SnapshotRows) {
        match self.tables.binary_search_by(|known| known.table.cmp(&rows.table)) {
            Ok(index) => self.tables[index].add(rows.earliest, rows.latest, rows.markers),
            Err(index) => self.tables.insert(index, rows.clone()),
        }
    }

    fn join(&mut self, other: &Self) {
        self.opened = self.opened.max(other.opened);
        self.lacks_server |= other.lacks_server;
        self.has_definitions |= other.has_definitions;
        self.ended_without_rows = self.ended_without_rows.max(other.ended_without_rows);
        self.has_last_row |= other.has_last_row;
        self.databases.extend(other.databases.iter().cloned());
        self.last_streamed = self.last_streamed.max(other.last_streamed);
        for rows in &other.tables {
            self.add_rows(rows);
        }
    }
}

impl SnapshotRows {
    pub fn add(&mut self, earliest: Instant, latest: Instant, markers: RowMarkers) {
        self.earliest = self.earliest.min(earliest);
        self.latest = self.latest.max(latest);
        self.markers.first_of_snapshot |= markers.first_of_snapshot;
        self.markers.first_of_table |= markers.first_of_table;
        self.markers.middle |= markers.middle;
        self.markers.last_of_table |= markers.last_of_table;
    }
}

impl RowMarkers {
    /// Whether the connector is one that marks the table's last row. The only row of a snapshot's first table is
    /// marked as the snapshot's first, and as nothing else.
    pub fn promise_a_last_row(self) -> bool {
        self.first_of_table || (self.first_of_snapshot && self.middle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn account(time: i64, markers: RowMarkers) -> Snapshots {
        let mut snapshots = Snapshots::default();
        let time = Instant(time);
        let rows = SnapshotRows { table: TableName::new("shop", "t"), earliest: time, latest: time, markers };
        snapshots.at((1, 4, 0).into(), time).add_rows(&rows);
        snapshots
    }

    #[test]
    fn neither_order_nor_redelivery_changes_the_joined_account() {
        let first = account(10, RowMarkers { first_of_table: true, ..RowMarkers::default() });
        let last = account(20, RowMarkers { last_of_table: true, ..RowMarkers::default() });
        let [in_order, redelivered] = [vec![&first, &last], vec![&last, &first, &last]].map(|parts| {
            let mut joined = Snapshots::default();
            parts.into_iter().for_each(|part| joined.join(part));
            joined
        });
        assert_eq!(in_order, redelivered);
        assert_eq!(in_order.taken.len(), 1);
        assert_eq!(in_order.taken[0].began, Instant(10));
    }
}
