//! One column of one row group: a ranged read, then decoding.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::kind::Kind;

use super::convert::convert;
use super::files::{ExportFiles, RowGroup, damaged};
use crate::context::{CacheKey, Context};

/// Columns are held in chunks of this many rows, each about the size of a message on the wire.
pub const CHUNK_ROWS: usize = 16_384;

pub struct Column {
    pub chunks: Vec<ArrayRef>,
}

impl Weigh for Column {
    fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.get_array_memory_size()).sum()
    }
}

/// A column from the cache or from storage: a cold read is this same call with nothing cached.
pub async fn load_column(
    context: &Context,
    export: &Arc<ExportFiles>,
    key: CacheKey,
    (group, column, kind): (usize, usize, Kind),
    admission: Admission,
) -> Result<Arc<Column>> {
    let load = |context: Context| {
        let export = Arc::clone(export);
        async move { read(&context, &export, group, column, kind).await }
    };
    context.cached(key, admission, load).await
}

pub async fn read(context: &Context, export: &ExportFiles, group: usize, column: usize, kind: Kind) -> Result<Column> {
    let RowGroup { file, index, rows } = export.groups[group];
    let file = &export.files[file];
    let (start, length) = export.chunk(group, column).byte_range();
    let (path, version) = (&file.object.location, file.object.e_tag.as_deref());
    let bytes = export.folder.read_range(context, path, version, start..start + length).await?;
    let (metadata, julian) = (file.metadata.clone(), file.julian);
    let decode = move || {
        let only = ProjectionMask::roots(metadata.parquet_schema(), [column]);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched { start, bytes }, metadata);
        let mut chunks = Vec::new();
        for batch in reader.with_row_groups(vec![index]).with_projection(only).with_batch_size(CHUNK_ROWS).build()? {
            let stored = batch?.remove_column(0);
            let mut chunk = convert(stored, kind, julian)?;
            chunk.shrink_to_fit();
            chunks.push(chunk);
        }
        let expected = (0..rows).step_by(CHUNK_ROWS).map(|first| CHUNK_ROWS.min(rows - first));
        if !chunks.iter().map(|chunk| chunk.len()).eq(expected) {
            return Err("it does not have as many rows as the footer says".into());
        }
        Ok(Column { chunks })
    };
    let decoded = context.compute(move || Ok(guarded(decode))).await?;
    let name = &export.columns[column].name;
    decoded.map_err(|problem| damaged(&export.folder, &file.object, format!("column {name:?}: {problem}")))
}

/// The Parquet decoder can panic on damaged pages, and that is an error of the file.
pub fn guarded<T>(decode: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("it cannot be decoded".to_owned()),
    }
}

/// The one range of a file that has been fetched.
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
