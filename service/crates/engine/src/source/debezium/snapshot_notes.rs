//! Notes what the events of one collector show of the connector's snapshots.

use serde::Deserialize;
use serde_json::Value;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName};

use super::envelope::{SourceBlock, non_empty};
use crate::log::{Event, RowMarkers, SnapshotRows, SnapshotSignal, Snapshots};

const SIGNAL_TYPE: &str = "execute-snapshot";
/// A signal's row is its id, its type and at most 2,048 characters of data, and no longer row is searched.
const LONGEST_SIGNAL_ROW: usize = 4096;

#[derive(Default)]
pub struct SnapshotNotes {
    snapshots: Snapshots,
    /// The rows of the table that a snapshot is sending. They are gathered here, so that a row costs no search.
    open_rows: Option<OpenRows>,
}

struct OpenRows {
    coordinate: Coordinate,
    rows: SnapshotRows,
}

impl OpenRows {
    /// A tool that imitates the connector may give each row a coordinate of its own.
    fn is_continued_by(&self, event: &Event<'_>, table: &TableName, markers: RowMarkers) -> bool {
        let is_first = markers.first_of_snapshot || markers.first_of_table;
        let follows_at_once = event.time.0.abs_diff(self.rows.latest.0) <= SECOND.unsigned_abs();
        let goes_on = !is_first && !self.rows.markers.last_of_table && follows_at_once;
        self.rows.table == *table && (self.coordinate == event.coordinate || goes_on)
    }
}

impl SnapshotNotes {
    pub fn note_schema_change(&mut self, source: &SourceBlock<'_>, coordinate: Coordinate, time: Instant) {
        if source.is_streamed() || source.snapshot_phase() == "incremental" || coordinate.is_blank() {
            return;
        }
        let snapshot = self.snapshots.at(coordinate, time);
        snapshot.lacks_server |= source.lacks_server();
        snapshot.databases.extend(non_empty(&source.db).map(str::to_owned));
        if non_empty(&source.table).is_some() {
            snapshot.has_definitions = true;
        } else {
            snapshot.opened = snapshot.opened.max(Some(time));
        }
        if source.ends_snapshot() {
            snapshot.ended_without_rows = snapshot.ended_without_rows.max(Some(time));
        }
    }

    #[inline]
    pub fn note_row(&mut self, source: &SourceBlock<'_>, table: &TableName, event: &Event<'_>) {
        match event.op {
            Op::Create => self.snapshots.signals.extend(blocking_signal(event)),
            // A row that is not marked as a snapshot's, or has no coordinate, cannot be told from those of another.
            Op::Read if !source.is_streamed() && !event.coordinate.is_blank() => self.note_read(source, table, event),
            Op::IncrementalRead if !self.snapshots.read_incrementally.contains(table) => {
                self.snapshots.read_incrementally.insert(table.clone());
            }
            _ => {}
        }
    }

    fn note_read(&mut self, source: &SourceBlock<'_>, table: &TableName, event: &Event<'_>) {
        let markers = markers_of(source.snapshot_phase());
        let coordinate = match &mut self.open_rows {
            Some(open) if open.is_continued_by(event, table, markers) => {
                open.rows.add(event.time, event.time, markers);
                open.coordinate
            }
            _ => {
                self.close_rows();
                let rows = SnapshotRows { table: table.clone(), earliest: event.time, latest: event.time, markers };
                self.open_rows = Some(OpenRows { coordinate: event.coordinate, rows });
                let snapshot = self.snapshots.at(event.coordinate, event.time);
                snapshot.lacks_server |= source.lacks_server();
                snapshot.databases.insert(table.database.clone());
                event.coordinate
            }
        };
        if source.ends_snapshot() {
            self.snapshots.at(coordinate, event.time).has_last_row = true;
        }
    }

    fn close_rows(&mut self) {
        if let Some(OpenRows { coordinate, rows }) = self.open_rows.take() {
            self.snapshots.at(coordinate, rows.earliest).add_rows(&rows);
        }
    }

    pub fn finish(mut self) -> Snapshots {
        self.close_rows();
        self.snapshots
    }
}

fn markers_of(phase: &str) -> RowMarkers {
    let none = RowMarkers::default();
    match phase {
        "first" => RowMarkers { first_of_snapshot: true, ..none },
        "first_in_data_collection" => RowMarkers { first_of_table: true, ..none },
        "last" | "last_in_data_collection" => RowMarkers { last_of_table: true, ..none },
        _ => RowMarkers { middle: true, ..none },
    }
}

/// A row of the connector's signal table. That table may have any name.
#[derive(Deserialize)]
struct SignalRow {
    #[serde(rename = "type")]
    signal_type: String,
    /// A [`SignalData`], as JSON.
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SignalData {
    #[serde(rename = "type")]
    snapshot_type: String,
    data_collections: Vec<String>,
    additional_conditions: Option<Vec<Value>>,
    additional_condition: Option<Value>,
}

/// The request for a blocking snapshot that an insert makes, if it makes one.
fn blocking_signal(event: &Event<'_>) -> Option<SnapshotSignal> {
    let image = event.after.filter(|image| image.len() <= LONGEST_SIGNAL_ROW && image.contains(SIGNAL_TYPE))?;
    let row: SignalRow = serde_json::from_str(image).ok()?;
    let data: SignalData = serde_json::from_str(&row.data).ok()?;
    if row.signal_type != SIGNAL_TYPE || !data.snapshot_type.eq_ignore_ascii_case("blocking") {
        return None;
    }
    let has_conditions = data.additional_conditions.is_some_and(|conditions| !conditions.is_empty());
    Some(SnapshotSignal {
        coordinate: event.coordinate,
        time: event.time,
        data_collections: data.data_collections,
        is_filtered: has_conditions || data.additional_condition.is_some(),
    })
}
