//! The index of a window whose overlay does not fit in memory.
//!
//! Its entries go to scratch space, split by key into shares that do fit. A lookup loads the shares of its keys. The
//! first scan splits the export's keys the same way, joins share by share, and stores each row's life by part, so that
//! later scans cost what they cost with a small overlay.

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::Admission;
use snapflight_core::key::Key;
use snapflight_core::order::Op;
use snapflight_core::position::{Coordinate, Position, ReadBound};
use snapflight_core::version_map::{Change, RowAddress, VersionMapBuilder};
use snapflight_core::visibility::{NEVER, ReadPoint, VisibilityRanges};
use snapflight_core::{ErrorKind, Instant, Result};
use tokio::sync::OnceCell;

use super::FileSlice;
use super::change_index::{IndexPartition, PartVisibility};
use crate::context::{Context, Digest, Task};
use crate::storage::{Spill, SpillWriter};

/// The times and positions of all entries are stored in pages of this many, to find a moment's cut.
const CLOCK_PAGE: u32 = 4096;
const CLOCK_BYTES: usize = 28;

pub struct SpilledIndexBuilder {
    shares: u32,
    entries: SpillWriter,
    clock: SpillWriter,
    page_starts: Vec<(Instant, Position)>,
    rank: u32,
    export_ends: ReadPoint,
    record: Vec<u8>,
}

pub struct SpilledIndex {
    /// Names its shares in the cache.
    pub id: Digest,
    pub shares: u32,
    entries: Spill,
    clock: Spill,
    page_starts: Vec<(Instant, Position)>,
    export_ends: ReadPoint,
    /// By part: (row, first cut, last cut).
    ranges: OnceCell<Arc<Spill>>,
}

impl SpilledIndexBuilder {
    pub fn new(scratch: &Path, shares: u32) -> Result<Self> {
        let (entries, clock) = (SpillWriter::new(scratch)?, SpillWriter::new(scratch)?);
        Ok(Self {
            shares,
            entries,
            clock,
            page_starts: Vec::new(),
            rank: 0,
            export_ends: ReadPoint::MAX,
            record: Vec::new(),
        })
    }

    pub fn push(&mut self, entry: Change, key: Option<Key<'_>>) -> Result<()> {
        if self.rank == ReadPoint::MAX - 1 {
            return Err(ErrorKind::TooLarge.error("over four billion changes follow one export; export more often"));
        }
        let record = &mut self.record;
        record.clear();
        put_clock(record, entry.time, entry.position);
        let page = (self.rank / CLOCK_PAGE) as usize;
        self.clock.append(page, &[record])?;
        match self.rank % CLOCK_PAGE {
            0 => self.page_starts.push((entry.time, entry.position)),
            place if place == CLOCK_PAGE - 1 => self.clock.flush(page)?,
            _ => {}
        }
        [self.rank, entry.place.segment, entry.place.row].into_iter().for_each(|number| record.put_u32_le(number));
        record.extend([entry.op as u8, entry.sets.into()]);
        put_key(record, key);
        match key {
            Some(key) => self.entries.append(key.share(self.shares) as usize, &[record])?,
            None => {
                self.export_ends = self.export_ends.min(self.rank);
                (0..self.shares as usize).try_for_each(|share| self.entries.append(share, &[record]))?;
            }
        }
        self.rank += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<SpilledIndex> {
        let Self { shares, page_starts, export_ends, .. } = self;
        Ok(SpilledIndex {
            id: Digest::of(uuid::Uuid::new_v4()),
            shares,
            entries: self.entries.finish()?,
            clock: self.clock.finish()?,
            page_starts,
            export_ends,
            ranges: OnceCell::new(),
        })
    }
}

impl SpilledIndex {
    /// Its tables of blocks, and a charge for its disk space, so that unused indexes leave the cache in time.
    pub fn bytes(&self) -> usize {
        (self.entries.disk_bytes / 64) as usize
    }

