//! The summary of a segment, by which a read is planned without opening the segment's file.
//!
//! Commits store these summaries as JSON, so changing one changes the format (see `versioned`).

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use snapflight_core::generation::Span;
use snapflight_core::position::Sequence;
use snapflight_core::wire::{Hint, ValueForms};
use snapflight_core::{Instant, TableName};

use super::transaction_ranges::TransactionRanges;

/// A segment is full when it has this many events.
pub const MAX_SEGMENT_ROWS: usize = 32_768;
/// A segment is full when its row images have reached this length. The last event may take it beyond.
pub const MAX_SEGMENT_IMAGE_BYTES: usize = 16 << 20;

/// The summary of one Parquet file of one table's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub id: String,
    /// The last commit that brought any of the events.
    #[serde(default)]
    pub arrived: Sequence,
    /// Whether the file was written before its commit's position and time were known. The events then have the time of
    /// the segment's one span, and count up from that span's first coordinate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dated_by_span: bool,
    pub table: TableName,
    pub rows: u32,
    pub file_bytes: u64,
    /// Where the file was first written, if that was within a pack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack: Option<PackPlace>,
    /// The file, until `store_segments` has written it. No segment is committed before that.
    #[serde(skip)]
    pub unstored_file: Option<Bytes>,
    /// The CRC-32 of the file as it was first written.
    pub checksum: u32,
    /// The length of all row images and statements as text.
    pub image_bytes: u64,
    /// By how many the events that set no current row grow with this segment: one for an update, and two for a delete.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub outdates: u32,
    pub spans: Vec<Span>,
    /// When the last snapshot that ends in this segment was taken.
    pub snapshot_ended: Option<Instant>,
    /// Whether the segment holds rows of a consistent snapshot.
    pub has_snapshot: bool,
    /// Whether the time of any streamed event has a fraction of a second.
    pub has_fractions: bool,
    /// Whether the events were written with `foreign_key_checks=0`, under which nothing cascades.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_foreign_keys: bool,
    pub fields: Vec<FieldSummary>,
    /// The columns of the records' keys, where they had any.
    pub key: Vec<String>,
    /// The change files that the events came from.
    pub origins: Vec<String>,
    /// The ranges of the transaction ids, or `None` if the ids have no such summary.
    pub transactions: Option<TransactionRanges>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// Where a segment's file starts in a pack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackPlace {
    pub id: String,
    pub offset: u64,
}

impl PackPlace {
    /// The pack's path, relative to the log's folder.
    pub(super) fn path(&self) -> String {
        format!("segments/{}.pack", self.id)
    }
}

/// What names a segment's events in a cache key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentContent<'a> {
    pub id: &'a str,
    /// The span that gives the events their positions and time, if the file does not. The same file has other events
    /// when a commit is tried again under another span.
    pub dating_span: Option<&'a Span>,
}

impl Segment {
    pub(super) fn new_id() -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }

    pub fn content(&self) -> SegmentContent<'_> {
        let dating_span = if self.dated_by_span { self.spans.first() } else { None };
        SegmentContent { id: &self.id, dating_span }
    }

    pub fn earliest(&self) -> Instant {
        self.spans.iter().map(|span| span.earliest).min().unwrap_or(Instant::MAX)
    }

    pub fn latest(&self) -> Instant {
        self.spans.iter().map(|span| span.latest).max().unwrap_or(Instant::MIN)
    }

    /// The file's own path, relative to the log's folder. Nothing lies there while the file is in a pack.
    pub fn path(&self) -> String {
        format!("segments/{}.parquet", self.id)
    }

    /// The range of the numbers that follow `prefix` in the transaction ids, if they have a summary and any has it.
    pub fn transaction_numbers(&self, prefix: &str) -> Option<RangeInclusive<u64>> {
        self.transactions.as_ref()?.numbers(prefix)
    }

    /// Returns false only if the segment has no event of the transaction.
    pub fn may_hold_transaction(&self, id: &str) -> bool {
        self.transactions.as_ref().is_none_or(|ranges| ranges.covers(id))
    }
}

/// What a segment's row images show about one field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldSummary {
    pub name: String,
    /// What the events' own schema says about the field's type, if they had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
    pub seen: ValueForms,
    /// The times of the first and the last event that had the field, or `None` if all events had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub present: Option<TimeRange>,
}

/// An inclusive range of source times. It is stored as the pair `[first, last]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Instant, Instant)", into = "(Instant, Instant)")]
pub struct TimeRange {
    pub first: Instant,
    pub last: Instant,
}

impl TimeRange {
    /// The range of no time at all, which changes nothing in a [`Self::union`].
    pub const EMPTY: Self = Self { first: Instant::MAX, last: Instant::MIN };

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The smallest range that holds both.
    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}

impl From<(Instant, Instant)> for TimeRange {
    fn from((first, last): (Instant, Instant)) -> Self {
        Self { first, last }
    }
}

impl From<TimeRange> for (Instant, Instant) {
    fn from(range: TimeRange) -> Self {
        (range.first, range.last)
    }
}
