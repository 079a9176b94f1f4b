//! What a commit holds, as stored. `docs/state.md` describes the layout. Changing a type here, or one that it holds,
//! changes the format: raise [`FORMAT`], keep reading the old one, and add a fixture.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::position::Sequence;
use snapflight_core::wire::{Hint, ValueForms};
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

pub const FORMAT: u32 = 2;

/// Any stored JSON document.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { format: FORMAT, content }).map_err(Error::internal)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], file: &str) -> Result<T> {
    let newer = |format| {
        Error::invalid(format!("{file} has format {format}, and this snapflight reads up to {FORMAT}; upgrade it"))
    };
    match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(stored) if stored.format <= FORMAT => Ok(stored.content),
        Ok(stored) => Err(newer(stored.format)),
        Err(error) => match serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(bytes) {
            Ok(stored) if stored.format > FORMAT => Err(newer(stored.format)),
            _ => Err(damaged_state(file, error)),
        },
    }
}

pub fn damaged_state(file: &str, problem: impl std::fmt::Display) -> Error {
    ErrorKind::Damaged.error(format!("{file} is damaged ({problem}); restore it, or start with an empty --state"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// Unique, so that a writer can tell its own commit from another's.
    pub id: String,
    pub files: Vec<FileRecord>,
    pub segments: Vec<Arc<Segment>>,
    pub ddl: Vec<Arc<Ddl>>,
    /// Where and when the schema-change events were, those that concern no table included.
    pub ddl_spans: Vec<Span>,
    /// These replace earlier rejects of the commit's files.
    pub rejects: Vec<Arc<Reject>>,
    /// Numbered on from those of earlier commits.
    pub layouts: Vec<Arc<Layout>>,
    pub exports: Vec<Arc<Export>>,
    /// Folders of exports that are gone, or that `exports` records anew.
    pub removed_exports: Vec<String>,
    /// Up to when the commit shows the source's changes to have arrived.
    pub watermark: Option<Instant>,
    /// The segments whose events are now in `segments`.
    pub replaced: Vec<String>,
    /// Files whose earlier rejects no longer count.
    pub cleared: Vec<String>,
    /// The next offset to read of each Kafka partition.
    pub offsets: BTreeMap<String, u64>,
    pub gaps: Vec<Gap>,
    /// Each replaces an earlier one for its table and export.
    pub verdicts: Vec<Verification>,
    /// Of the managed log: documents by kind and name. Null removes one.
    pub objects: BTreeMap<String, BTreeMap<Arc<str>, Option<RawDocument>>>,
}

/// A definition, a stream's offset or the record of a run. The log does not look into it.
pub type RawDocument = Arc<serde_json::value::RawValue>;

impl Commit {
    /// Joins the shares that were collected side by side.
    pub fn of(shares: Vec<Self>) -> Self {
        let mut commit = Self::default();
        for share in shares {
            commit.files.extend(share.files);
            commit.segments.extend(share.segments);
            commit.ddl.extend(share.ddl);
            commit.ddl_spans.extend(share.ddl_spans);
            commit.rejects.extend(share.rejects);
        }
        Self { watermark: commit.newest(), ..commit }
    }

    /// The latest source time of its streamed events and finished snapshots.
    pub fn newest(&self) -> Option<Instant> {
        let spans = self.segments.iter().flat_map(|segment| &segment.spans).chain(&self.ddl_spans);
        let snapshots = self.segments.iter().filter_map(|segment| segment.snapshot_ended);
        spans.filter(|span| span.streamed).map(|span| span.latest).chain(snapshots).max()
    }
}

/// Messages of a Kafka partition that were gone before they were read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    /// `<topic>+<partition>`.
    pub origin: String,
    /// The first instant that they may have been of. `None` if the partition had never been read.
    pub from: Option<Instant>,
    pub to: Instant,
}

/// What comparing an export with the one before it, and the changes between, has shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub table: TableName,
    /// The later export's folder.
    pub export: String,
    /// How many events the comparison had. With more, it is made again.
    pub events: u64,
    pub differences: u64,
}