    pub fn read_point(&self, bound: ReadBound) -> Result<ReadPoint> {
        let pages = self.page_starts.partition_point(|(time, position)| bound.includes(*time, *position));
        let Some(page) = pages.checked_sub(1) else { return Ok(0) };
        let clocks = self.clock.read(page)?;
        let included = clocks.as_chunks::<CLOCK_BYTES>().0.partition_point(|clock| {
            let (time, position) = get_clock(&mut &clock[..]);
            bound.includes(time, position)
        });
        Ok(page as ReadPoint * CLOCK_PAGE + included as ReadPoint)
    }

    fn read_share(&self, index: u32) -> Result<IndexPartition> {
        let bytes = self.entries.read(index as usize)?;
        let (mut rest, mut version_map, mut ranks) =
            (&bytes[..], VersionMapBuilder::with_capacity(bytes.len() / 51), Vec::new());
        while !rest.is_empty() {
            let (time, position) = get_clock(&mut rest);
            ranks.push(rest.get_u32_le());
            let place = RowAddress { segment: rest.get_u32_le(), row: rest.get_u32_le() };
            let (op, sets) = (Op::from_stored(rest.get_u8()).unwrap_or(Op::Define), rest.get_u8() == 1);
            version_map.push(Change { time, position, place, op, sets }, get_key(&mut rest));
        }
        Ok(IndexPartition { version_map: version_map.finish(), ranks })
    }

    pub async fn share(self: Arc<Self>, context: Context, index: u32) -> Result<IndexPartition> {
        let _memory = context.resources.indexes.reserve(context.resources.memory.indexes / 2).await;
        context.compute(move || self.read_share(index)).await
    }

    pub async fn joined(self: &Arc<Self>, context: &Context, file_slice: &Arc<FileSlice>) -> Result<Arc<Spill>> {
        self.ranges.get_or_try_init(|| self.join(context, file_slice)).await.cloned()
    }

    async fn join(self: &Arc<Self>, context: &Context, file_slice: &Arc<FileSlice>) -> Result<Arc<Spill>> {
        let _memory = context.resources.indexes.reserve(context.resources.memory.indexes).await;
        let exported = Arc::new(self.split_export(context, file_slice).await?);
        let ranges = Arc::new(parking_lot::Mutex::new(SpillWriter::new(&context.resources.scratch)?));
        let join_share = |index: u32| {
            let (spilled, file_slice, exported, ranges) =
                (Arc::clone(self), Arc::clone(file_slice), Arc::clone(&exported), Arc::clone(&ranges));
            context.compute(move || {
                let IndexPartition { version_map, ranks } = spilled.read_share(index)?;
                let overall = |rank: ReadPoint| ranks.get(rank as usize).copied().unwrap_or(ReadPoint::MAX);
                let keys = exported.read(index as usize)?;
                let mut rest = &keys[..];
                let rows = std::iter::from_fn(|| {
                    (!rest.is_empty()).then(|| ((rest.get_u32_le(), rest.get_u32_le()), get_key(&mut rest)))
                });
                let superseded = version_map.superseded(rows.filter_map(|(row, key)| Some((row, key?))));
                let (mut ranges, mut outcome) = (ranges.lock(), Ok(()));
                let mut store = |part: usize, life: [u32; 3]| {
                    outcome = std::mem::replace(&mut outcome, Ok(()))
                        .and_then(|()| ranges.append(part, &[life.map(u32::to_le_bytes).as_flattened()]));
                };
                for ((group, row), rank) in superseded.ok_or_else(|| file_slice.not_a_key())? {
                    store(group as usize, [row, 0, overall(rank)]);
                }
                version_map.for_each_version(|place, first, last| {
                    store(
                        file_slice.row_groups() + place.segment as usize,
                        [place.row, overall(first - 1) + 1, overall(last)],
                    );
                });
                outcome
            })
        };
        stream::iter(0..self.shares).map(join_share).buffer_unordered(2).boxed().try_collect::<()>().await?;
        let ranges =
            Arc::into_inner(ranges).ok_or_else(|| snapflight_core::Error::internal("a pass is still running"))?;
        Ok(Arc::new(ranges.into_inner().finish()?))
    }

