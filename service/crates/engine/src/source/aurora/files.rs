//! The Parquet files of one table in one export, read as the rows of a base.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parquet::basic::SortOrder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::Key;
use snapflight_core::{ErrorKind, Result, ddl};

use super::convert::describe_column;
use super::decode::{FetchedColumn, FetchedRange};
use super::manifest::table_folder;
use super::parquet_file::{ParquetFile, damaged_file};
use super::parts::{PartsRecord, PartsWatch, data_files, listing_digest};
use crate::log::{ExportedTable, Layout, ManifestColumn};
use crate::runtime::{CacheKey, Context, Digest, catch_decoder_panic};
use crate::source::base::{BaseRows, ColumnChunk, ValueRange};
use crate::source::column::Column;
use crate::source::packing::unpacked;
use crate::storage::Folder;

const CONCURRENT_FOOTER_READS: usize = 64;
/// The most digits that a decimal has in MySQL.
const MAX_DECIMAL_PRECISION: u32 = 65;
/// About how much memory each column takes in a file's Arrow schema.
const SCHEMA_BYTES_PER_COLUMN: usize = 256;
/// The length that a text is assumed to have when the footer gives no sign of it.
const ASSUMED_TEXT_BYTES: u64 = 16;
/// Each value in an array of text has an offset of this size.
const OFFSET_BYTES: u64 = 4;

/// Where a source's exports lie, and what keeps them to their files.
pub struct ExportLake {
    /// The folder above all export tasks.
    pub exports: Folder,
    /// The folder of the source's log.
    pub log: Folder,
    pub watch: Arc<PartsWatch>,
}

impl ExportLake {
    pub(super) fn folder_of(&self, table: &ExportedTable) -> Result<Folder> {
        let relative = format!("{}/{}", table.export.folder, table_folder(&table.layout.table));
        self.exports.child(relative.trim_start_matches('/'))
    }
}

/// The footers of a table's files. The row groups of all the files are numbered as one sequence.
pub struct ExportFiles {
    digest: Digest,
    cache_key: CacheKey,
    folder: Folder,
    files: Vec<ParquetFile>,
    /// Where each row group is. Empty row groups are left out.
    row_groups: Vec<RowGroupAddress>,
    row_group_sizes: Vec<usize>,
    columns: Vec<ddl::Column>,
}

#[derive(Clone, Copy)]
struct RowGroupAddress {
    file: usize,
    index_in_file: usize,
}

impl ExportFiles {
    /// Reads the footers, or finds them in the cache.
    pub async fn open(context: &Context, lake: &Arc<ExportLake>, table: &ExportedTable) -> Result<Arc<Self>> {
        let folder = lake.folder_of(table)?;
        let cache_key = CacheKey::ExportFiles(Digest::of((folder.url(), table.export.version, &table.layout)));
        let load = |context| Self::load_and_check(context, cache_key, folder, Arc::clone(lake), table.clone());
        context.cached(cache_key, Admission::Keep, load).await
    }

    async fn load_and_check(
        context: Context,
        cache_key: CacheKey,
        folder: Folder,
        lake: Arc<ExportLake>,
        table: ExportedTable,
    ) -> Result<Self> {
        let loading = Self::load(&context, cache_key, folder, &table);
        let (loaded, recorded) = futures::join!(loading, PartsRecord::read(&lake.log, &table));
        let export = loaded?;
        export.check_no_copies(&context).await?;
        let parts = export.files.iter().filter(|file| file.has_rows()).map(|file| file.part);
        let present = PartsRecord::new(&table, parts.collect());
        if let Some(recorded) = &recorded {
            recorded.check_kept(&present, &export.folder)?;
        }
        if lake.watch.may_record && recorded.as_ref() != Some(&present) {
            present.write_in_background(lake.log.clone());
        }
        lake.watch.watch(cache_key, &export.folder, export.digest);
        Ok(export)
    }

    /// Fails if a file with rows is there twice, under two names.
    async fn check_no_copies(&self, context: &Context) -> Result<()> {
        let mut by_part = HashMap::new();
        for file in self.files.iter().filter(|file| file.has_rows()) {
            let Some(twin) = by_part.insert(file.part, file) else { continue };
            if file.head(context, &self.folder).await? == twin.head(context, &self.folder).await? {
                let [copy, original] = [file, twin].map(|file| self.folder.describe(&file.object.location));
                let remedy = "remove the copy, or restore the file that it replaced";
                return Err(ErrorKind::Damaged.error(format!("{copy} and {original} are the same file; {remedy}")));
            }
        }
        Ok(())
    }

