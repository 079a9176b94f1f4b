//! Gives a scan of a growing file slice its visibility ranges from the levels of its index, so that a commit does not
//! make it index all events again.
//!
//! A change's rank among all is its rank within its level, plus the changes of the levels before.

use std::sync::Arc;

use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::ConsecutiveMaps;
use snapflight_core::visibility::ReadPoint;

use super::change_index::row_group_visibility;
use super::file_slice::FileSlice;
use super::index_builder::BYTES_PER_EVENT;
use super::levels::IndexLevels;
use super::lookup::key_columns_digest;
use super::partition::{IndexPartition, PartVisibility};
use crate::runtime::{CacheKey, Context, Digest};

pub struct LeveledIndex {
    /// Each level's changes with the digest that names them, oldest first. They are weighed as levels.
    levels: Vec<(Digest, Arc<IndexPartition>)>,
    segments: Vec<Arc<PartVisibility>>,
}

impl Weigh for LeveledIndex {
    fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes()).sum()
    }
}

fn maps_of(levels: &[(Digest, Arc<IndexPartition>)]) -> ConsecutiveMaps<'_> {
    ConsecutiveMaps::new(levels.iter().map(|(_, level)| &level.version_map))
}

impl LeveledIndex {
    /// `None` unless the file slice has several levels, all of which fit in the cache.
    pub async fn of(context: &Context, file_slice: &Arc<FileSlice>) -> Result<Option<Arc<Self>>> {
        let key = CacheKey::LeveledIndex(file_slice.digest);
        if let Some(index) = context.peek(key) {
            return Ok(Some(index));
        }
        if context.admission(file_slice.manifest.events() * BYTES_PER_EVENT) == Admission::PassBy {
            return Ok(None);
        }
        // Reads by key wait for the same levels, so they are not built at a scan's priority.
        let urgent = Context { is_scan: false, ..context.clone() };
        let Some(divided) = IndexLevels::if_divided(&urgent, file_slice).await? else { return Ok(None) };
        let mut levels = Vec::new();
        for (digest, level) in divided {
            if level.is_spilled() {
                return Ok(None);
            }
            levels.push((digest, level.partition(context, 0).await?));
        }
        let segment_rows = file_slice.rows_of_segments();
        let join = move || {
            let ranges = maps_of(&levels).segment_visibility(segment_rows.into_iter());
            Ok(Self { segments: ranges.into_iter().map(|ranges| Arc::new(PartVisibility(ranges))).collect(), levels })
        };
        context.cached(key, Admission::Keep, |context| async move { context.compute(join).await }).await.map(Some)
    }

    pub fn read_point(&self, bound: ReadBound) -> ReadPoint {
        maps_of(&self.levels).read_point(bound)
    }

    /// A row group's keys are looked up in each level once, so after a commit only in the last.
    pub async fn visibility(
        &self,
        context: &Context,
        file_slice: &Arc<FileSlice>,
        part: usize,
        admission: Admission,
    ) -> Result<Arc<PartVisibility>> {
        if let Some(segment) = part.checked_sub(file_slice.row_groups()) {
            return Ok(Arc::clone(&self.segments[segment]));
        }
        let base_keys = key_columns_digest(file_slice);
        let mut in_levels = Vec::new();
        for (digest, level) in &self.levels {
            let key = CacheKey::VisibilityRanges(Digest::of((digest, base_keys)), part as u32);
            let load =
                |context| row_group_visibility(context, Arc::clone(file_slice), Arc::clone(level), part, admission);
            in_levels.push(context.cached(key, Admission::Keep, load).await?);
        }
        let joined = maps_of(&self.levels).base_visibility(in_levels.iter().map(|in_level| &in_level.0));
        Ok(Arc::new(PartVisibility(joined)))
    }
}
