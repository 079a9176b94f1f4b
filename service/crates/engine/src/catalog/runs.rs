//! Finds a table's *runs*: consecutive file slices whose bases are verified to follow from one another.
//!
//! The later bases of a run say nothing new. Its first base with all of its events gives the same rows at every
//! instant, and holds each version of a row once.

use std::ops::Range;
use std::sync::Arc;

use super::manifest::SliceManifest;

/// No run reaches across a multiple of this many bases. A new base therefore leaves the older runs as they are, and
/// finding a run does not take longer as the history grows.
pub const BASES_PER_BLOCK: usize = 64;
/// A shorter run saves too little to be worth an index of its own.
pub const SHORTEST_RUN: usize = 3;

/// The bases of one run, and the manifest of its first base with the events of them all.
#[derive(Clone)]
pub struct RunManifest {
    pub bases: Range<usize>,
    pub manifest: Arc<SliceManifest>,
}

/// How much of the log a run holds.
#[derive(Clone, Copy, Default)]
pub struct RunSize {
    pub events: u64,
    pub image_bytes: u64,
}

impl RunSize {
    /// A segment that two file slices share counts for both.
    fn with(self, manifest: &SliceManifest) -> Self {
        let image_bytes: u64 = manifest.segments.iter().map(|positioned| positioned.segment.image_bytes).sum();
        Self { events: self.events + manifest.events(), image_bytes: self.image_bytes + image_bytes }
    }

    fn exceeds(self, limit: Self) -> bool {
        self.events > limit.events || self.image_bytes > limit.image_bytes
    }
}

/// Gives the bases of each run, oldest first. `members` has an item for each base from `first` on, which is its manifest
/// if it is known to lead to the next base.
pub(super) fn divide_into_runs<'a>(
    first: usize,
    members: impl Iterator<Item = Option<&'a SliceManifest>>,
    limit: RunSize,
) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut size = RunSize::default();
    for (manifest, base) in members.zip(first..) {
        let Some(manifest) = manifest.filter(|manifest| has_only_row_changes(manifest)) else { continue };
        size = size.with(manifest);
        match runs.last_mut() {
            Some(run) if run.end == base && !size.exceeds(limit) => run.end += 1,
            _ => {
                runs.push(base..base + 1);
                size = RunSize::default().with(manifest);
            }
        }
    }
    runs.retain(|run| run.len() >= SHORTEST_RUN);
    runs
}

/// The time of a snapshot's rows hangs on the events around them, which differ between a run and a file slice.
fn has_only_row_changes(manifest: &SliceManifest) -> bool {
    let mut spans = manifest.segments.iter().flat_map(|positioned| &positioned.segment.spans);
    manifest.ddl_range.is_empty() && spans.all(|span| span.streamed)
}
