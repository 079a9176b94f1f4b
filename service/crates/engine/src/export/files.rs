//! The Parquet files of one table in one export: their footers, columns and row groups.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::SortOrder;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::key::Key;
use snapflight_core::{Error, ErrorKind, Result};

use super::{calendar, column, convert, manifest};
use crate::context::{CacheKey, Context, Digest};
use crate::log::ExportedTable;
use crate::storage::{Folder, file_version};

/// The first fetch of a footer takes this much of the file's end, which is usually all of it.
const FOOTER_GUESS: u64 = 16 << 10;

pub struct ParquetFile {
    pub object: ObjectMeta,
    pub metadata: ArrowReaderMetadata,
    pub julian: bool,
}

pub struct RowGroup {
    pub file: usize,
    pub index: usize,
    pub rows: usize,
}

/// The least and the greatest value of a column in a row group.
pub type ValueRange<'a> = (Key<'a>, Key<'a>);

pub struct ExportFiles {
    pub digest: Digest,
    pub key: CacheKey,
    pub folder: Folder,
    pub files: Vec<ParquetFile>,
    pub groups: Vec<RowGroup>,
    pub columns: Vec<Column>,
}

impl Weigh for ExportFiles {
    fn bytes(&self) -> usize {
        self.files.iter().map(|file| file.metadata.metadata().memory_size() + 256 * self.columns.len()).sum()
    }
}

pub fn damaged(folder: &Folder, file: &ObjectMeta, problem: impl std::fmt::Display) -> Error {
    let file = folder.describe(&file.location);
    ErrorKind::Damaged.error(format!("{file} is damaged ({problem}); restore it, or remove its export task's folder"))
}

impl ExportFiles {
    pub async fn open(context: &Context, exports: &Folder, table: &ExportedTable) -> Result<Arc<Self>> {
        let relative = format!("{}/{}", table.export.folder, manifest::table_folder(&table.layout.table));
        let folder = exports.child(relative.trim_start_matches('/'))?;
        let key = CacheKey::ExportFiles(Digest::of((folder.url(), table.export.version, &table.layout)));
        context.cached(key, Admission::Keep, |context| Self::load(context, key, folder, table.clone())).await
    }

    async fn load(context: Context, key: CacheKey, folder: Folder, table: ExportedTable) -> Result<Self> {
        let mut objects = folder.list("").await?;
        if objects.is_empty() {
            let problem = "holds no files, though its export is COMPLETE; restore them, or remove the task's folder";
            return Err(ErrorKind::Damaged.error(format!("{} {problem}", folder.url())));
        }
        let is_data = |name: &str| name.ends_with(".parquet") && !name.starts_with(['.', '_']);
        objects.retain(|object| object.size > 0 && object.location.filename().is_some_and(is_data));
        objects.sort_by(|a, b| a.location.cmp(&b.location));
        let versions: Vec<_> = objects.iter().map(|object| (object.location.as_ref(), file_version(object))).collect();
        let digest = Digest::of((folder.url(), versions));
        let footers = stream::iter(objects).map(|object| footer(&context, &folder, object)).buffered(64);
        let files: Vec<ParquetFile> = footers.boxed().try_collect().await?;
        let mut groups = Vec::new();
        for (file, parquet) in files.iter().enumerate() {
            check_shape(parquet, &files[0]).map_err(|problem| damaged(&folder, &parquet.object, problem))?;
            let sizes = parquet.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize);
            groups.extend(sizes.enumerate().filter(|(_, rows)| *rows > 0).map(|(index, rows)| RowGroup {
                file,
                index,
                rows,
            }));
        }
        let declared = |name: &str| table.layout.columns.iter().find(|column| column.name == name);
        let columns = match files.first() {
            Some(file) => (file.metadata.schema().fields().iter())
                .map(|field| convert::describe(field.name(), declared(field.name()), Some(field.data_type())))
                .collect(),
            None => {
                table.layout.columns.iter().map(|column| convert::describe(&column.name, Some(column), None)).collect()
            }
        };
        let mut export = Self { digest, key, folder, files, groups, columns };
        for index in 0..export.columns.len() {
            let Column { name, column_type: ColumnType::Decimal(..), digits: None, .. } = &export.columns[index] else {
                continue;
            };
            let precision = declared(name).and_then(|column| column.precision).unwrap_or(65);
            if let Some(scale) = export.printed_scale(&context, index).await? {
                let column = &mut export.columns[index];
                (column.column_type, column.digits) = (ColumnType::decimal(precision, scale.into()), Some(scale));
            }
        }
        Ok(export)
    }

    /// A decimal of over 38 digits is exported as text, and MySQL prints every digit of its scale.
    async fn printed_scale(&self, context: &Context, column: usize) -> Result<Option<u8>> {
        for group in 0..self.groups.len() {
            let nulls = self.chunk(group, column).statistics().and_then(Statistics::null_count_opt);
            if nulls == Some(self.groups[group].rows as u64) {
                continue;
            }
            for texts in column::read(context, self, group, column, ColumnType::Text).await?.arrays() {
                if let Some(text) = super::unpacked(Arc::clone(texts))?.as_string::<i32>().iter().flatten().next() {
                    let (mantissa, exponent) = text.split_once(['E', 'e']).unwrap_or((text, "0"));
                    let digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
                    return Ok(exponent
                        .parse::<i32>()
                        .ok()
                        .and_then(|power| (digits - i64::from(power)).try_into().ok()));
                }
            }
        }
        Ok(None)
    }

    fn group(&self, group: usize) -> &RowGroupMetaData {
        let RowGroup { file, index, .. } = self.groups[group];
        self.files[file].metadata.metadata().row_group(index)
    }

    pub fn chunk(&self, group: usize, column: usize) -> &ColumnChunkMetaData {
        self.group(group).column(column)
    }

    /// About how much memory a column of a row group takes once it is decoded.
    pub fn decoded_bytes(&self, group: usize, column: usize, column_type: ColumnType) -> u64 {
        let (chunk, rows) = (self.chunk(group, column), self.groups[group].rows as u64);
        if let Some(width) = column_type.data_type().primitive_width() {
            return rows * width as u64;
        }
        let stated = chunk.unencoded_byte_array_data_bytes().map(|bytes| bytes.max(0) as u64);
        // A dictionary hides the length of the values, and its bounds are the only sample of them.
        let sampled =
            chunk.statistics().and_then(|bounds| Some(bounds.min_bytes_opt()?.len() + bounds.max_bytes_opt()?.len()));
        let guessed = (chunk.uncompressed_size().max(0) as u64).max(rows * sampled.map_or(16, |both| both as u64 / 2));
        rows * 4 + stated.unwrap_or(guessed)
    }

    /// The column's range in a row group, where the footer states one that orders as keys of `column_type` do.
    pub fn bounds(&self, group: usize, column: usize, column_type: ColumnType) -> Option<ValueRange<'_>> {
        let chunk = self.chunk(group, column);
        let stored = self.files[self.groups[group].file].metadata.schema().field(column).data_type();
        let signed = matches!(column_type, ColumnType::Int32 | ColumnType::Int64) && stored.is_signed_integer();
        let bytewise = matches!(column_type, ColumnType::Text | ColumnType::Binary)
            && matches!(stored, DataType::Utf8 | DataType::Binary)
            && chunk.column_descr().sort_order() == SortOrder::UNSIGNED;
        match chunk.statistics()? {
            Statistics::Int32(of) if signed => {
                Some((Key::Int((*of.min_opt()?).into()), Key::Int((*of.max_opt()?).into())))
            }
            Statistics::Int64(of) if signed => Some((Key::Int(*of.min_opt()?), Key::Int(*of.max_opt()?))),
            all @ Statistics::ByteArray(of) if bytewise && !all.is_min_max_deprecated() => {
                Some((Key::Bytes(of.min_bytes_opt()?), Key::Bytes(of.max_bytes_opt()?)))
            }
            _ => None,
        }
    }
}

