//! Replays a window's events into an index, and answers from it which rows are visible.

use std::sync::Arc;

use futures::TryStreamExt;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::key::Key;
use snapflight_core::order::Op;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::version_map::{Change, RowAddress, VersionMap, VersionMapBuilder};
use snapflight_core::visibility::{ReadPoint, VisibilityRanges};
use snapflight_core::{Instant, Result};

use super::levels::LogRange;
use super::spilled::{SpilledIndex, SpilledIndexBuilder};
use super::{FileSlice, NO_SEGMENT, OrderedEvents, SegmentRows};
use crate::context::{CacheKey, Context};

/// About what one event takes in an overlay that is being built.
pub const INDEX_BYTES_PER_EVENT: u64 = 128;

/// The overlay of one share of the keys. An index that fits in memory has a single share.
pub struct IndexPartition {
    pub version_map: VersionMap,
    /// The rank of each entry among those of all shares. Empty for a single share.
    pub ranks: Vec<u32>,
}

impl Weigh for IndexPartition {
    fn bytes(&self) -> usize {
        self.version_map.bytes() + 4 * self.ranks.len()
    }
}

/// A part's lifetimes, as the cache holds them.
pub struct PartVisibility(pub VisibilityRanges);

impl Weigh for PartVisibility {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

enum Index {
    Memory { share: Arc<IndexPartition>, segments: Vec<Arc<PartVisibility>> },
    SpilledIndex(Arc<SpilledIndex>),
}

pub struct ChangeIndex {
    index: Index,
    /// The effective time of each schema change.
    pub ddl_times: Vec<(Position, Instant)>,
    /// The effective time of the last streamed event.
    pub clock: Instant,
    /// The first event that could not be applied in full: its effective time, and what is wrong with it.
    pub doubt: Option<(Instant, String)>,
}

impl Weigh for ChangeIndex {
    fn bytes(&self) -> usize {
        match &self.index {
            Index::Memory { share, segments } => {
                share.bytes() + segments.iter().map(|ranges| ranges.bytes()).sum::<usize>()
            }
            Index::SpilledIndex(spilled) => spilled.bytes(),
        }
    }
}

enum Sink {
    Memory(VersionMapBuilder),
    SpilledIndex(Box<SpilledIndexBuilder>),
}

struct Builder {
    file_slice: Arc<FileSlice>,
    sink: Sink,
    /// Only the index of a whole window is scanned.
    is_whole: bool,
    clock: Instant,
    ddl_times: Vec<(Position, Instant)>,
    doubt: Option<(Instant, String)>,
}

impl Builder {
    fn take(&mut self, ordered: &OrderedEvents) -> Result<()> {
        let serves = self.file_slice.manifest.base.replay_from..=self.file_slice.manifest.last;
        for stamp in &ordered.stamps {
            let (place, time) = (stamp.item, stamp.time);
            self.clock = if stamp.op.is_read() { self.clock } else { time };
            if place.segment == NO_SEGMENT {
                self.ddl_times.push((stamp.position, time));
            }
            if !serves.contains(&time) {
                continue;
            }
            let entry = |sets| Change { time, position: stamp.position, place, op: stamp.op, sets };
            if stamp.op == Op::Truncate {
                self.push(entry(false), None)?;
            }
            let Some(rows) = ordered.segments.get(&place.segment) else { continue };
            if !rows.defects.is_empty() && self.is_set_aside(rows, place, time) {
                continue;
            }
            let (removes, sets) = rows.effect(place.row as usize);
            if removes.is_some() {
                self.push(entry(false), removes)?;
            }
            if sets.is_some() {
                self.push(entry(true), sets)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, entry: Change, key: Option<Key<'_>>) -> Result<()> {
        match &mut self.sink {
            Sink::Memory(version_map) => version_map.push(entry, key),
            Sink::SpilledIndex(spilled) => spilled.push(entry, key)?,
        }
        Ok(())
    }

    fn is_set_aside(&mut self, rows: &SegmentRows, place: RowAddress, time: Instant) -> bool {
        let defects = rows.defects(place.row);
        if let (None, Some(defect)) = (&self.doubt, defects.first()) {
            let origins = &self.file_slice.manifest.segments[place.segment as usize].segment.origins;
            let file = origins.get(rows.headers.origin[place.row as usize] as usize).map_or("", String::as_str);
            let folder = self.file_slice.source.changes.as_ref().map(|folder| folder.url() + "/").unwrap_or_default();
            let outcome = if defect.fatal { "was set aside" } else { "is in doubt" };
            let line = rows.headers.line[place.row as usize];
            self.doubt = Some((time, format!("{folder}{file}, line {line}, {outcome}: {}", defect.problem)));
        }
        defects.iter().any(|defect| defect.fatal)
    }

    fn finish(self) -> Result<ChangeIndex> {
        let index = match self.sink {
            Sink::SpilledIndex(spilled) => Index::SpilledIndex(Arc::new(spilled.finish()?)),
            Sink::Memory(version_map) => {
                let (version_map, file_slice) = (version_map.finish(), &self.file_slice);
                let rows = (file_slice.row_groups()..file_slice.parts()).map(|part| file_slice.rows(part));
                let ranges = if self.is_whole { version_map.segment_visibility(rows) } else { Vec::new() };
                let segments = ranges.into_iter().map(|ranges| Arc::new(PartVisibility(ranges))).collect();
                Index::Memory { share: Arc::new(IndexPartition { version_map, ranks: Vec::new() }), segments }
            }
        };
        Ok(ChangeIndex { index, ddl_times: self.ddl_times, clock: self.clock, doubt: self.doubt })
    }
}

impl FileSlice {
    pub async fn change_index(self: &Arc<Self>, context: &Context) -> Result<Arc<ChangeIndex>> {
        let build = |context| build(context, Arc::clone(self), None);
        context.cached(CacheKey::ChangeIndex(self.digest), Admission::Keep, build).await
    }
}

/// A read's hold on its window's index. Between parts it leaves the index to the cache where it can: each commit makes
/// a new one for a live window, and slow readers would otherwise each keep theirs outside the budget.
#[derive(Clone)]
pub struct IndexHandle {
    key: CacheKey,
    /// Only an index that the cache does not have, or that lies on disk.
    own: Option<Arc<ChangeIndex>>,
}

impl IndexHandle {
    pub fn new(context: &Context, file_slice: &FileSlice, change_index: Arc<ChangeIndex>) -> Self {
        let key = CacheKey::ChangeIndex(file_slice.digest);
        let is_cached = matches!(change_index.index, Index::Memory { .. }) && context.resources.cache.contains(&key);
        Self { key, own: (!is_cached).then_some(change_index) }
    }

    /// `None` if the index has to be built again.
    pub fn get(&self, context: &Context) -> Option<Arc<ChangeIndex>> {
        self.own.clone().or_else(|| context.resources.cache.get(&self.key))
    }
}

/// With a run, an index of that alone, which serves only reads by key.
pub async fn build(context: Context, file_slice: Arc<FileSlice>, run: Option<LogRange>) -> Result<ChangeIndex> {
    file_slice.check_settled(&[])?;
    let (is_whole, run) = (run.is_none(), run.unwrap_or_else(|| file_slice.whole_run()));
    let events = file_slice.manifest.events_in(run.segments.clone());
    let (bytes, most) = (events * INDEX_BYTES_PER_EVENT, (context.resources.memory.indexes / 2).max(1));
    let _memory = context.resources.indexes.reserve(bytes.min(most)).await;
    let sink = match bytes.div_ceil(most) {
        ..=1 => Sink::Memory(VersionMapBuilder::with_capacity(events as usize)),
        // Shares of half the size leave room to build one while another is in use.
        passes => Sink::SpilledIndex(Box::new(SpilledIndexBuilder::new(
            &context.resources.scratch,
            (2 * passes).min(4096) as u32,
        )?)),
    };
    let (clock, mut ordered) = (run.clock, file_slice.ordered(&context, run));
    let mut builder = Builder { file_slice, sink, is_whole, clock, ddl_times: Vec::new(), doubt: None };
    while let Some(events) = ordered.try_next().await? {
        builder = context.compute(move || builder.take(&events).map(|()| builder)).await?;
    }
    context.compute(move || builder.finish()).await
}

impl ChangeIndex {
    pub fn shares(&self) -> u32 {
        match &self.index {
            Index::Memory { .. } => 1,
            Index::SpilledIndex(spilled) => spilled.shares,
        }
    }

    pub async fn share(&self, context: &Context, index: u32) -> Result<Arc<IndexPartition>> {
        match &self.index {
            Index::Memory { share, .. } => Ok(Arc::clone(share)),
            Index::SpilledIndex(spilled) => {
                let load = |context: Context| Arc::clone(spilled).share(context, index);
                context.cached(CacheKey::IndexPartition(spilled.id, index), Admission::Keep, load).await
            }
        }
    }

    pub fn read_point(&self, bound: ReadBound) -> Result<ReadPoint> {
        match &self.index {
            Index::Memory { share, .. } => Ok(share.version_map.read_point(bound)),
            Index::SpilledIndex(spilled) => spilled.read_point(bound),
        }
    }

    /// Does ahead of a scan what would otherwise wait for memory while the scan holds some.
    pub async fn prepare_scan(&self, context: &Context, file_slice: &Arc<FileSlice>) -> Result<()> {
        match &self.index {
            Index::Memory { .. } => Ok(()),
            Index::SpilledIndex(spilled) => spilled.joined(context, file_slice).await.map(drop),
        }
    }

    pub async fn visibility(
        &self,
        context: &Context,
        file_slice: &Arc<FileSlice>,
        part: usize,
        admission: Admission,
    ) -> Result<Arc<PartVisibility>> {
        let key = CacheKey::VisibilityRanges(file_slice.digest, part as u32);
        match (&self.index, part.checked_sub(file_slice.row_groups())) {
            (Index::Memory { segments, .. }, Some(segment)) => Ok(Arc::clone(&segments[segment])),
            (Index::Memory { share, .. }, None) if share.version_map.entries().is_empty() => {
                Ok(Arc::new(PartVisibility(VisibilityRanges::FOREVER)))
            }
            (Index::Memory { share, .. }, None) => {
                let probe = |context| probe_group(context, Arc::clone(file_slice), Arc::clone(share), part, admission);
                context.cached(key, Admission::Keep, probe).await
            }
            (Index::SpilledIndex(spilled), _) => {
                let read = |context| Arc::clone(spilled).visibility(context, Arc::clone(file_slice), part);
                context.cached(key, admission, read).await
            }
        }
    }
}

/// Probes a row group's keys against the overlay, once for all instants.
async fn probe_group(
    context: Context,
    file_slice: Arc<FileSlice>,
    share: Arc<IndexPartition>,
    group: usize,
    admission: Admission,
) -> Result<PartVisibility> {
    let chunks = file_slice.export_keys(&context, group, admission).await?;
    let probe = move || {
        let numbered = file_slice.chunks(group).zip(&chunks);
        let rows =
            numbered.flat_map(|(rows, keys)| keys.iter().map(move |(row, key)| ((rows.start + row) as u32, key)));
        let mut superseded = share.version_map.superseded(rows).ok_or_else(|| file_slice.not_a_key())?;
        superseded.shrink_to_fit();
        Ok(PartVisibility(VisibilityRanges::Sparse { last: share.version_map.export_ends(), superseded }))
    };
    context.compute(probe).await
}
