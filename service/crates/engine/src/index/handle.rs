//! Lets a scan come back to its index without keeping it in memory all the while.

use std::sync::Arc;

use snapflight_cache::Admission;
use snapflight_core::Result;
use snapflight_core::position::ReadBound;
use snapflight_core::visibility::ReadPoint;

use super::change_index::ChangeIndex;
use super::file_slice::FileSlice;
use super::leveled_scan::LeveledIndex;
use super::partition::PartVisibility;
use crate::runtime::Context;

/// What tells a scan when each row is visible.
#[derive(Clone)]
pub enum ScanIndex {
    Whole(Arc<ChangeIndex>),
    Leveled(Arc<LeveledIndex>),
}

impl ScanIndex {
    /// Building waits for memory, so the caller must hold none.
    pub async fn of(context: &Context, file_slice: &Arc<FileSlice>) -> Result<Self> {
        if let Some(leveled) = LeveledIndex::of(context, file_slice).await? {
            return Ok(Self::Leveled(leveled));
        }
        let whole = ChangeIndex::of(context, file_slice).await?;
        whole.prepare_scan(context, file_slice).await?;
        Ok(Self::Whole(whole))
    }

    pub fn read_point(&self, bound: ReadBound) -> Result<ReadPoint> {
        match self {
            Self::Whole(index) => index.read_point(bound),
            Self::Leveled(index) => Ok(index.read_point(bound)),
        }
    }

    pub async fn visibility(
        &self,
        context: &Context,
        file_slice: &Arc<FileSlice>,
        part: usize,
        admission: Admission,
    ) -> Result<Arc<PartVisibility>> {
        match self {
            Self::Whole(index) => index.visibility(context, file_slice, part, admission).await,
            Self::Leveled(index) => index.visibility(context, file_slice, part, admission).await,
        }
    }
}

/// A scan's way back to the index of its file slice.
///
/// Between parts it leaves a whole index to the cache where it can. Each commit makes a new one for a live file slice,
/// and slow readers would otherwise each keep theirs outside the memory budget.
#[derive(Clone)]
pub struct IndexHandle {
    file_slice: Arc<FileSlice>,
    /// The index itself, if the cache does not have it, it lies on disk, or it shares its levels with later ones.
    held: Option<ScanIndex>,
}

impl IndexHandle {
    pub fn new(context: &Context, file_slice: &Arc<FileSlice>, index: ScanIndex) -> Self {
        let is_left_to_cache = matches!(&index, ScanIndex::Whole(whole) if !whole.is_spilled())
            && context.resources.cache.contains(&ChangeIndex::cache_key(file_slice));
        Self { file_slice: Arc::clone(file_slice), held: (!is_left_to_cache).then_some(index) }
    }

    /// `None` if the index has left the cache.
    pub fn get(&self, context: &Context) -> Option<ScanIndex> {
        let cached = || context.resources.cache.get(&ChangeIndex::cache_key(&self.file_slice)).map(ScanIndex::Whole);
        self.held.clone().or_else(cached)
    }

    /// Takes the index from the cache, or else builds it. Building waits for memory, so the caller must hold none.
    pub async fn get_or_build(&mut self, context: &Context) -> Result<ScanIndex> {
        if let Some(index) = self.get(context) {
            return Ok(index);
        }
        let index = ScanIndex::Whole(ChangeIndex::of(context, &self.file_slice).await?);
        *self = Self::new(context, &self.file_slice, index.clone());
        Ok(index)
    }
}