/// A change file that has been read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileRecord {
    pub path: String,
    pub version: String,
    pub read: Prefix,
    /// How many events its last reading took, and when by the server's clock.
    pub events: u64,
    pub committed: Instant,
}

/// The start of a file's text, all of whose events are in the log. If the file grows, reading resumes after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    pub bytes: u64,
    pub lines: u32,
    pub checksum: u32,
}

/// One Parquet file of one table's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: String,
    /// The last commit that brought any of its events.
    #[serde(default)]
    pub arrived: Sequence,
    /// Whether its file was written before its commit's place and time were known. The events then have the time of
    /// its one span, and count up from that span's first coordinate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dated_by_span: bool,
    pub table: TableName,
    pub rows: u32,
    pub file_bytes: u64,
    pub checksum: u32,
    /// The length of all row images as text.
    pub image_bytes: u64,
    pub spans: Vec<Span>,
    /// When the last snapshot that ends in this segment was taken.
    pub snapshot_ended: Option<Instant>,
    /// Whether it holds rows of a consistent snapshot.
    pub has_snapshot: bool,
    /// Whether any streamed event has a fraction of a second.
    pub has_fractions: bool,
    pub fields: Vec<FieldSummary>,
    /// The columns of the records' keys, where they had any.
    pub key: Vec<String>,
    /// The change files that the events came from.
    pub origins: Vec<String>,
    /// (prefix, lowest, highest number) of the transaction ids. `None` if they have no such summary.
    pub transactions: Option<Vec<(String, u64, u64)>>,
}

impl Segment {
    /// What names its events in a cache key.
    pub fn content(&self) -> (&str, Option<&Span>) {
        (&self.id, self.spans.first().filter(|_| self.dated_by_span))
    }

    pub fn earliest(&self) -> Instant {
        self.spans.iter().map(|span| span.earliest).min().unwrap_or(Instant::MAX)
    }

    pub fn latest(&self) -> Instant {
        self.spans.iter().map(|span| span.latest).max().unwrap_or(Instant::MIN)
    }

    pub fn path(&self) -> String {
        format!("segments/{}.parquet", self.id)
    }

    pub fn may_hold_transaction(&self, id: &str) -> bool {
        let Some(ranges) = &self.transactions else { return true };
        split_number(id).is_some_and(|(prefix, number)| {
            ranges.iter().any(|(other, lowest, highest)| other == prefix && (lowest..=highest).contains(&&number))
        })
    }
}

pub const MOST_TRANSACTION_PREFIXES: usize = 16;

/// A transaction id as its prefix and its trailing number.
pub fn split_number(id: &str) -> Option<(&str, u64)> {
    let prefix = id.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((prefix, id[prefix.len()..].parse().ok()?))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldSummary {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
    pub seen: ValueForms,
    /// The times of the first and the last event that had it, unless all of them did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub present: Option<(Instant, Instant)>,
}

/// Input that could not be read as an event.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reject {
    pub file: String,
    /// Whether `file` is a copy of the input under the log's own folder, and not a change file.
    pub stored: bool,
    pub line: u32,
    pub reason: String,
    /// The start of the text.
    pub text: String,
    pub table: Option<TableName>,
    /// The last instant that the loss cannot affect, where the file tells.
    pub safe_until: Option<Instant>,
}

/// A table's columns in an export's manifest. Most exports repeat those of the day before.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub table: TableName,
    pub columns: Vec<ManifestColumn>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestColumn {
    pub name: String,
    pub mysql_type: String,
    pub precision: Option<u32>,
    pub time_digits: Option<u8>,
}

/// A complete export task.
#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    pub task: String,
    /// Relative to the exports folder.
    pub folder: String,
    /// A checksum of the manifests' names and sizes.
    pub version: u32,
    /// `snapshotTime`, else `taskStartTime`.
    pub started: Instant,
    /// For each complete table: its layout, and how many microseconds after `started` its window closes.
    pub tables: Vec<(u32, i64)>,
    pub unfinished: Vec<TableName>,
}
