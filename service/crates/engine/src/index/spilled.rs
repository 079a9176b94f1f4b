//! Keeps the index of a file slice in scratch space, where it does not fit in memory.
//!
//! The changes are split by key into partitions that do fit. A lookup loads the partitions of its keys. The first scan
//! splits the base's keys the same way, joins partition by partition, and stores each row's visibility range by part,
//! so that later scans cost what they cost with a small index.

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use snapflight_cache::Admission;
use snapflight_core::key::{Key, Keys};
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::{Change, VersionMapBuilder};
use snapflight_core::visibility::{KeyHistory, Rank, ReadPoint, VisibilityRange, VisibilityRanges};
use snapflight_core::{Error, ErrorKind, Result};
use tokio::sync::OnceCell;

use super::file_slice::FileSlice;
use super::partition::{IndexPartition, PartVisibility};
use super::parts::load_base_keys;
use super::spill_records::{BaseRow, ChangeRecord, ClockRecord, RangeRecord};
use crate::runtime::{Context, Digest, Task};
use crate::storage::{Spill, SpillWriter};

/// The clocks of all changes are stored in pages of this many, so that finding a read point reads one page.
const CLOCKS_PER_PAGE: u32 = 4096;
/// The memory for indexes holds the building of this many partitions.
const PARTITIONS_JOINED_AT_ONCE: usize = 2;

pub struct SpilledIndexBuilder {
    partitions: u32,
    changes: SpillWriter,
    clocks: SpillWriter,
    first_clocks: Vec<ClockRecord>,
    first_truncate: Option<Rank>,
    next_rank: Rank,
    /// A buffer for one record, kept to spare an allocation for each.
    buffer: Vec<u8>,
}

impl SpilledIndexBuilder {
    pub fn new(scratch: &Path, partitions: u32) -> Result<Self> {
        Ok(Self {
            partitions,
            changes: SpillWriter::new(scratch)?,
            clocks: SpillWriter::new(scratch)?,
            first_clocks: Vec::new(),
            first_truncate: None,
            next_rank: 0,
            buffer: Vec::new(),
        })
    }

    /// Adds the next change in log order. A truncate has no key, and goes into every partition.
    pub fn push(&mut self, change: Change, key: Option<Key<'_>>) -> Result<()> {
        let rank = self.next_rank;
        if rank == Rank::MAX - 1 {
            return Err(ErrorKind::TooLarge.error("over four billion changes follow one export; export more often"));
        }
        self.next_rank += 1;
        let record = ChangeRecord { change, rank, key };
        self.buffer.clear();
        record.write(&mut self.buffer);

        let page = (rank / CLOCKS_PER_PAGE) as usize;
        self.clocks.append(page, &[&self.buffer[..ClockRecord::BYTES]])?;
        if rank.is_multiple_of(CLOCKS_PER_PAGE) {
            self.first_clocks.push(record.clock());
        }
        if self.next_rank.is_multiple_of(CLOCKS_PER_PAGE) {
            self.clocks.flush(page)?;
        }

        if let Some(key) = key {
            return self.changes.append(key.partition(self.partitions) as usize, &[&self.buffer]);
        }
        self.first_truncate.get_or_insert(rank);
        (0..self.partitions as usize).try_for_each(|partition| self.changes.append(partition, &[&self.buffer]))
    }

    pub fn finish(self) -> Result<SpilledIndex> {
        Ok(SpilledIndex {
            id: Digest::of(uuid::Uuid::new_v4()),
            partitions: self.partitions,
            changes: self.changes.finish()?,
            clocks: self.clocks.finish()?,
            first_clocks: self.first_clocks,
            unchanged_base_row: KeyHistory::unchanged(self.first_truncate.as_slice()).base_row(),
            ranges_by_part: OnceCell::new(),
        })
    }
}

pub struct SpilledIndex {
    /// The digest that names the partitions in the cache.
    pub id: Digest,
    pub partitions: u32,
    /// A bucket of [`ChangeRecord`]s for each partition.
    changes: Spill,
    /// A bucket of [`ClockRecord`]s for each page, and the first record of each.
    clocks: Spill,
    first_clocks: Vec<ClockRecord>,
    /// When a row of the base is visible if no change names its key.
    unchanged_base_row: VisibilityRange,
    /// A bucket of [`RangeRecord`]s for each part, made by the first scan.
    ranges_by_part: OnceCell<Arc<Spill>>,
}

impl SpilledIndex {
    /// The weight in the cache. It covers the tables of blocks and charges for disk space, so that an unused index
    /// leaves the cache in time.
    pub fn bytes(&self) -> usize {
        (self.changes.disk_bytes / 64) as usize
    }

    pub fn read_point(&self, bound: ReadBound) -> Result<ReadPoint> {
        let pages_begun = self.first_clocks.partition_point(|clock| clock.is_within(bound));
        let Some(page) = pages_begun.checked_sub(1) else { return Ok(0) };
        let bytes = self.clocks.read(page)?;
        let (clocks, _) = bytes.as_chunks::<{ ClockRecord::BYTES }>();
        let happened = clocks.partition_point(|clock| ClockRecord::read(&mut &clock[..]).is_within(bound));
        Ok(page as ReadPoint * CLOCKS_PER_PAGE + happened as ReadPoint)
    }

    pub async fn load_partition(self: Arc<Self>, context: Context, index: u32) -> Result<IndexPartition> {
        let _memory = context.resources.indexes.reserve(context.resources.memory.indexes / 2).await;
        context.compute(move || self.read_partition(index)).await
    }

