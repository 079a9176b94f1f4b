//! Writes the Parquet file of a segment.
//!
//! Row images are stored as the JSON that arrived. Their types may be settled only by a schema change, an export or a
//! setting that comes later, so they are applied on reading, and nothing is lost to a wrong guess.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringBuilder, UInt8Array, UInt32Array, UInt64Array};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use snapflight_core::{Error, Result};

use super::events::Event;
use super::segment::Segment;

/// Events are encoded this much at a time, so that their text is still in the processor's cache.
const PENDING_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = -1;
/// The length of the two checksums at the end of a [`replacement_file`].
pub(super) const REPLACEMENT_TRAILER_BYTES: usize = 2 * size_of::<u32>();

type ParquetWriter = ArrowWriter<Vec<u8>>;

/// Encodes events into a file in memory. It makes no summary, which is the job of a `SegmentBuilder`.
#[derive(Default)]
pub struct SegmentWriter {
    pending: PendingColumns,
    /// The Parquet writer, which the first encoding makes. After a failure this is the error, which `finish` returns.
    parquet: Option<Result<ParquetWriter>>,
    pub rows: usize,
    pub image_bytes: usize,
}

impl SegmentWriter {
    /// Appends an event. `origin` is an index into the segment's list of change files.
    pub fn push(&mut self, event: &Event<'_>, origin: u32) {
        self.pending.push(event, origin);
        self.rows += 1;
        self.image_bytes +=
            [event.before, event.after, event.statement].into_iter().flatten().map(str::len).sum::<usize>();
        if self.pending.image_bytes() >= PENDING_BYTES {
            self.parquet = Some(self.encode_pending());
        }
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.encode_pending()?.into_inner().map(Bytes::from).map_err(Error::internal)
    }

    /// Takes the Parquet writer out, and returns it with the pending events written.
    fn encode_pending(&mut self) -> Result<ParquetWriter> {
        let batch = std::mem::take(&mut self.pending).into_batch()?;
        let mut parquet = match self.parquet.take() {
            Some(parquet) => parquet?,
            None => open_parquet(batch.schema()).map_err(Error::internal)?,
        };
        parquet.write(&batch).map_err(Error::internal)?;
        Ok(parquet)
    }
}

fn open_parquet(schema: SchemaRef) -> parquet::errors::Result<ParquetWriter> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_data_page_size_limit(PENDING_BYTES / 2)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))
}

/// The events that are not encoded yet, in the columns of the file.
#[derive(Default)]
struct PendingColumns {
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
    statement: StringBuilder,
}

impl PendingColumns {
    fn push(&mut self, event: &Event<'_>, origin: u32) {
        self.op.push(event.op as u8);
        self.file.push(event.coordinate.file);
        self.pos.push(event.coordinate.pos);
        self.row.push(event.coordinate.row);
        self.time.push(event.time.0);
        self.offset.push(event.offset);
        self.origin.push(origin);
        self.line.push(event.line);
        self.transaction.append_option(event.transaction);
        self.before.append_option(event.before);
        self.after.append_option(event.after);
        self.statement.append_option(event.statement);
    }

    fn image_bytes(&self) -> usize {
        self.before.values_slice().len() + self.after.values_slice().len() + self.statement.values_slice().len()
    }

    fn into_batch(mut self) -> Result<RecordBatch> {
        const REQUIRED: bool = false;
        const NULLABLE: bool = true;
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("op", Arc::new(UInt8Array::from(self.op)) as ArrayRef, REQUIRED),
            ("file", Arc::new(UInt32Array::from(self.file)), REQUIRED),
            ("pos", Arc::new(UInt64Array::from(self.pos)), REQUIRED),
            ("row", Arc::new(UInt32Array::from(self.row)), REQUIRED),
            ("time", Arc::new(Int64Array::from(self.time)), REQUIRED),
            ("offset", Arc::new(UInt64Array::from(self.offset)), REQUIRED),
            ("origin", Arc::new(UInt32Array::from(self.origin)), REQUIRED),
            ("line", Arc::new(UInt32Array::from(self.line)), REQUIRED),
            ("transaction", Arc::new(self.transaction.finish()), NULLABLE),
            ("before", Arc::new(self.before.finish()), NULLABLE),
            ("after", Arc::new(self.after.finish()), NULLABLE),
            ("statement", Arc::new(self.statement.finish()), NULLABLE),
        ])?)
    }
}

/// Makes a file that can lie where a segment's did, from Parquet that has the same events with other images. The
/// commit's checksum does not fit it, so it ends with that checksum and its own.
pub fn replacement_file(segment: &Segment, parquet: &[u8]) -> Bytes {
    [parquet, &segment.checksum.to_le_bytes(), &crc32fast::hash(parquet).to_le_bytes()].concat().into()
}
