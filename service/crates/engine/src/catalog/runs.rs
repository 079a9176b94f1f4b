//! Says which of a table's file slices may be in a *run*: consecutive ones whose bases follow from one another.
//!
//! The later bases of a run say nothing new. Its first base with all of its events gives the same rows at every
//! instant, and holds each version of a row once.

use snapflight_core::Instant;

use super::verified::StoredBases;

/// No run is made to reach across a multiple of this many bases. A new base therefore leaves the older runs as they are,
/// and no run grows with the history.
pub const BASES_PER_BLOCK: usize = 64;
/// A shorter run saves too little to be worth its storage.
pub const SHORTEST_RUN: usize = 3;

/// Whether a stored base is served until another takes over, and the changes have arrived up to that.
pub(super) fn may_be_in_run(bases: StoredBases<'_>, base: usize, watermark: Option<Instant>) -> bool {
    let last = bases.timeline.last_instant(base);
    let is_served_to_its_end = bases.timeline.base_at(last) == Some(base);
    let has_arrived = watermark > Some(last);
    bases.get(base).is_some() && bases.get(base + 1).is_some() && is_served_to_its_end && has_arrived
}
