//! Loads the directory and the row groups of a run's versions in one order, through the cache.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType, UInt32Type};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::key::Keys;
use snapflight_core::{Error, ErrorKind, Result};

use super::description::SortedDescription;
use super::layout::Added;
use super::sort_values::SortValues;
use super::sorter::decode_batch;
use super::validity::times;
use super::writer::{DIRECTORY_FILE, bytes_of_group, file_name};
use crate::runtime::{CacheKey, Context, Digest, count};
use crate::storage::Folder;

const GROUPS_FETCHED_AT_ONCE: usize = 16;
/// Once this many row groups have been fetched one by one, the others are likely to be asked for too.
const FETCHES_BEFORE_PREFETCH: usize = 32;

/// Says where each row group begins.
pub struct Directory {
    pub first_versions: SortValues,
    pub rows: ScalarBuffer<u32>,
    checksums: ScalarBuffer<u32>,
}

impl Weigh for Directory {
    fn bytes(&self) -> usize {
        self.first_versions.bytes() + self.rows.len() * (size_of::<i64>() + 2 * size_of::<u32>())
    }
}

pub struct RowGroup {
    pub versions: SortValues,
    pub valid_to: ScalarBuffer<i64>,
    pub batch: RecordBatch,
}

impl Weigh for RowGroup {
    fn bytes(&self) -> usize {
        self.batch.get_array_memory_size() + self.versions.bytes()
    }
}

struct Footer(ArrowReaderMetadata);

impl Weigh for Footer {
    fn bytes(&self) -> usize {
        self.0.metadata().memory_size()
    }
}

/// What the cache may hold of sorted versions.
#[derive(Hash)]
enum Cached {
    Directory,
    Footer(usize),
    RowGroup(usize),
}

/// Where a row group lies.
struct GroupAddress {
    file: usize,
    footer: Arc<Footer>,
    index_in_file: usize,
    bytes: Range<u64>,
    rows: usize,
    checksum: u32,
}

/// A run's versions in the order of some columns, and then of time.
pub struct SortedVersions {
    pub description: SortedDescription,
    folder: Folder,
    digest: Digest,
    schema: SchemaRef,
    sort_columns: Vec<usize>,
    groups_fetched: AtomicUsize,
    was_prefetched: AtomicBool,
}

impl SortedVersions {
    pub fn new(folder: Folder, description: SortedDescription, schema: SchemaRef, sort_columns: Vec<usize>) -> Self {
        Self {
            digest: Digest::of((folder.url(), description.directory_checksum)),
            description,
            folder,
            schema,
            sort_columns,
            groups_fetched: AtomicUsize::new(0),
            was_prefetched: AtomicBool::new(false),
        }
    }

    fn cache_key(&self, cached: Cached) -> CacheKey {
        CacheKey::Run(Digest::of((self.digest, cached)))
    }

    fn check(&self, name: &str, bytes: &[u8], checksum: u32) -> Result<()> {
        if crc32fast::hash(bytes) != checksum {
            return Err(ErrorKind::Damaged.error(format!("{}/{name} does not have its checksum", self.folder.url())));
        }
        Ok(())
    }

    async fn fetch(&self, context: &Context, file: usize, bytes: Range<u64>) -> Result<Bytes> {
        context.read_range(&self.folder, &self.folder.path(&file_name(file))?, None, bytes).await
    }

    pub async fn directory(self: &Arc<Self>, context: &Context) -> Result<Arc<Directory>> {
        let load = |context| Arc::clone(self).load_directory(context);
        context.cached(self.cache_key(Cached::Directory), Admission::Keep, load).await
    }

    async fn load_directory(self: Arc<Self>, context: Context) -> Result<Directory> {
        let bytes = self.folder.read(&self.folder.path(DIRECTORY_FILE)?).await?;
        count(&context.statistics.storage_requests, 1);
        count(&context.statistics.bytes_fetched, bytes.len());
        self.check(DIRECTORY_FILE, &bytes, self.description.directory_checksum)?;
        let batch = decode_batch(&bytes)?;
        let [sort_values @ .., valid_from, rows, checksums] = batch.columns() else {
            return Err(Error::internal("a directory of row groups lacks columns"));
        };
        let valid_from = valid_from.as_primitive::<TimestampMicrosecondType>().values().clone();
        Ok(Directory {
            first_versions: SortValues::new(Keys::new(sort_values)?, valid_from),
            rows: rows.as_primitive::<UInt32Type>().values().clone(),
            checksums: checksums.as_primitive::<UInt32Type>().values().clone(),
        })
    }

    async fn load_footer(self: Arc<Self>, context: Context, file: usize) -> Result<Footer> {
        let described = &self.description.files[file];
        let bytes = self.fetch(&context, file, described.footer.clone()).await?;
        self.check(&file_name(file), &bytes, described.footer_checksum)?;
        let options = ArrowReaderOptions::new().with_schema(Arc::clone(&self.schema));
        let decode =
            move || ArrowReaderMetadata::try_new(Arc::new(ParquetMetaDataReader::decode_metadata(&bytes)?), options);
        context.compute(|| decode().map(Footer).map_err(Error::internal)).await
    }

