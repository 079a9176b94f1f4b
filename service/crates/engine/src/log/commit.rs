//! What a commit holds. Every type here is stored as JSON, so changing one changes the format (see `versioned`).

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName};

use super::arrival_notes::{ArrivalNotes, SinkRecords};
use super::segment::Segment;
use super::snapshots::Snapshots;

/// The change from one version of a log to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// A unique id, by which a writer tells its own commit from another's.
    pub id: String,
    /// The change files that were read. Their earlier rejects no longer count.
    pub files: Vec<FileRecord>,
    pub segments: Vec<Arc<Segment>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written_bases: Vec<Arc<WrittenBase>>,
    /// More rows of the bases that are being read from MySQL.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partial_bases: Vec<PartialBase>,
    pub ddl: Vec<Arc<Ddl>>,
    /// Where and when the schema-change events were, those that concern no table included, and when the heartbeats.
    pub ddl_spans: Vec<Span>,
    #[serde(skip_serializing_if = "Snapshots::is_empty")]
    pub snapshots: Snapshots,
    pub rejects: Vec<Arc<Reject>>,
    /// New layouts, which are numbered on from those of earlier commits.
    pub layouts: Vec<Arc<Layout>>,
    pub exports: Vec<Arc<Export>>,
    /// The folders of exports that are gone, or that `exports` records anew.
    pub removed_exports: Vec<String>,
    /// The source time up to which this commit shows all changes to have arrived.
    pub watermark: Option<Instant>,
    /// The ids of the segments that compaction has joined into `segments`.
    pub replaced: Vec<String>,
    /// Further files whose earlier rejects no longer count.
    pub cleared: Vec<String>,
    /// The next offset to read of each Kafka partition.
    pub offsets: BTreeMap<String, u64>,
    pub gaps: Vec<Gap>,
    #[serde(skip_serializing_if = "ArrivalNotes::is_empty")]
    pub arrival: ArrivalNotes,
    /// New verifications, each of which replaces an earlier one for its table and export.
    #[serde(rename = "verdicts")]
    pub verifications: Vec<Verification>,
    /// The changed documents, by kind and name. `None` removes a document.
    #[serde(rename = "objects")]
    pub documents: BTreeMap<String, BTreeMap<Arc<str>, Option<RawDocument>>>,
}

/// The JSON of a definition, a stream's offset, a task's run or a place in the binlog. The log does not look into it.
pub type RawDocument = Arc<serde_json::value::RawValue>;

impl Commit {
    /// Joins the files, events and rejects of commits that were collected side by side, and drops their other fields.
    /// The watermark is the time of the newest event.
    pub fn merge(parts: Vec<Self>) -> Self {
        let mut merged = Self::default();
        for part in parts {
            merged.files.extend(part.files);
            merged.segments.extend(part.segments);
            merged.ddl.extend(part.ddl);
            merged.ddl_spans.extend(part.ddl_spans);
            merged.snapshots.join(&part.snapshots);
            merged.rejects.extend(part.rejects);
            merged.arrival.apply(&part.arrival);
        }
        merged.watermark = merged.newest();
        merged
    }

    /// Where and when the commit's schema changes and events were.
    pub(super) fn spans(&self) -> impl Iterator<Item = &Span> {
        self.ddl_spans.iter().chain(self.segments.iter().flat_map(|segment| &segment.spans))
    }

    /// The latest source time of the commit's streamed events and finished snapshots.
    pub fn newest(&self) -> Option<Instant> {
        let streamed_times = self.spans().filter(|span| span.streamed).map(|span| span.latest);
        let snapshot_times = self.segments.iter().filter_map(|segment| segment.snapshot_ended);
        streamed_times.chain(snapshot_times).max()
    }

    /// Whether the commit only rewrites events that earlier commits brought.
    pub(super) fn is_compaction(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// The files of which the rejects that earlier commits recorded no longer count.
    pub(super) fn cleared_files(&self) -> impl Iterator<Item = &String> {
        self.files.iter().map(|read| &read.path).chain(&self.cleared)
    }
}

/// All rows of a table, which were read from MySQL or written down from the log. Later reads start from them.
#[derive(Debug, Serialize, Deserialize)]
pub struct WrittenBase {
    pub table: TableName,
    /// Where rows were read while MySQL went on changing them, the instant before which they show every change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_from: Option<Instant>,
    /// The rows show no change after this instant.
    pub usable_from: Instant,
    /// The rows show the events ahead of this coordinate. All others are replayed on them.
    pub end: Coordinate,
    /// One insert for each row. In a managed table it has the position, time and transaction of the event that wrote it.
    pub segments: Vec<Arc<Segment>>,
}

/// Rows of a base that is not whole yet. The log keeps them, so that its reading can go on after a restart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartialBase {
    pub table: TableName,
    /// Whether the rows follow those that the log has. If not, they replace them.
    pub continues: bool,
    pub segments: Vec<Arc<Segment>>,
}

/// Messages of a Kafka partition, or files of the binlog, that were gone before they were read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    /// The partition, as `<topic>+<partition>`, or `the binlog`.
    pub origin: String,
    /// The earliest source time that the messages may have had, or `None` if the partition had never been read.
    pub from: Option<Instant>,
    pub to: Instant,
}

