//! A segment's events in memory.

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Int64Type, UInt8Type, UInt32Type, UInt64Type};
use snapflight_core::Instant;
use snapflight_core::generation::Span;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;

/// One change to one row, as it is stored.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub op: Op,
    pub coordinate: Coordinate,
    pub time: Instant,
    /// The Kafka offset, or zero.
    pub offset: u64,
    /// The event's line in its change file.
    pub line: u32,
    pub transaction: Option<&'a str>,
    /// The SQL that made the change, where the source logs it. Of a statement's rows, the first may be the only one to have it.
    pub statement: Option<&'a str>,
    /// The row before the change, as the JSON object that arrived.
    pub before: Option<&'a str>,
    /// The row after the change, as the JSON object that arrived.
    pub after: Option<&'a str>,
}

/// Where and when a segment's events happened, with one value for each event in every column.
pub struct EventHeaders {
    pub op: Vec<Op>,
    file: ScalarBuffer<u32>,
    pos: ScalarBuffer<u64>,
    row: ScalarBuffer<u32>,
    pub time: ScalarBuffer<i64>,
    pub offset: ScalarBuffer<u64>,
    /// Indexes into the segment's list of change files.
    pub origin: ScalarBuffer<u32>,
    pub line: ScalarBuffer<u32>,
}

impl EventHeaders {
    /// The memory that one event takes in all columns together.
    pub const BYTES_PER_EVENT: usize = 41;

    pub fn coordinate(&self, row: usize) -> Coordinate {
        Coordinate { file: self.file[row], pos: self.pos[row], row: self.row[row] }
    }

    /// Gives all events the span's earliest time, and coordinates that count up from its first.
    pub(super) fn date_by(&mut self, span: &Span) {
        let events = self.op.len();
        self.file = vec![span.first.file; events].into();
        self.pos = vec![span.first.pos; events].into();
        self.row = (span.first.row..=u32::MAX).take(events).collect();
        self.time = vec![span.earliest.0; events].into();
    }
}

/// All events of a segment, column by column.
pub struct Events {
    pub headers: EventHeaders,
    pub transaction: StringArray,
    /// A file of an earlier format has no such column.
    pub statement: Option<StringArray>,
    pub before: StringArray,
    pub after: StringArray,
}

impl Events {
    /// Takes the columns of a segment's file. Returns `None` if one is missing or does not hold what it should.
    pub(super) fn from_batch(batch: &RecordBatch) -> Option<Self> {
        let stored_ops = number_column::<UInt8Type>(batch, "op")?;
        let headers = EventHeaders {
            op: stored_ops.iter().map(|byte| Op::from_stored(*byte)).collect::<Option<_>>()?,
            file: number_column::<UInt32Type>(batch, "file")?,
            pos: number_column::<UInt64Type>(batch, "pos")?,
            row: number_column::<UInt32Type>(batch, "row")?,
            time: number_column::<Int64Type>(batch, "time")?,
            offset: number_column::<UInt64Type>(batch, "offset")?,
            origin: number_column::<UInt32Type>(batch, "origin")?,
            line: number_column::<UInt32Type>(batch, "line")?,
        };
        Some(Self {
            headers,
            transaction: text_column(batch, "transaction")?,
            statement: text_column(batch, "statement"),
            before: text_column(batch, "before")?,
            after: text_column(batch, "after")?,
        })
    }

    pub fn event(&self, row: usize) -> Event<'_> {
        Event {
            op: self.headers.op[row],
            coordinate: self.headers.coordinate(row),
            time: Instant(self.headers.time[row]),
            offset: self.headers.offset[row],
            line: self.headers.line[row],
            transaction: text_at(&self.transaction, row),
            statement: self.statement.as_ref().and_then(|column| text_at(column, row)),
            before: text_at(&self.before, row),
            after: text_at(&self.after, row),
        }
    }
}

fn number_column<T: ArrowPrimitiveType>(batch: &RecordBatch, name: &str) -> Option<ScalarBuffer<T::Native>> {
    Some(batch.column_by_name(name)?.as_primitive_opt::<T>()?.values().clone())
}

fn text_column(batch: &RecordBatch, name: &str) -> Option<StringArray> {
    batch.column_by_name(name)?.as_string_opt::<i32>().cloned()
}

fn text_at(column: &StringArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row))
}
