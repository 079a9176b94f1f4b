//! The Parquet form of a segment.
//!
//! Row images are stored as the JSON that arrived. Their types may be settled only by a schema change, an export or a
//! setting that comes later, so they are applied on reading, and nothing is lost to a wrong guess.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, StringBuilder, UInt8Array, UInt32Array, UInt64Array,
};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Int64Type, UInt8Type, UInt32Type, UInt64Type};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use snapflight_core::generation::Span;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Error, Instant, Result};

use super::format::{Segment, damaged_state};
use crate::context::Context;
use crate::storage::Folder;

pub const MOST_ROWS: usize = 32_768;
pub const MOST_IMAGE_BYTES: usize = 16 << 20;

/// One event as it is stored.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub op: Op,
    pub coordinate: Coordinate,
    pub time: Instant,
    /// The Kafka offset, or zero.
    pub offset: u64,
    pub line: u32,
    pub transaction: Option<&'a str>,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

/// Events are encoded this much at a time, so that their text is still in the processor's cache.
const PENDING_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Pending {
    op: Vec<u8>,
    file: Vec<u32>,
    pos: Vec<u64>,
    row: Vec<u32>,
    time: Vec<i64>,
    offset: Vec<u64>,
    origin: Vec<u32>,
    line: Vec<u32>,
    transaction: StringBuilder,
    before: StringBuilder,
    after: StringBuilder,
}

impl Pending {
    fn batch(mut self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("op", Arc::new(UInt8Array::from(self.op)) as ArrayRef, false),
            ("file", Arc::new(UInt32Array::from(self.file)), false),
            ("pos", Arc::new(UInt64Array::from(self.pos)), false),
            ("row", Arc::new(UInt32Array::from(self.row)), false),
            ("time", Arc::new(Int64Array::from(self.time)), false),
            ("offset", Arc::new(UInt64Array::from(self.offset)), false),
            ("origin", Arc::new(UInt32Array::from(self.origin)), false),
            ("line", Arc::new(UInt32Array::from(self.line)), false),
            ("transaction", Arc::new(self.transaction.finish()), true),
            ("before", Arc::new(self.before.finish()), true),
            ("after", Arc::new(self.after.finish()), true),
        ])?)
    }
}

#[derive(Default)]
pub struct SegmentWriter {
    pending: Pending,
    /// Made at the first write. After a failure it is the error.
    parquet: Option<Result<ArrowWriter<Vec<u8>>>>,
    pub rows: usize,
    pub image_bytes: usize,
}

impl SegmentWriter {
    /// `origin` is an index into the segment's list of change files.
    pub fn push(&mut self, event: &Event<'_>, origin: u32) {
        let pending = &mut self.pending;
        pending.op.push(event.op as u8);
        pending.file.push(event.coordinate.file);
        pending.pos.push(event.coordinate.pos);
        pending.row.push(event.coordinate.row);
        pending.time.push(event.time.0);
        pending.offset.push(event.offset);
        pending.origin.push(origin);
        pending.line.push(event.line);
        pending.transaction.append_option(event.transaction);
        pending.before.append_option(event.before);
        pending.after.append_option(event.after);
        self.rows += 1;
        self.image_bytes += event.before.map_or(0, str::len) + event.after.map_or(0, str::len);
        if pending.before.values_slice().len() + pending.after.values_slice().len() >= PENDING_BYTES {
            self.parquet = Some(self.encode());
        }
    }

    fn encode(&mut self) -> Result<ArrowWriter<Vec<u8>>> {
        let batch = std::mem::take(&mut self.pending).batch()?;
        let open = || {
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::try_new(-1)?))
                .set_data_page_size_limit(PENDING_BYTES / 2)
                .set_dictionary_enabled(false)
                .set_statistics_enabled(EnabledStatistics::None);
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))
        };
        let mut parquet = self.parquet.take().unwrap_or_else(|| open().map_err(Error::internal))?;
        parquet.write(&batch).map(|()| parquet).map_err(Error::internal)
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.encode()?.into_inner().map(Bytes::from).map_err(Error::internal)
    }
}

/// Where and when a segment's events happened.
pub struct EventHeaders {
    pub op: Vec<Op>,
    file: ScalarBuffer<u32>,
    pos: ScalarBuffer<u64>,
    row: ScalarBuffer<u32>,
    pub time: ScalarBuffer<i64>,
    pub offset: ScalarBuffer<u64>,
    pub origin: ScalarBuffer<u32>,
    pub line: ScalarBuffer<u32>,
}

