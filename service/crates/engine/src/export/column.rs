//! One column of one row group: a ranged read, then decoding.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Int32Type, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::column_type::ColumnType;

use super::convert::convert;
use super::files::{ExportFiles, RowGroup, damaged};
use super::packing;
use crate::context::{CacheKey, Context};

/// Rows are worked in chunks of this many, each about the size of a message on the wire.
pub const CHUNK_ROWS: usize = 16_384;
/// Arrow's offsets limit one array of text to 2 GiB.
const LARGEST_ARRAY: usize = 1 << 30;

/// Its values may be packed.
pub enum Column {
    Whole(ArrayRef),
    /// Too large for one array.
    Chunks(Vec<ArrayRef>),
}

impl Column {
    pub fn arrays(&self) -> &[ArrayRef] {
        match self {
            Self::Whole(array) => std::slice::from_ref(array),
            Self::Chunks(chunks) => chunks,
        }
    }
}

impl Weigh for Column {
    fn bytes(&self) -> usize {
        self.arrays().iter().map(|array| array.get_array_memory_size()).sum()
    }
}

/// A column from the cache or from storage: a cold read is this same call with nothing cached.
pub async fn load_column(
    context: &Context,
    export: &Arc<ExportFiles>,
    key: CacheKey,
    (group, column, column_type): (usize, usize, ColumnType),
    admission: Admission,
) -> Result<Arc<Column>> {
    let load = |context: Context| {
        let export = Arc::clone(export);
        async move { read(&context, &export, group, column, column_type).await }
    };
    context.cached(key, admission, load).await
}

pub async fn read(
    context: &Context,
    export: &ExportFiles,
    group: usize,
    column: usize,
    column_type: ColumnType,
) -> Result<Column> {
    let RowGroup { file, index, rows } = export.groups[group];
    let file = &export.files[file];
    let (start, length) = export.chunk(group, column).byte_range();
    let (path, version) = (&file.object.location, file.object.e_tag.as_deref());
    let bytes = export.folder.read_range(context, path, version, start..start + length).await?;
    let (metadata, julian) = (file.metadata.clone(), file.julian);
    let stored = FetchedColumn { fetched: Fetched { start, bytes }, metadata, group: index, column, rows };
    let decoded = context.compute(move || Ok(guarded(|| stored.decode(column_type, julian)))).await?;
    let name = &export.columns[column].name;
    decoded.map_err(|problem| damaged(&export.folder, &file.object, format!("column {name:?}: {problem}")))
}

type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

struct FetchedColumn {
    fetched: Fetched,
    metadata: ArrowReaderMetadata,
    group: usize,
    column: usize,
    rows: usize,
}

impl FetchedColumn {
    fn data_type(&self) -> &DataType {
        self.metadata.schema().field(self.column).data_type()
    }

    /// Whether it is text of which every page holds codes into one dictionary.
    fn is_coded(&self) -> bool {
        let chunk = self.metadata.metadata().row_group(self.group).column(self.column);
        let is_code = |encoding| matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
        let is_level = |encoding| matches!(encoding, Encoding::RLE);
        let pages = chunk.page_encoding_stats_mask().unwrap_or(chunk.encodings_mask());
        matches!(self.data_type(), DataType::Utf8 | DataType::Binary)
            && pages.encodings().any(is_code)
            && pages.encodings().all(|encoding| is_code(encoding) || is_level(encoding))
    }

    fn read(&self, data_type: DataType, batch_rows: usize) -> Decoded<impl Iterator<Item = Decoded<ArrayRef>>> {
        let mut fields = self.metadata.schema().fields().to_vec();
        let mut metadata = self.metadata.clone();
        if data_type != *self.data_type() {
            fields[self.column] = Arc::new((*fields[self.column]).clone().with_data_type(data_type));
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
        }
        let only = ProjectionMask::roots(metadata.parquet_schema(), [self.column]);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.fetched.clone(), metadata);
        let reader = reader.with_row_groups(vec![self.group]).with_projection(only).with_batch_size(batch_rows);
        Ok(reader.build()?.map(|batch| Ok(batch?.remove_column(0))))
    }

    /// `None` if the words, written out, might not fit in one array.
    fn decode_coded(&self, column_type: ColumnType, julian: bool) -> Decoded<Option<ArrayRef>> {
        let coded = DataType::Dictionary(Box::new(DataType::Int32), Box::new(self.data_type().clone()));
        let Some(stored) = self.read(coded, self.rows)?.next().transpose()? else { return Ok(None) };
        let stored = stored.as_dictionary::<Int32Type>();
        let words = cast(stored.values(), &DataType::Binary)?;
        let longest = words.as_binary::<i32>().offsets().lengths().max().unwrap_or(0);
        if words.is_empty() || longest.saturating_mul(self.rows) > LARGEST_ARRAY {
            return Ok(None);
        }
        Ok(Some(packing::coded(stored.keys(), convert(Arc::clone(stored.values()), column_type, julian)?)?))
    }

    fn decode(&self, column_type: ColumnType, julian: bool) -> Decoded<Column> {
        let coded = if self.is_coded() { self.decode_coded(column_type, julian)? } else { None };
        let arrays: Vec<ArrayRef> = match coded {
            Some(whole) => vec![whole],
            None => {
                let is_small = |width| width <= 8 && self.rows <= LARGEST_ARRAY / 8;
                let batch_rows =
                    if self.data_type().primitive_width().is_some_and(is_small) { self.rows } else { CHUNK_ROWS };
                let convert = |stored: Decoded<ArrayRef>| Ok(packing::narrowed(convert(stored?, column_type, julian)?));
                self.read(self.data_type().clone(), batch_rows)?.map(convert).collect::<Decoded<_>>()?
            }
        };
        if arrays.iter().map(|array| array.len()).sum::<usize>() != self.rows {
            return Err("it does not have as many rows as the footer says".into());
        }
        // One allocation of the exact size wastes less than many that grew.
        let column = Column::Chunks(arrays);
        Ok(match column.arrays() {
            [only] => Column::Whole(Arc::clone(only)),
            _ if column.bytes() > LARGEST_ARRAY => column,
            chunks => Column::Whole(concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        })
    }
}

/// The Parquet decoder can panic on damaged pages, and that is an error of the file.
pub fn guarded<T>(decode: impl FnOnce() -> Decoded<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("it cannot be decoded".to_owned()),
    }
}

/// The one range of a file that has been fetched.
#[derive(Clone)]
struct Fetched {
    start: u64,
    bytes: Bytes,
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let first = start.checked_sub(self.start).map(|first| first as usize);
        let range = first.and_then(|first| self.bytes.get(first..first.checked_add(length)?));
        range
            .map(|range| self.bytes.slice_ref(range))
            .ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}