    fn read_partition(&self, index: u32) -> Result<IndexPartition> {
        let bytes = self.changes.read(index as usize)?;
        let mut builder = VersionMapBuilder::with_capacity(bytes.len() / ChangeRecord::TYPICAL_BYTES);
        let mut ranks = Vec::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let record = ChangeRecord::read(&mut rest);
            builder.push(record.change, record.key);
            ranks.push(record.rank);
        }
        Ok(IndexPartition { version_map: builder.finish(), ranks })
    }

    pub async fn load_visibility(
        self: Arc<Self>,
        context: Context,
        file_slice: Arc<FileSlice>,
        part: usize,
    ) -> Result<PartVisibility> {
        let stored = self.ranges_by_part(&context, &file_slice).await?;
        let has_events = part >= file_slice.row_groups();
        let unlisted = if has_events { VisibilityRange::NEVER } else { self.unchanged_base_row };
        let read = move || {
            let mut ranges = vec![unlisted; file_slice.rows(part)];
            for record in stored.read(part)?.chunks_exact(RangeRecord::BYTES).map(RangeRecord::read) {
                ranges[record.row as usize] = record.range;
            }
            Ok(PartVisibility(VisibilityRanges::Dense(ranges)))
        };
        context.compute(read).await
    }

    /// The ranges of all rows that a change wrote or superseded. The first call waits for all the memory for indexes.
    pub async fn ranges_by_part(
        self: &Arc<Self>,
        context: &Context,
        file_slice: &Arc<FileSlice>,
    ) -> Result<Arc<Spill>> {
        self.ranges_by_part.get_or_try_init(|| Box::pin(self.join(context, file_slice))).await.cloned()
    }

    async fn join(self: &Arc<Self>, context: &Context, file_slice: &Arc<FileSlice>) -> Result<Arc<Spill>> {
        let _memory = context.resources.indexes.reserve(context.resources.memory.indexes).await;
        let join = Arc::new(Join {
            index: Arc::clone(self),
            file_slice: Arc::clone(file_slice),
            base_keys: partition_base_keys(context, file_slice, self.partitions).await?,
            output: Mutex::new(SpillWriter::new(&context.resources.scratch)?),
        });
        let passes = stream::iter(0..self.partitions).map(|partition| {
            let join = Arc::clone(&join);
            context.compute(move || join.join_partition(partition))
        });
        passes.buffer_unordered(PARTITIONS_JOINED_AT_ONCE).boxed().try_collect::<()>().await?;
        let join = Arc::into_inner(join).ok_or_else(|| Error::internal("a pass is still running"))?;
        Ok(Arc::new(join.output.into_inner().finish()?))
    }
}

/// Joins the changes with the base's keys, and writes the visibility ranges that follow.
struct Join {
    index: Arc<SpilledIndex>,
    file_slice: Arc<FileSlice>,
    /// A bucket of [`BaseRow`]s with their keys for each partition.
    base_keys: Spill,
    output: Mutex<SpillWriter>,
}

impl Join {
    /// A partition has every change of its keys and every truncate. Its ranges are therefore right as they are, and
    /// need only the ranks of the whole index.
    fn join_partition(&self, partition: u32) -> Result<()> {
        let IndexPartition { version_map, ranks } = self.index.read_partition(partition)?;
        let bytes = self.base_keys.read(partition as usize)?;
        let mut rest = &bytes[..];
        let base_rows = std::iter::from_fn(|| BaseRow::read_with_key(&mut rest));
        let superseded = version_map.superseded(base_rows).ok_or_else(|| self.file_slice.repeated_key_error())?;

        let mut output = self.output.lock();
        for listed in superseded {
            let range = VisibilityRange { first: 0, last: listed.last }.renumbered(&ranks);
            output.append(listed.row.group as usize, &[&RangeRecord { row: listed.row.row, range }.to_bytes()])?;
        }
        for (address, range) in version_map.versions() {
            let record = RangeRecord { row: address.row, range: range.renumbered(&ranks) };
            output.append(self.file_slice.part_of_segment(address.segment as usize), &[&record.to_bytes()])?;
        }
        Ok(())
    }
}

/// Writes the key of each row of the base into the bucket of its partition.
async fn partition_base_keys(context: &Context, file_slice: &Arc<FileSlice>, partitions: u32) -> Result<Spill> {
    let loads = stream::iter(0..file_slice.row_groups())
        .map(|group| Task::spawn(GroupKeys::load(context.clone(), Arc::clone(file_slice), group)));
    let mut groups = loads.buffered(context.resources.cores).boxed();
    let mut writer = SpillWriter::new(&context.resources.scratch)?;
    while let Some(keys) = groups.try_next().await? {
        writer = context.compute(move || keys.write(writer, partitions)).await?;
    }
    writer.finish()
}

/// The keys of one row group, chunk by chunk.
struct GroupKeys {
    group: usize,
    chunks: Vec<Keys>,
}

impl GroupKeys {
    async fn load(context: Context, file_slice: Arc<FileSlice>, group: usize) -> Result<Self> {
        Ok(Self { group, chunks: load_base_keys(&context, &file_slice, group, Admission::PassBy).await? })
    }

    fn write(self, mut writer: SpillWriter, partitions: u32) -> Result<SpillWriter> {
        let mut record = Vec::new();
        let mut first_row = 0;
        for keys in &self.chunks {
            for (row, key) in keys.iter() {
                record.clear();
                BaseRow { group: self.group as u32, row: (first_row + row) as u32 }.write_with_key(&mut record, key);
                writer.append(key.partition(partitions) as usize, &[&record])?;
            }
            first_row += keys.rows();
        }
        Ok(writer)
    }
}
