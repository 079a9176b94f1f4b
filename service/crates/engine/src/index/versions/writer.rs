//! Writes sorted versions as Parquet files of small row groups, with a *directory* that says where each group begins.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use snapflight_core::size::batch_bytes;
use snapflight_core::spelling::Spelling;
use snapflight_core::{Error, Result};

use super::description::{FileDescription, SortedDescription};
use super::layout::Added;
use super::sorter::encode_batch;
use crate::runtime::Context;
use crate::storage::Folder;

/// The directory has a row for each row group: the sort columns and the start of its first version, then its number
/// of rows and the checksum of its bytes.
pub const DIRECTORY_FILE: &str = "directory.arrow";
/// A row group is what a read decodes for one row. With less than this for each column, the footers would outweigh it.
const GROUP_BYTES_PER_COLUMN: usize = 16 << 10;
/// A file ends once it has this many bytes or row groups, so that neither it nor its footer is ever large.
const FULL_FILE_BYTES: usize = 16 << 20;
const FULL_FILE_GROUPS: usize = 256;
/// A Parquet file ends in the length of its metadata and a mark, of four bytes each.
const TRAILER_BYTES: usize = 8;

pub type SortedBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub fn file_name(file: usize) -> String {
    format!("{file:05}.parquet")
}

/// The bytes of its file in which a row group lies.
pub fn bytes_of_group(group: &RowGroupMetaData) -> Range<u64> {
    let chunks = group.columns().iter().map(|chunk| chunk.byte_range());
    let start = chunks.clone().map(|(start, _)| start).min().unwrap_or(0);
    start..chunks.map(|(start, length)| start + length).max().unwrap_or(start)
}

pub struct SortedWriter {
    batches: SortedBatches,
    /// What is left of a batch that a row group ended in.
    rest: Option<RecordBatch>,
    schema: SchemaRef,
    /// The columns that the directory has of each row group's first version.
    directory_columns: Vec<usize>,
    group_bytes: usize,
    first_rows: Vec<RecordBatch>,
    group_rows: Vec<u32>,
    group_checksums: Vec<u32>,
    description: SortedDescription,
}

impl SortedWriter {
    pub fn new(batches: SortedBatches, schema: SchemaRef, sort_columns: &[usize], most_group_bytes: usize) -> Self {
        let width = schema.fields().len();
        Self {
            batches,
            rest: None,
            schema,
            directory_columns: [sort_columns, &[Added::ValidFrom.index(width)]].concat(),
            group_bytes: most_group_bytes.min(GROUP_BYTES_PER_COLUMN * width).max(1),
            first_rows: Vec::new(),
            group_rows: Vec::new(),
            group_checksums: Vec::new(),
            description: SortedDescription {
                spellings: vec![Spelling::default(); width],
                ..SortedDescription::default()
            },
        }
    }

    pub async fn write_to(mut self, context: &Context, folder: &Folder) -> Result<SortedDescription> {
        loop {
            let name = file_name(self.description.files.len());
            let file;
            (file, self) = context.compute(move || Ok((self.encode_file()?, self))).await?;
            let Some(file) = file else { break };
            folder.write(&name, file).await?;
        }
        let directory = encode_batch(&self.directory()?)?;
        self.description.directory_checksum = crc32fast::hash(&directory);
        folder.write(DIRECTORY_FILE, directory.into()).await?;
        Ok(self.description)
    }

    /// `None` if no rows are left.
    fn encode_file(&mut self) -> Result<Option<Bytes>> {
        let mut parquet = ArrowWriter::try_new(Vec::new(), Arc::clone(&self.schema), Some(self.properties()))
            .map_err(Error::internal)?;
        while parquet.bytes_written() < FULL_FILE_BYTES && parquet.flushed_row_groups().len() < FULL_FILE_GROUPS {
            let group = self.next_group()?;
            let Some(first) = group.first() else { break };
            // A slice would keep the whole batch in memory.
            let first_row = take_record_batch(&first.project(&self.directory_columns)?, &UInt32Array::from(vec![0]))?;
            self.first_rows.push(first_row);
            for batch in &group {
                parquet.write(batch).map_err(Error::internal)?;
                for (spelling, column) in self.description.spellings.iter_mut().zip(batch.columns()) {
                    *spelling = spelling.with(Spelling::of(column));
                }
            }
            parquet.flush().map_err(Error::internal)?;
        }
        let groups = parquet.flushed_row_groups().to_vec();
        if groups.is_empty() {
            return Ok(None);
        }
        let file = parquet.into_inner().map_err(Error::internal)?;
        self.describe_file(&file, &groups)?;
        Ok(Some(file.into()))
    }

    /// Statistics are for other readers of the files, which skip row groups by them.
    fn properties(&self) -> WriterProperties {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(None)
            .set_offset_index_disabled(true)
            .set_statistics_enabled(EnabledStatistics::None);
        for column in &self.directory_columns {
            let path = ColumnPath::from(self.schema.field(*column).name().as_str());
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::Chunk);
        }
        properties.build()
    }

    /// Takes the rows of the next row group, in batches that are not empty.
    fn next_group(&mut self) -> Result<Vec<RecordBatch>> {
        let mut group = Vec::new();
        let mut bytes = 0;
        while bytes < self.group_bytes {
            let Some(batch) = self.rest.take().map(Ok).or_else(|| self.batches.next()).transpose()? else { break };
            if batch.num_rows() == 0 {
                continue;
            }
            let row_bytes = batch_bytes(&batch).div_ceil(batch.num_rows()).max(1);
            let rows = (self.group_bytes - bytes).div_ceil(row_bytes).min(batch.num_rows());
            if rows < batch.num_rows() {
                self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
            }
            bytes += rows * row_bytes;
            group.push(batch.slice(0, rows));
        }
        self.description.decoded_bytes += bytes as u64;
        Ok(group)
    }

    fn describe_file(&mut self, file: &[u8], groups: &[RowGroupMetaData]) -> Result<()> {
        let first_group = self.group_rows.len();
        for group in groups {
            let bytes = bytes_of_group(group);
            self.group_rows.push(group.num_rows() as u32);
            self.group_checksums.push(crc32fast::hash(&file[bytes.start as usize..bytes.end as usize]));
        }
        let footer_end = file.len() - TRAILER_BYTES;
        let length =
            file[footer_end..].first_chunk().ok_or_else(|| Error::internal("a Parquet file has no trailer"))?;
        let footer_start = footer_end - u32::from_le_bytes(*length) as usize;
        self.description.files.push(FileDescription {
            row_groups: first_group..self.group_rows.len(),
            footer: footer_start as u64..footer_end as u64,
            footer_checksum: crc32fast::hash(&file[footer_start..footer_end]),
        });
        Ok(())
    }

    fn directory(&self) -> Result<RecordBatch> {
        let first_rows = concat_batches(&Arc::new(self.schema.project(&self.directory_columns)?), &self.first_rows)?;
        let mut fields = first_rows.schema().fields().to_vec();
        let mut columns = first_rows.columns().to_vec();
        for (name, values) in [("_rows", &self.group_rows), ("_checksum", &self.group_checksums)] {
            fields.push(Arc::new(Field::new(name, DataType::UInt32, false)));
            columns.push(Arc::new(UInt32Array::from(values.clone())) as ArrayRef);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}
