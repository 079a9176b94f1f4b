//! The index for reads by key in a window that is still growing.
//!
//! Every commit makes that a new window. Its log is therefore cut into runs at places that later events do not move,
//! and each run is indexed by itself, so that a commit costs only the last one.

use std::ops::Range;
use std::sync::Arc;

use snapflight_cache::Admission;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::{Instant, Result};

use super::{ChangeIndex, FileSlice, change_index};
use crate::context::{CacheKey, Context, Digest};
use crate::table::PositionedSegment;

/// Runs have about this many events, or fewer where the memory for indexes is short. The last of them is cut again.
const LONGEST_RUN: u64 = 1 << 17;
const SHORT_RUNS: u64 = 8;

/// Some of a window's segments and schema changes, all of which follow those of the run before.
#[derive(Clone)]
pub struct LogRange {
    pub segments: Range<usize>,
    pub ddl: Range<usize>,
    /// The effective time that the runs before it have reached.
    pub clock: Instant,
}

/// Oldest first. A window that is not cut has one.
pub struct IndexLevels(pub Vec<Arc<ChangeIndex>>);

impl IndexLevels {
    /// The first event that could not be applied in full: its effective time, and what is wrong with it.
    pub fn doubt(&self) -> Option<&(Instant, String)> {
        self.0.iter().find_map(|level| level.doubt.as_ref())
    }

    /// The version of the window's schema that is in force at `bound`.
    pub fn version_at(&self, file_slice: &FileSlice, bound: ReadBound) -> usize {
        let has_begun = |(position, time): (Position, Instant)| {
            let effective = self.0.iter().flat_map(|level| &level.ddl_times).find(|(other, _)| *other == position);
            bound.includes(effective.map_or(time, |(_, time)| *time), position)
        };
        file_slice.schema().versions[1..].iter().take_while(|version| version.begins.is_some_and(has_begun)).count()
    }
}

impl FileSlice {
    pub fn whole_run(&self) -> LogRange {
        LogRange {
            segments: 0..self.parts() - self.row_groups(),
            ddl: 0..self.manifest.streamed_ddl.len(),
            clock: Instant::MIN,
        }
    }

    /// The segments with which the runs after the first begin.
    fn run_starts(&self, long: u64) -> Vec<usize> {
        let (segments, total) = (&self.manifest.segments, self.manifest.events());
        let (mut starts, mut events, mut reach, mut passed) = (Vec::new(), 0, Position::default(), 0);
        for (index, pair) in segments.windows(2).enumerate() {
            events += u64::from(pair[0].segment.rows);
            // The time of a snapshot's rows hangs on the event after them, so a run ends with a streamed one.
            let is_clean = pair[0].last > reach
                && pair[0].last < pair[1].first
                && pair[0].segment.spans.iter().all(|span| span.streamed);
            reach = reach.max(pair[0].last);
            let epoch = if passed / long < total / long { long } else { long.div_ceil(SHORT_RUNS) };
            if is_clean && events / epoch > passed / epoch {
                starts.push(index + 1);
                passed = events;
            }
        }
        starts
    }

    pub async fn levels(self: &Arc<Self>, context: &Context) -> Result<IndexLevels> {
        let is_growing =
            self.manifest.last == Instant::MAX && (self.source.settings.push || self.source.settings.streamed);
        let is_built = || context.resources.cache.contains(&CacheKey::ChangeIndex(self.digest));
        let long = (context.resources.memory.indexes / 2 / change_index::INDEX_BYTES_PER_EVENT).clamp(1, LONGEST_RUN);
        let starts =
            if is_growing && !self.key().is_empty() && !is_built() { self.run_starts(long) } else { Vec::new() };
        if starts.is_empty() {
            return Ok(IndexLevels(vec![self.change_index(context).await?]));
        }
        let (manifest, mut levels) = (&self.manifest, Vec::new());
        let mut run = LogRange { segments: 0..0, ddl: 0..0, clock: Instant::MIN };
        for end in starts.into_iter().chain([manifest.segments.len()]) {
            let next = manifest.segments.get(end).map_or(Position::MAX, |positioned| positioned.first);
            run.segments = run.segments.end..end;
            run.ddl = run.ddl.end..manifest.streamed_ddl.partition_point(|(position, _)| *position < next);
            let ids: Vec<_> = manifest.segments[run.segments.clone()].iter().map(PositionedSegment::identity).collect();
            let content = (ids, &manifest.streamed_ddl[run.ddl.clone()], self.decoding.digest);
            let key =
                CacheKey::ChangeIndex(Digest::of((content, run.segments.start, run.clock, manifest.base.replay_from)));
            let build = |context| change_index::build(context, Arc::clone(self), Some(run.clone()));
            let level = context.cached(key, Admission::Keep, build).await?;
            run.clock = level.clock;
            levels.push(level);
        }
        Ok(IndexLevels(levels))
    }
}