    async fn address(self: &Arc<Self>, context: &Context, group: usize) -> Result<GroupAddress> {
        let not_listed = || Error::internal("a row group is in no file of its run");
        let directory = self.directory(context).await?;
        let file = self.description.files.partition_point(|file| file.row_groups.end <= group);
        let described = self.description.files.get(file).filter(|file| file.row_groups.contains(&group));
        let index_in_file = group - described.ok_or_else(not_listed)?.row_groups.start;
        let load = |context| Arc::clone(self).load_footer(context, file);
        let footer = context.cached(self.cache_key(Cached::Footer(file)), Admission::Keep, load).await?;
        let bytes = bytes_of_group(footer.0.metadata().row_groups().get(index_in_file).ok_or_else(not_listed)?);
        let rows = directory.rows[group] as usize;
        Ok(GroupAddress { file, footer, index_in_file, bytes, rows, checksum: directory.checksums[group] })
    }

    /// Gives the row groups with these numbers, in the same order.
    pub async fn row_groups(self: &Arc<Self>, context: &Context, groups: &[usize]) -> Result<Vec<Arc<RowGroup>>> {
        count(&context.statistics.row_groups_read, groups.len());
        let mut cached = Vec::with_capacity(groups.len());
        cached.extend(groups.iter().map_while(|group| context.peek(self.cache_key(Cached::RowGroup(*group)))));
        if cached.len() < groups.len() {
            let loads = stream::iter(groups[cached.len()..].to_vec()).map(|group| {
                let load = move |context| Arc::clone(self).load_row_group(context, group);
                context.cached(self.cache_key(Cached::RowGroup(group)), Admission::Keep, load)
            });
            cached.extend(loads.buffered(GROUPS_FETCHED_AT_ONCE).boxed().try_collect::<Vec<_>>().await?);
        }
        Ok(cached)
    }

    async fn load_row_group(self: Arc<Self>, context: Context, group: usize) -> Result<RowGroup> {
        self.groups_fetched.fetch_add(1, Ordering::Relaxed);
        let address = self.address(&context, group).await?;
        let decoded_bytes = address.footer.0.metadata().row_group(address.index_in_file).total_byte_size();
        let _memory = context.resources.reserve_for_small_read(2 * decoded_bytes.unsigned_abs()).await;
        let bytes = self.fetch(&context, address.file, address.bytes.clone()).await?;
        context.compute(move || self.decode(&address, bytes)).await
    }

    fn decode(&self, address: &GroupAddress, bytes: Bytes) -> Result<RowGroup> {
        self.check(&file_name(address.file), &bytes, address.checksum)?;
        let (schema, mut columns, _) = decode_parquet(address, bytes).map_err(Error::internal)?.into_parts();
        columns.iter_mut().for_each(ArrayRef::shrink_to_fit);
        let batch = RecordBatch::try_new(schema, columns)?;
        let keys = Keys::new(batch.project(&self.sort_columns)?.columns())?;
        let versions = SortValues::new(keys, times(&batch, Added::ValidFrom).clone());
        Ok(RowGroup { versions, valid_to: times(&batch, Added::ValidTo).clone(), batch })
    }

    /// Fetches a whole file with one request, and gives the work of decoding each of its row groups.
    pub async fn fetch_file(self: &Arc<Self>, context: &Context, file: usize) -> Result<Vec<FetchedGroup>> {
        let described = &self.description.files[file];
        let whole = self.fetch(context, file, 0..described.footer.start).await?;
        let mut groups = Vec::with_capacity(described.row_groups.len());
        for group in described.row_groups.clone() {
            let address = self.address(context, group).await?;
            // A file that is too short fails the checksum.
            let bytes = whole.get(address.bytes.start as usize..address.bytes.end as usize).unwrap_or_default();
            groups.push(FetchedGroup { sorted: Arc::clone(self), group, bytes: whole.slice_ref(bytes), address });
        }
        Ok(groups)
    }

    /// Says once that so many row groups have been fetched that all of them should be.
    pub fn take_turn_to_prefetch(&self) -> bool {
        self.groups_fetched.load(Ordering::Relaxed) >= FETCHES_BEFORE_PREFETCH
            && !self.was_prefetched.swap(true, Ordering::Relaxed)
    }

    /// Brings every row group into the cache.
    pub async fn prefetch(self: Arc<Self>, context: Context) -> Result<()> {
        for file in 0..self.description.files.len() {
            for fetched in self.fetch_file(&context, file).await? {
                let key = self.cache_key(Cached::RowGroup(fetched.group));
                let decode = |context: Context| async move { context.compute(|| fetched.decode()).await };
                context.cached(key, Admission::Keep, decode).await?;
            }
        }
        Ok(())
    }
}

/// A row group that is yet to be decoded.
pub struct FetchedGroup {
    sorted: Arc<SortedVersions>,
    group: usize,
    address: GroupAddress,
    bytes: Bytes,
}

impl FetchedGroup {
    pub fn decode(self) -> Result<RowGroup> {
        self.sorted.decode(&self.address, self.bytes)
    }
}

fn decode_parquet(address: &GroupAddress, bytes: Bytes) -> Result<RecordBatch, ParquetError> {
    let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(address.footer.0.clone())
        .with_row_groups(vec![address.index_in_file])
        .with_batch_size(address.rows)
        .build()?;
    decoder.push_range(address.bytes.clone(), bytes)?;
    match decoder.try_decode()? {
        DecodeResult::Data(batch) if batch.num_rows() == address.rows => Ok(batch),
        _ => Err(ParquetError::General("a row group does not have the rows that its directory lists".into())),
    }
}