/// What comparing an export with the one before it, and the changes between, has shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub table: TableName,
    /// The later export's folder.
    pub export: String,
    /// How many events the comparison had. When there are more, it is made again.
    pub events: u64,
    pub differences: u64,
    /// When the base that the export was compared with became usable. A log of format 2 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Instant>,
    /// Whether the export lacks rows, and also has fewer files than the one before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_parts: bool,
}

/// A change file that has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileRecord {
    pub path: String,
    /// The file's [version](crate::storage::file_version) when it was read.
    pub version: String,
    pub read: Prefix,
    /// How many events the file's last reading took.
    pub events: u64,
    /// When that reading was committed, by the server's clock.
    pub committed: Instant,
    /// What the file holds, if a sink has named it after an offset and all of it could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<SinkRecords>,
}

/// The start of a file's text, all of whose events are in the log. If the file grows, reading resumes after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    pub bytes: u64,
    pub lines: u32,
    pub checksum: u32,
}

/// Input that could not be read as an event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reject {
    pub file: String,
    /// Whether `file` is a copy of the input under the log's own folder, and not a change file.
    pub stored: bool,
    pub line: u32,
    pub reason: String,
    /// The start of the rejected text.
    pub text: String,
    pub table: Option<TableName>,
    /// The last instant that the loss cannot affect, where the file tells.
    pub safe_until: Option<Instant>,
}

/// A table's columns in an export's manifest. Exports share layouts, as most repeat those of the day before.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub table: TableName,
    pub columns: Vec<ManifestColumn>,
}

/// A column as an export's manifest describes it.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestColumn {
    pub name: String,
    pub mysql_type: String,
    pub precision: Option<u32>,
    pub time_digits: Option<u8>,
}

/// An export task that has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    pub task: String,
    /// The task's folder, relative to the exports folder.
    pub folder: String,
    /// A checksum of the manifests' names and sizes.
    pub version: u32,
    /// The manifest's `snapshotTime`, or else its `taskStartTime`.
    pub started: Instant,
    pub tables: Vec<CompleteTable>,
    /// The tables that the task lists and did not complete.
    pub unfinished: Vec<TableName>,
    /// The name of the cluster that was exported, where `sourceArn` tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// How many data files the manifest shows each of `tables` to have at least. Zeros at the end are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub least_files: Vec<u32>,
    /// Whether some of the `unfinished` tables are so only because their files are still being copied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_arriving: bool,
    /// Whether the task was seen to have `_SUCCESS` files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_success_files: bool,
}

/// A table that an export holds in full. It is stored as the pair `[layout, delay_micros]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u32, i64)", into = "(u32, i64)")]
pub struct CompleteTable {
    /// The number of the table's layout among all layouts of the log.
    pub layout: u32,
    /// How long after [`Export::started`] the table's window closes.
    pub delay_micros: i64,
}

impl From<(u32, i64)> for CompleteTable {
    fn from((layout, delay_micros): (u32, i64)) -> Self {
        Self { layout, delay_micros }
    }
}

impl From<CompleteTable> for (u32, i64) {
    fn from(table: CompleteTable) -> Self {
        (table.layout, table.delay_micros)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use snapflight_core::wire::ValueForms;

    use super::*;
    use crate::log::TimeRange;

    #[test]
    fn a_commit_keeps_its_stored_names_and_tuples() {
        let table = TableName::new("shop", "orders");
        let stored = json!({
            "id": "a", "files": [],
            "segments": [{
                "id": "b", "arrived": 1, "table": table, "rows": 2, "file_bytes": 3, "checksum": 4, "image_bytes": 5,
                "spans": [], "snapshot_ended": null, "has_snapshot": false, "has_fractions": false,
                "fields": [{"name": "id", "seen": ValueForms::default(), "present": [Instant(6), Instant(7)]}],
                "key": [], "origins": [], "transactions": [["uuid:", 8, 9]],
            }],
            "ddl": [], "ddl_spans": [], "rejects": [], "layouts": [],
            "exports": [{
                "task": "c", "folder": "d", "version": 1, "started": Instant(2), "tables": [[3, -4]], "unfinished": [],
            }],
            "removed_exports": [], "watermark": null, "replaced": [], "cleared": [], "offsets": {}, "gaps": [],
            "verdicts": [{"table": table, "export": "d", "events": 1, "differences": 0}],
            "objects": {"task": {"dropped": null, "kept": {"a": 1}}},
        })
        .to_string();
        let commit: Commit = serde_json::from_str(&stored).unwrap();
        assert_eq!(serde_json::to_string(&commit).unwrap(), stored);

        let segment = &commit.segments[0];
        assert_eq!(segment.fields[0].present, Some(TimeRange { first: Instant(6), last: Instant(7) }));
        let held = ["uuid:7", "uuid:8", "uuid:9", "uuid:10", "other:8"].map(|id| segment.may_hold_transaction(id));
        assert_eq!(held, [false, true, true, false, false]);
        assert!(matches!(commit.exports[0].tables[..], [CompleteTable { layout: 3, delay_micros: -4 }]));
    }
}