async fn footer(context: &Context, folder: &Folder, object: ObjectMeta) -> Result<ParquetFile> {
    let tail = async |bytes: u64| {
        let range = object.size.saturating_sub(bytes)..object.size;
        folder.read_range(context, &object.location, object.e_tag.as_deref(), range).await
    };
    let mut bytes = tail(FOOTER_GUESS).await?;
    let needed = match bytes.last_chunk::<8>() {
        Some([a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([*a, *b, *c, *d])) + 8,
        _ => return Err(damaged(folder, &object, "it does not end as a Parquet file does")),
    };
    if needed > object.size {
        return Err(damaged(folder, &object, "its footer is longer than the file"));
    }
    if needed > bytes.len() as u64 {
        bytes = tail(needed).await?;
    }
    let start = bytes.len().saturating_sub(needed as usize);
    let metadata = column::guarded(|| {
        let metadata = ParquetMetaDataReader::decode_metadata(&bytes[start..bytes.len() - 8])?;
        Ok(ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?)
    });
    let metadata = metadata.map_err(|problem| damaged(folder, &object, problem))?;
    Ok(ParquetFile { julian: calendar::is_julian(metadata.metadata().file_metadata()), object, metadata })
}

/// After this check, any column of any row group can be looked up without a panic.
fn check_shape(file: &ParquetFile, first: &ParquetFile) -> Result<(), &'static str> {
    let fields = file.metadata.schema().fields();
    if !fields.iter().map(|field| field.name()).eq(first.metadata.schema().fields().iter().map(|field| field.name())) {
        return Err("its columns differ from those of the table's first file");
    }
    let within_file = |chunk: &ColumnChunkMetaData| {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let end = start.checked_add(chunk.compressed_size());
        start >= 0 && end.is_some_and(|end| end >= start && end as u64 <= file.object.size)
    };
    let sound = |group: &RowGroupMetaData| {
        u32::try_from(group.num_rows()).is_ok()
            && group.num_columns() == fields.len()
            && group.columns().iter().all(within_file)
    };
    if fields.iter().any(|field| field.data_type().is_nested()) {
        return Err("it has nested columns, which no export has");
    }
    file.metadata.metadata().row_groups().iter().all(sound).then_some(()).ok_or("its footer does not fit its data")
}