    /// The export's keys by share: (row group, row, key).
    async fn split_export(&self, context: &Context, file_slice: &Arc<FileSlice>) -> Result<Spill> {
        let load = |group: usize| {
            let (context, file_slice) = (context.clone(), Arc::clone(file_slice));
            Task::spawn(async move { Ok((group, file_slice.export_keys(&context, group, Admission::PassBy).await?)) })
        };
        let mut groups = stream::iter(0..file_slice.row_groups()).map(load).buffered(context.resources.cores).boxed();
        let (mut writer, shares) = (SpillWriter::new(&context.resources.scratch)?, self.shares);
        while let Some((group, chunks)) = groups.try_next().await? {
            let numbered = file_slice.chunks(group).zip(chunks);
            let split = move || {
                let mut record = Vec::new();
                for (rows, keys) in numbered {
                    for (row, key) in keys.iter() {
                        record.clear();
                        [group, rows.start + row].into_iter().for_each(|number| record.put_u32_le(number as u32));
                        put_key(&mut record, Some(key));
                        writer.append(key.share(shares) as usize, &[&record])?;
                    }
                }
                Ok(writer)
            };
            writer = context.compute(split).await?;
        }
        writer.finish()
    }

    pub async fn visibility(
        self: Arc<Self>,
        context: Context,
        file_slice: Arc<FileSlice>,
        part: usize,
    ) -> Result<PartVisibility> {
        let stored = self.joined(&context, &file_slice).await?;
        let read = move || {
            let unlisted = if part < file_slice.row_groups() { (0, self.export_ends) } else { NEVER };
            let mut ranges = vec![unlisted; file_slice.rows(part)];
            for mut life in stored.read(part)?.chunks_exact(12) {
                let row = life.get_u32_le() as usize;
                ranges[row] = (
                    life.get_u32_le(),
                    life.get_u32_le().min(if part < file_slice.row_groups() {
                        self.export_ends
                    } else {
                        ReadPoint::MAX
                    }),
                );
            }
            Ok(PartVisibility(VisibilityRanges::Dense(ranges)))
        };
        context.compute(read).await
    }
}

fn put_clock(record: &mut Vec<u8>, time: Instant, position: Position) {
    let Coordinate { file, pos, row } = position.coordinate;
    record.put_i64_le(time.0);
    record.put_u64_le(pos);
    [position.generation, file, row].into_iter().for_each(|number| record.put_u32_le(number));
}

fn get_clock(record: &mut &[u8]) -> (Instant, Position) {
    let (time, pos, generation) = (Instant(record.get_i64_le()), record.get_u64_le(), record.get_u32_le());
    (time, Position { generation, coordinate: Coordinate { file: record.get_u32_le(), pos, row: record.get_u32_le() } })
}

fn put_key(record: &mut Vec<u8>, key: Option<Key<'_>>) {
    match key {
        None => record.put_u8(0),
        Some(Key::Int(value)) => {
            record.put_u8(1);
            record.put_i64_le(value);
        }
        Some(Key::Bytes(bytes)) => {
            record.put_u8(2);
            record.put_u32_le(bytes.len() as u32);
            record.put_slice(bytes);
        }
    }
}

fn get_key<'a>(record: &mut &'a [u8]) -> Option<Key<'a>> {
    match record.get_u8() {
        0 => None,
        1 => Some(Key::Int(record.get_i64_le())),
        _ => {
            let length = record.get_u32_le() as usize;
            record.split_off(..length).map(Key::Bytes)
        }
    }
}
