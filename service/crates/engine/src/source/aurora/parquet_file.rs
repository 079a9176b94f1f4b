//! One Parquet file of an export: reading its footer, and checking that the footer can be trusted.

use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::Fields;
use bytes::Bytes;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use snapflight_core::{Error, ErrorKind, Result};

use super::calendar::Calendar;
use super::parts::Part;
use crate::runtime::{Context, catch_decoder_panic};
use crate::storage::Folder;

/// The first fetch of a footer takes this much of the file's end, which is usually all of the footer.
const FOOTER_GUESS_BYTES: u64 = 16 << 10;
/// A Parquet file ends in four bytes that give the length of its metadata, and then the four of [`MAGIC`].
const TRAILER_BYTES: usize = 8;
const HEAD_BYTES: u64 = 64 << 10;
const MAGIC: &[u8] = b"PAR1";

pub struct ParquetFile {
    pub object: ObjectMeta,
    pub metadata: ArrowReaderMetadata,
    pub calendar: Calendar,
    pub part: Part,
}

impl ParquetFile {
    /// Fetches and decodes the file's footer.
    pub async fn open(context: &Context, folder: &Folder, object: ObjectMeta) -> Result<Self> {
        let mut tail = read_tail(context, folder, &object, FOOTER_GUESS_BYTES).await?;
        let Some(footer_bytes) = footer_length(&tail) else {
            return Err(damaged_file(folder, &object, "it does not end as a Parquet file does"));
        };
        if footer_bytes > object.size {
            return Err(damaged_file(folder, &object, "its footer is longer than the file"));
        }
        if footer_bytes > tail.len() as u64 {
            tail = read_tail(context, folder, &object, footer_bytes).await?;
        }
        let footer_start = tail.len().saturating_sub(footer_bytes as usize);
        let decoded = catch_decoder_panic(|| {
            let metadata = ParquetMetaDataReader::decode_metadata(&tail[footer_start..tail.len() - TRAILER_BYTES])?;
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            Ok(ArrowReaderMetadata::try_new(Arc::new(metadata), options)?)
        });
        let metadata = decoded.map_err(|problem| damaged_file(folder, &object, problem))?;
        let calendar = Calendar::of_file(metadata.metadata().file_metadata());
        let part = Part { bytes: object.size, footer: crc32fast::hash(&tail[footer_start..]) };
        Ok(Self { object, metadata, calendar, part })
    }

    pub fn has_rows(&self) -> bool {
        self.row_groups().iter().any(|row_group| row_group.num_rows() > 0)
    }

    /// The file's first bytes, which tell it from another that happens to have the same footer.
    pub async fn head(&self, context: &Context, folder: &Folder) -> Result<Bytes> {
        let range = 0..self.object.size.min(HEAD_BYTES);
        context.read_range(folder, &self.object.location, self.object.e_tag.as_deref(), range).await
    }

    pub fn fields(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// Checks the footer against the file's size, and against the `first` file of the same table.
    /// After this check, any column of any row group can be looked up without a panic.
    pub fn check_shape(&self, first: &Self) -> Result<(), &'static str> {
        if !self.column_names().eq(first.column_names()) {
            return Err("its columns differ from those of the table's first file");
        }
        if self.fields().iter().any(|field| field.data_type().is_nested()) {
            return Err("it has nested columns, which no export has");
        }
        if !self.row_groups().iter().all(|row_group| self.is_sound(row_group)) {
            return Err("its footer does not fit its data");
        }
        Ok(())
    }

    fn column_names(&self) -> impl Iterator<Item = &String> {
        self.fields().iter().map(|field| field.name())
    }

    fn is_sound(&self, row_group: &RowGroupMetaData) -> bool {
        u32::try_from(row_group.num_rows()).is_ok()
            && row_group.num_columns() == self.fields().len()
            && row_group.columns().iter().all(|chunk| self.contains(chunk))
    }

    /// Whether a column chunk's bytes lie within the file.
    fn contains(&self, chunk: &ColumnChunkMetaData) -> bool {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let Some(end) = start.checked_add(chunk.compressed_size()) else { return false };
        0 <= start && start <= end && end as u64 <= self.object.size
    }
}

/// The error for a data file of an export that cannot be read.
pub fn damaged_file(folder: &Folder, file: &ObjectMeta, problem: impl Display) -> Error {
    let file = folder.describe(&file.location);
    ErrorKind::Damaged.error(format!("{file} is damaged ({problem}); restore it, or remove its export task's folder"))
}

async fn read_tail(context: &Context, folder: &Folder, object: &ObjectMeta, bytes: u64) -> Result<Bytes> {
    let range = object.size.saturating_sub(bytes)..object.size;
    context.read_range(folder, &object.location, object.e_tag.as_deref(), range).await
}

/// The length of the metadata and the trailer together, if `tail` ends in a Parquet trailer.
fn footer_length(tail: &[u8]) -> Option<u64> {
    let metadata_length = tail.strip_suffix(MAGIC)?.last_chunk()?;
    Some(u64::from(u32::from_le_bytes(*metadata_length)) + TRAILER_BYTES as u64)
}
