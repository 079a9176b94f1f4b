//! Answers from the index of a file slice's changes which rows are visible, whether it lies in memory or on disk.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::key::Key;
use snapflight_core::position::ReadBound;
use snapflight_core::visibility::{ReadPoint, VisibilityRanges};

use super::file_slice::FileSlice;
use super::index_builder::{IndexedChanges, ReplayNotes, index_events};
use super::partition::{IndexPartition, PartVisibility};
use super::parts::load_base_keys;
use super::replay::ReplayRange;
use super::spilled::SpilledIndex;
use crate::runtime::{CacheKey, Context};

/// The index of the changes in a file slice, or in one range of its log.
pub struct ChangeIndex {
    storage: Storage,
    pub(super) notes: ReplayNotes,
}

enum Storage {
    InMemory {
        partition: Arc<IndexPartition>,
        /// The visibility of each segment. It is empty in an index that serves only reads by key.
        segments: Vec<Arc<PartVisibility>>,
    },
    Spilled(Arc<SpilledIndex>),
}

impl Weigh for ChangeIndex {
    fn bytes(&self) -> usize {
        match &self.storage {
            Storage::InMemory { partition, segments } => {
                partition.bytes() + segments.iter().map(|segment| segment.bytes()).sum::<usize>()
            }
            Storage::Spilled(spilled) => spilled.bytes(),
        }
    }
}

impl ChangeIndex {
    /// The index of a whole file slice, from the cache or newly built. Building waits for memory.
    pub async fn of(context: &Context, file_slice: &Arc<FileSlice>) -> Result<Arc<Self>> {
        let build = |context| {
            let segment_rows = Some(file_slice.rows_of_segments());
            Self::build(context, Arc::clone(file_slice), ReplayRange::whole(file_slice), segment_rows)
        };
        context.cached(Self::cache_key(file_slice), Admission::Keep, build).await
    }

    pub(super) fn cache_key(file_slice: &FileSlice) -> CacheKey {
        CacheKey::ChangeIndex(file_slice.digest)
    }

    /// Builds the index of one range of the log. By itself it serves only reads by key.
    pub(super) fn build_level(
        context: Context,
        file_slice: Arc<FileSlice>,
        range: ReplayRange,
    ) -> BoxFuture<'static, Result<Self>> {
        Self::build(context, file_slice, range, None)
    }

    /// `scanned_segments` gives the number of rows in each segment, if the index is to be scanned.
    fn build(
        context: Context,
        file_slice: Arc<FileSlice>,
        range: ReplayRange,
        scanned_segments: Option<Vec<usize>>,
    ) -> BoxFuture<'static, Result<Self>> {
        let finish = move |changes, notes| Self { storage: Storage::new(changes, scanned_segments), notes };
        Box::pin(async move { index_events(&context, &file_slice, range, finish).await })
    }

    pub(super) fn is_spilled(&self) -> bool {
        matches!(self.storage, Storage::Spilled(_))
    }

    pub(super) fn partitions(&self) -> u32 {
        match &self.storage {
            Storage::InMemory { .. } => 1,
            Storage::Spilled(spilled) => spilled.partitions,
        }
    }

    #[inline]
    pub(super) fn partition_of(&self, key: Key<'_>) -> u32 {
        key.partition(self.partitions())
    }

    pub(super) async fn partition(&self, context: &Context, index: u32) -> Result<Arc<IndexPartition>> {
        match &self.storage {
            Storage::InMemory { partition, .. } => Ok(Arc::clone(partition)),
            Storage::Spilled(spilled) => {
                let key = CacheKey::IndexPartition(spilled.id, index);
                context.cached(key, Admission::Keep, |context| Arc::clone(spilled).load_partition(context, index)).await
            }
        }
    }

    pub fn read_point(&self, bound: ReadBound) -> Result<ReadPoint> {
        match &self.storage {
            Storage::InMemory { partition, .. } => Ok(partition.version_map.read_point(bound)),
            Storage::Spilled(spilled) => spilled.read_point(bound),
        }
    }

    /// Does ahead of a scan what would otherwise wait for memory while the scan holds some.
    pub async fn prepare_scan(&self, context: &Context, file_slice: &Arc<FileSlice>) -> Result<()> {
        if let Storage::Spilled(spilled) = &self.storage {
            spilled.ranges_by_part(context, file_slice).await?;
        }
        Ok(())
    }

    /// When each row of a part is visible. It holds for all instants, so it is worked out once and cached.
    pub async fn visibility(
        &self,
        context: &Context,
        file_slice: &Arc<FileSlice>,
        part: usize,
        admission: Admission,
    ) -> Result<Arc<PartVisibility>> {
        let key = CacheKey::VisibilityRanges(file_slice.digest, part as u32);
        let (partition, segments) = match &self.storage {
            Storage::InMemory { partition, segments } => (partition, segments),
            Storage::Spilled(spilled) => {
                let load = |context| Arc::clone(spilled).load_visibility(context, Arc::clone(file_slice), part);
                return context.cached(key, admission, load).await;
            }
        };
        if let Some(segment) = part.checked_sub(file_slice.row_groups()) {
            return Ok(Arc::clone(&segments[segment]));
        }
        if partition.version_map.is_empty() {
            return Ok(Arc::new(PartVisibility(VisibilityRanges::FOREVER)));
        }
        let load =
            |context| row_group_visibility(context, Arc::clone(file_slice), Arc::clone(partition), part, admission);
        context.cached(key, Admission::Keep, load).await
    }
}

impl Storage {
    fn new(changes: IndexedChanges, scanned_segments: Option<Vec<usize>>) -> Self {
        let version_map = match changes {
            IndexedChanges::InMemory(version_map) => version_map,
            IndexedChanges::Spilled(spilled) => return Self::Spilled(Arc::new(spilled)),
        };
        let ranges = scanned_segments.map(|rows| version_map.segment_visibility(rows.into_iter())).unwrap_or_default();
        Self::InMemory {
            partition: Arc::new(IndexPartition { version_map, ranks: Vec::new() }),
            segments: ranges.into_iter().map(|ranges| Arc::new(PartVisibility(ranges))).collect(),
        }
    }
}

/// Looks up each key of a row group among the changes.
pub(super) async fn row_group_visibility(
    context: Context,
    file_slice: Arc<FileSlice>,
    partition: Arc<IndexPartition>,
    group: usize,
    admission: Admission,
) -> Result<PartVisibility> {
    let chunks = load_base_keys(&context, &file_slice, group, admission).await?;
    let look_up = move || {
        let keyed_rows = (file_slice.chunks(group).zip(&chunks))
            .flat_map(|(rows, keys)| keys.iter().map(move |(row, key)| ((rows.start + row) as u32, key)));
        let version_map = &partition.version_map;
        let mut superseded = version_map.superseded(keyed_rows).ok_or_else(|| file_slice.repeated_key_error())?;
        superseded.shrink_to_fit();
        Ok(PartVisibility(VisibilityRanges::Sparse { last: version_map.unchanged_base_row().last, superseded }))
    };
    context.compute(look_up).await
}