    async fn load(context: &Context, cache_key: CacheKey, folder: Folder, table: &ExportedTable) -> Result<Self> {
        let layout = &table.layout;
        let objects = list_data_files(&folder, table.least_files).await?;
        let digest = listing_digest(&folder, &objects);
        let opening = stream::iter(objects).map(|object| ParquetFile::open(context, &folder, object));
        let files: Vec<ParquetFile> = opening.buffered(CONCURRENT_FOOTER_READS).boxed().try_collect().await?;

        let mut row_groups = Vec::new();
        let mut row_group_sizes = Vec::new();
        for (file_index, file) in files.iter().enumerate() {
            file.check_shape(&files[0]).map_err(|problem| damaged_file(&folder, &file.object, problem))?;
            for (index_in_file, row_group) in file.row_groups().iter().enumerate() {
                if row_group.num_rows() > 0 {
                    row_groups.push(RowGroupAddress { file: file_index, index_in_file });
                    row_group_sizes.push(row_group.num_rows() as usize);
                }
            }
        }
        let columns = describe_columns(layout, files.first());
        let mut export = Self { digest, cache_key, folder, files, row_groups, row_group_sizes, columns };
        export.settle_decimal_scales(context, layout).await?;
        Ok(export)
    }

    /// Finds the scales that neither the manifest nor the Parquet types state. A decimal of over 38 digits is exported
    /// as text, and MySQL prints every digit of its scale.
    async fn settle_decimal_scales(&mut self, context: &Context, layout: &Layout) -> Result<()> {
        for index in 0..self.columns.len() {
            let column = &self.columns[index];
            let lacks_scale = matches!(column.column_type, ColumnType::Decimal(..)) && column.digits.is_none();
            if !lacks_scale {
                continue;
            }
            let declared_precision = declared_column(layout, &column.name).and_then(|declared| declared.precision);
            let precision = declared_precision.unwrap_or(MAX_DECIMAL_PRECISION);
            if let Some(scale) = self.first_text(context, index).await?.as_deref().and_then(printed_scale) {
                self.columns[index].column_type = ColumnType::decimal(precision, scale.into());
                self.columns[index].digits = Some(scale);
            }
        }
        Ok(())
    }

    /// The first value of a column that is not null, as text.
    async fn first_text(&self, context: &Context, column: usize) -> Result<Option<String>> {
        for (row_group, rows) in self.row_group_sizes.iter().enumerate() {
            let chunk = ColumnChunk { row_group, column, column_type: ColumnType::Text };
            let nulls = self.chunk_metadata(chunk).statistics().and_then(Statistics::null_count_opt);
            if nulls == Some(*rows as u64) {
                continue;
            }
            for texts in self.read_column(context, chunk).await?.arrays() {
                if let Some(text) = unpacked(Arc::clone(texts))?.as_string::<i32>().iter().flatten().next() {
                    return Ok(Some(text.to_owned()));
                }
            }
        }
        Ok(None)
    }

    fn file_of(&self, chunk: ColumnChunk) -> &ParquetFile {
        &self.files[self.row_groups[chunk.row_group].file]
    }

    fn chunk_metadata(&self, chunk: ColumnChunk) -> &ColumnChunkMetaData {
        let address = self.row_groups[chunk.row_group];
        self.files[address.file].row_groups()[address.index_in_file].column(chunk.column)
    }

    /// Fetches a column chunk in one ranged read.
    async fn fetch(&self, context: &Context, chunk: ColumnChunk) -> Result<FetchedColumn> {
        let ParquetFile { object, metadata, calendar, .. } = self.file_of(chunk);
        let (start, length) = self.chunk_metadata(chunk).byte_range();
        let version = object.e_tag.as_deref();
        let bytes = context.read_range(&self.folder, &object.location, version, start..start + length).await?;
        Ok(FetchedColumn {
            range: FetchedRange { start, bytes },
            metadata: metadata.clone(),
            calendar: *calendar,
            row_group: self.row_groups[chunk.row_group].index_in_file,
            column: chunk.column,
            rows: self.row_group_sizes[chunk.row_group],
        })
    }
}

impl Weigh for ExportFiles {
    fn bytes(&self) -> usize {
        let schema_bytes = SCHEMA_BYTES_PER_COLUMN * self.columns.len();
        self.files.iter().map(|file| file.metadata.metadata().memory_size() + schema_bytes).sum()
    }
}

impl BaseRows for ExportFiles {
    fn digest(&self) -> Digest {
        self.digest
    }

    fn cache_key(&self) -> CacheKey {
        self.cache_key
    }

    fn memory_bytes(&self) -> usize {
        self.bytes()
    }

    fn files(&self) -> usize {
        self.files.len()
    }

    fn columns(&self) -> &[ddl::Column] {
        &self.columns
    }

    fn row_group_sizes(&self) -> &[usize] {
        &self.row_group_sizes
    }

