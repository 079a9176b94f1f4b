//! The index for reads by key in a window that is still growing.
//!
//! Every commit makes that a new window. Its log is therefore cut into runs at places that later events do not move,
//! and each run is indexed by itself, so that a commit costs only the last one.

use std::ops::Range;
use std::sync::Arc;

use snapflight_cache::Admission;
use snapflight_core::position::{Moment, Position};
use snapflight_core::{Instant, Result};

use super::{Replay, Window, replay};
use crate::context::{CacheKey, Context, Digest};
use crate::table::Placed;

/// Runs have about this many events, or fewer where the memory for indexes is short. The last of them is cut again.
const LONGEST_RUN: u64 = 1 << 17;
const SHORT_RUNS: u64 = 8;

/// Some of a window's segments and schema changes, all of which follow those of the run before.
#[derive(Clone)]
pub struct Run {
    pub segments: Range<usize>,
    pub ddl: Range<usize>,
    /// The effective time that the runs before it have reached.
    pub clock: Instant,
}

/// Oldest first. A window that is not cut has one.
pub struct Layers(pub Vec<Arc<Replay>>);

impl Layers {
    /// The first event that could not be applied in full: its effective time, and what is wrong with it.
    pub fn doubt(&self) -> Option<&(Instant, String)> {
        self.0.iter().find_map(|layer| layer.doubt.as_ref())
    }

    /// The version of the window's schema that is in force at `moment`.
    pub fn version_at(&self, window: &Window, moment: Moment) -> usize {
        let has_begun = |(position, time): (Position, Instant)| {
            let effective = self.0.iter().flat_map(|layer| &layer.ddl_times).find(|(other, _)| *other == position);
            moment.includes(effective.map_or(time, |(_, time)| *time), position)
        };
        window.schema().versions[1..].iter().take_while(|version| version.begins.is_some_and(has_begun)).count()
    }
}

impl Window {
    pub fn whole_run(&self) -> Run {
        Run {
            segments: 0..self.parts() - self.row_groups(),
            ddl: 0..self.extent.streamed_ddl.len(),
            clock: Instant::MIN,
        }
    }

    /// The segments with which the runs after the first begin.
    fn run_starts(&self, long: u64) -> Vec<usize> {
        let (segments, total) = (&self.extent.segments, self.extent.events());
        let (mut starts, mut events, mut reach, mut passed) = (Vec::new(), 0, Position::default(), 0);
        for (index, pair) in segments.windows(2).enumerate() {
            events += u64::from(pair[0].segment.rows);
            // The time of a snapshot's rows hangs on the event after them, so a run ends with a streamed one.
            let is_clean = pair[0].last > reach
                && pair[0].last < pair[1].first
                && pair[0].segment.spans.iter().all(|span| span.streamed);
            reach = reach.max(pair[0].last);
            let step = if passed / long < total / long { long } else { long.div_ceil(SHORT_RUNS) };
            if is_clean && events / step > passed / step {
                starts.push(index + 1);
                passed = events;
            }
        }
        starts
    }

    pub async fn layers(self: &Arc<Self>, context: &Context) -> Result<Layers> {
        let is_growing =
            self.extent.last == Instant::MAX && (self.source.settings.push || self.source.settings.streamed);
        let is_built = || context.resources.cache.contains(&CacheKey::Replay(self.digest));
        let long = (context.resources.memory.indexes / 2 / replay::INDEX_BYTES_PER_EVENT).clamp(1, LONGEST_RUN);
        let starts =
            if is_growing && !self.key().is_empty() && !is_built() { self.run_starts(long) } else { Vec::new() };
        if starts.is_empty() {
            return Ok(Layers(vec![self.replay(context).await?]));
        }
        let (extent, mut layers) = (&self.extent, Vec::new());
        let mut run = Run { segments: 0..0, ddl: 0..0, clock: Instant::MIN };
        for end in starts.into_iter().chain([extent.segments.len()]) {
            let next = extent.segments.get(end).map_or(Position::MAX, |placed| placed.first);
            run.segments = run.segments.end..end;
            run.ddl = run.ddl.end..extent.streamed_ddl.partition_point(|(position, _)| *position < next);
            let ids: Vec<_> = extent.segments[run.segments.clone()].iter().map(Placed::identity).collect();
            let content = (ids, &extent.streamed_ddl[run.ddl.clone()], self.decoding.digest);
            let key = CacheKey::Replay(Digest::of((content, run.segments.start, run.clock, extent.base.replay_from)));
            let build = |context| replay::build(context, Arc::clone(self), Some(run.clone()));
            let layer = context.cached(key, Admission::Keep, build).await?;
            run.clock = layer.clock;
            layers.push(layer);
        }
        Ok(Layers(layers))
    }
}