impl EventHeaders {
    pub const BYTES_PER_EVENT: usize = 41;

    pub fn coordinate(&self, row: usize) -> Coordinate {
        Coordinate { file: self.file[row], pos: self.pos[row], row: self.row[row] }
    }
}

pub struct Events {
    pub headers: EventHeaders,
    pub transaction: StringArray,
    pub before: StringArray,
    pub after: StringArray,
}

impl Events {
    pub fn event(&self, row: usize) -> Event<'_> {
        let (headers, [transaction, before, after]) = (
            &self.headers,
            [&self.transaction, &self.before, &self.after].map(|texts| texts.is_valid(row).then(|| texts.value(row))),
        );
        let (op, coordinate, time) = (headers.op[row], headers.coordinate(row), Instant(headers.time[row]));
        Event { op, coordinate, time, offset: headers.offset[row], line: headers.line[row], transaction, before, after }
    }
}

/// A file that can lie where a segment's did, with the same events in other images. The commit's checksum does not
/// fit it, so it ends with that checksum and its own.
pub fn in_place_of(segment: &Segment, file: &[u8]) -> Bytes {
    [file, &segment.checksum.to_le_bytes(), &crc32fast::hash(file).to_le_bytes()].concat().into()
}

fn replacement(segment: &Segment, stored: Bytes) -> Option<Bytes> {
    let file = stored.slice(..stored.len().checked_sub(8)?);
    (in_place_of(segment, &file) == stored).then_some(file)
}

/// Fetches a segment, and hands its events to `work` off the I/O threads.
pub async fn read<T: Send + 'static>(
    context: &Context,
    log: &Folder,
    segment: &Segment,
    work: impl FnOnce(Events) -> Result<T> + Send + 'static,
) -> Result<T> {
    let path = log.path(&segment.path())?;
    let mut bytes = log.read_range(context, &path, None, 0..segment.file_bytes).await?;
    let (file, rows, dated) = (log.describe(&path), segment.rows as usize, segment.content().1.copied());
    if crc32fast::hash(&bytes) != segment.checksum {
        bytes =
            replacement(segment, log.read(&path).await?).ok_or_else(|| damaged_state(&file, "its checksum differs"))?;
    }
    let decode = move || {
        let mut events = events(bytes, rows)
            .ok_or_else(|| damaged_state(&file, "it is not the segment that its commit describes"))?;
        if let Some(Span { first, earliest, .. }) = dated {
            let headers = &mut events.headers;
            (headers.file, headers.pos) = (vec![first.file; rows].into(), vec![first.pos; rows].into());
            (headers.row, headers.time) = ((first.row..=u32::MAX).take(rows).collect(), vec![earliest.0; rows].into());
        }
        work(events)
    };
    context.compute(decode).await
}

fn events(bytes: Bytes, rows: usize) -> Option<Events> {
    fn numbers<T: ArrowPrimitiveType>(batch: &RecordBatch, name: &str) -> Option<ScalarBuffer<T::Native>> {
        Some(batch.column_by_name(name)?.as_primitive_opt::<T>()?.values().clone())
    }
    let batch = ParquetRecordBatchReader::try_new(bytes, rows).ok()?.next()?.ok().filter(|b| b.num_rows() == rows)?;
    let text = |name: &str| batch.column_by_name(name)?.as_string_opt::<i32>().cloned();
    let headers = EventHeaders {
        op: numbers::<UInt8Type>(&batch, "op")?.iter().map(|byte| Op::from_stored(*byte)).collect::<Option<_>>()?,
        file: numbers::<UInt32Type>(&batch, "file")?,
        pos: numbers::<UInt64Type>(&batch, "pos")?,
        row: numbers::<UInt32Type>(&batch, "row")?,
        time: numbers::<Int64Type>(&batch, "time")?,
        offset: numbers::<UInt64Type>(&batch, "offset")?,
        origin: numbers::<UInt32Type>(&batch, "origin")?,
        line: numbers::<UInt32Type>(&batch, "line")?,
    };
    Some(Events { headers, transaction: text("transaction")?, before: text("before")?, after: text("after")? })
}