    fn value_range(&self, chunk: ColumnChunk) -> Option<ValueRange<'_>> {
        let metadata = self.chunk_metadata(chunk);
        let stored_type = self.file_of(chunk).fields()[chunk.column].data_type();
        let orders_as_signed =
            matches!(chunk.column_type, ColumnType::Int32 | ColumnType::Int64) && stored_type.is_signed_integer();
        let orders_bytewise = matches!(chunk.column_type, ColumnType::Text | ColumnType::Binary)
            && matches!(stored_type, DataType::Utf8 | DataType::Binary)
            && metadata.column_descr().sort_order() == SortOrder::UNSIGNED;
        let statistics = metadata.statistics()?;
        match statistics {
            Statistics::Int32(bounds) if orders_as_signed => Some(ValueRange {
                min: Key::Int(i64::from(*bounds.min_opt()?)),
                max: Key::Int(i64::from(*bounds.max_opt()?)),
            }),
            Statistics::Int64(bounds) if orders_as_signed => {
                Some(ValueRange { min: Key::Int(*bounds.min_opt()?), max: Key::Int(*bounds.max_opt()?) })
            }
            // Parquet's deprecated bounds compared bytes as signed numbers.
            Statistics::ByteArray(bounds) if orders_bytewise && !statistics.is_min_max_deprecated() => {
                Some(ValueRange { min: Key::Bytes(bounds.min_bytes_opt()?), max: Key::Bytes(bounds.max_bytes_opt()?) })
            }
            _ => None,
        }
    }

    fn decoded_bytes(&self, chunk: ColumnChunk) -> u64 {
        let rows = self.row_group_sizes[chunk.row_group] as u64;
        match chunk.column_type.data_type().primitive_width() {
            Some(width) => rows * width as u64,
            None => rows * OFFSET_BYTES + text_bytes(self.chunk_metadata(chunk), rows),
        }
    }

    fn read_column<'a>(&'a self, context: &'a Context, chunk: ColumnChunk) -> BoxFuture<'a, Result<Column>> {
        Box::pin(async move {
            let fetched = self.fetch(context, chunk).await?;
            let decoded =
                context.compute(move || Ok(catch_decoder_panic(|| fetched.decode(chunk.column_type)))).await?;
            decoded.map_err(|problem| {
                let name = &self.columns[chunk.column].name;
                damaged_file(&self.folder, &self.file_of(chunk).object, format!("column {name:?}: {problem}"))
            })
        })
    }
}

/// A table's Parquet files, in the order of their names. An empty table has only marker files, and so none.
async fn list_data_files(folder: &Folder, least_files: u32) -> Result<Vec<ObjectMeta>> {
    let objects = folder.list("").await?;
    if objects.is_empty() {
        let problem = "holds no files, though its export is COMPLETE; restore them, or remove the task's folder";
        return Err(ErrorKind::Damaged.error(format!("{} {problem}", folder.url())));
    }
    let objects = data_files(objects);
    if objects.len() < least_files as usize {
        let problem = format!("holds {} Parquet files, and its manifest shows at least {least_files}", objects.len());
        let remedy = "restore the others, or remove the task's folder";
        return Err(ErrorKind::Damaged.error(format!("{} {problem}; {remedy}", folder.url())));
    }
    Ok(objects)
}

fn declared_column<'a>(layout: &'a Layout, name: &str) -> Option<&'a ManifestColumn> {
    layout.columns.iter().find(|column| column.name == name)
}

/// The columns that the first file has. A table with no file has those that the manifest declares.
fn describe_columns(layout: &Layout, first_file: Option<&ParquetFile>) -> Vec<ddl::Column> {
    match first_file {
        Some(file) => (file.fields().iter())
            .map(|field| describe_column(field.name(), declared_column(layout, field.name()), Some(field.data_type())))
            .collect(),
        None => layout.columns.iter().map(|column| describe_column(&column.name, Some(column), None)).collect(),
    }
}

/// The scale that a printed decimal shows, such as 3 for `1.500` and 30 for `0E-30`.
fn printed_scale(text: &str) -> Option<u8> {
    let (mantissa, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
    let fraction_digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let exponent: i32 = exponent.parse().ok()?;
    (fraction_digits - i64::from(exponent)).try_into().ok()
}

/// About how long all the texts of a column chunk are together.
fn text_bytes(metadata: &ColumnChunkMetaData, rows: u64) -> u64 {
    if let Some(stated) = metadata.unencoded_byte_array_data_bytes() {
        return stated.max(0) as u64;
    }
    // A dictionary hides the length of the values, and the chunk's bounds are the only sample of them.
    let typical_length = metadata.statistics().and_then(mean_length_of_bounds).unwrap_or(ASSUMED_TEXT_BYTES);
    let encoded_bytes = metadata.uncompressed_size().max(0) as u64;
    encoded_bytes.max(rows * typical_length)
}

fn mean_length_of_bounds(statistics: &Statistics) -> Option<u64> {
    let both = statistics.min_bytes_opt()?.len() + statistics.max_bytes_opt()?.len();
    Some(both as u64 / 2)
}
