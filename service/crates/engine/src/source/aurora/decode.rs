//! Decodes one column of one Parquet row group from its fetched bytes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Int32Type, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use snapflight_cache::Weigh;
use snapflight_core::column_type::ColumnType;

use super::calendar::Calendar;
use super::convert::convert;
use crate::source::column::{CHUNK_ROWS, Column};
use crate::source::packing::{decimal_packed, dictionary_packed};

/// No array grows past this size, since Arrow's offsets limit one array of text to 2 GiB.
const MAX_ARRAY_BYTES: usize = 1 << 30;
/// A column whose values take up to this many bytes each is decoded in one batch.
const NARROW_VALUE_BYTES: usize = 8;

type DecodeResult<T> = Result<T, Box<dyn std::error::Error>>;

/// The bytes of a column chunk, with all that is needed to decode them on another thread.
pub struct FetchedColumn {
    pub range: FetchedRange,
    pub metadata: ArrowReaderMetadata,
    pub calendar: Calendar,
    /// The row group's index within its file.
    pub row_group: usize,
    pub column: usize,
    /// The number of rows that the footer states.
    pub rows: usize,
}

impl FetchedColumn {
    /// The Parquet decoder can panic on damaged pages, so the caller must catch panics.
    pub fn decode(&self, column_type: ColumnType) -> DecodeResult<Column> {
        let arrays = match self.decode_as_dictionary(column_type)? {
            Some(whole) => vec![whole],
            None => self.decode_in_batches(column_type)?,
        };
        if arrays.iter().map(|array| array.len()).sum::<usize>() != self.rows {
            return Err("it does not have as many rows as the footer says".into());
        }
        join_if_small(Column::Chunks(arrays))
    }

    fn stored_type(&self) -> &DataType {
        self.metadata.schema().field(self.column).data_type()
    }

    /// Whether the column is text of which every page holds codes into one dictionary.
    fn is_dictionary_encoded(&self) -> bool {
        let chunk = self.metadata.metadata().row_group(self.row_group).column(self.column);
        let pages = chunk.page_encoding_stats_mask().unwrap_or(chunk.encodings_mask());
        // RLE is the encoding of the levels that mark nulls, which any page may have.
        matches!(self.stored_type(), DataType::Utf8 | DataType::Binary)
            && pages.encodings().any(is_dictionary_code)
            && pages.encodings().all(|encoding| is_dictionary_code(encoding) || encoding == Encoding::RLE)
    }

    /// Converts each distinct value only once. Returns `None` if the column is not dictionary-encoded, or if its
    /// values, written out, might not fit in one array.
    fn decode_as_dictionary(&self, column_type: ColumnType) -> DecodeResult<Option<ArrayRef>> {
        if !self.is_dictionary_encoded() {
            return Ok(None);
        }
        let dictionary_type = DataType::Dictionary(Box::new(DataType::Int32), Box::new(self.stored_type().clone()));
        let Some(batch) = self.reader(dictionary_type, self.rows)?.next().transpose()? else { return Ok(None) };
        let stored = batch.column(0).as_dictionary::<Int32Type>();
        // The reader gives a column of nulls a dictionary of one empty text, which is no value of most types.
        if stored.null_count() == stored.len() {
            return Ok(None);
        }
        let distinct = cast(stored.values(), &DataType::Binary)?;
        let longest = distinct.as_binary::<i32>().offsets().lengths().max().unwrap_or(0);
        if longest.saturating_mul(self.rows) > MAX_ARRAY_BYTES {
            return Ok(None);
        }
        let dictionary = convert(Arc::clone(stored.values()), column_type, self.calendar)?;
        Ok(Some(dictionary_packed(stored.keys(), dictionary)?))
    }

    fn decode_in_batches(&self, column_type: ColumnType) -> DecodeResult<Vec<ArrayRef>> {
        let is_narrow = self.stored_type().primitive_width().is_some_and(|width| width <= NARROW_VALUE_BYTES);
        let fits_one_batch = is_narrow && self.rows <= MAX_ARRAY_BYTES / NARROW_VALUE_BYTES;
        let batch_rows = if fits_one_batch { self.rows } else { CHUNK_ROWS };
        let mut arrays = Vec::new();
        for batch in self.reader(self.stored_type().clone(), batch_rows)? {
            let stored = batch?.remove_column(0);
            arrays.push(decimal_packed(convert(stored, column_type, self.calendar)?));
        }
        Ok(arrays)
    }

    /// A reader of batches that have this column alone, as `data_type`.
    fn reader(&self, data_type: DataType, batch_rows: usize) -> Result<ParquetRecordBatchReader, ParquetError> {
        let mut metadata = self.metadata.clone();
        if data_type != *self.stored_type() {
            let mut fields = metadata.schema().fields().to_vec();
            fields[self.column] = Arc::new((*fields[self.column]).clone().with_data_type(data_type));
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
        }
        let projection = ProjectionMask::roots(metadata.parquet_schema(), [self.column]);
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.range.clone(), metadata)
            .with_row_groups(vec![self.row_group])
            .with_projection(projection)
            .with_batch_size(batch_rows)
            .build()
    }
}

fn is_dictionary_code(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
}

/// Joins a column's arrays if they fit in one: one allocation of the exact size wastes less than many that grew.
fn join_if_small(column: Column) -> DecodeResult<Column> {
    if let [only] = column.arrays() {
        return Ok(Column::Whole(Arc::clone(only)));
    }
    if column.bytes() > MAX_ARRAY_BYTES {
        return Ok(column);
    }
    let arrays: Vec<&dyn Array> = column.arrays().iter().map(AsRef::as_ref).collect();
    Ok(Column::Whole(concat(&arrays)?))
}

/// The one range of a file that has been fetched. The Parquet reader takes it for the whole file.
#[derive(Clone)]
pub struct FetchedRange {
    /// The offset of `bytes` in the file.
    pub start: u64,
    pub bytes: Bytes,
}

impl FetchedRange {
    /// The bytes at an offset of the file, if they have all been fetched.
    fn slice(&self, start: u64, length: usize) -> Option<Bytes> {
        let first = start.checked_sub(self.start)? as usize;
        let wanted = self.bytes.get(first..first.checked_add(length)?)?;
        Some(self.bytes.slice_ref(wanted))
    }
}

impl Length for FetchedRange {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for FetchedRange {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.slice(start, length).ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}
