//! Places a table's segments and schema changes in the order of the source's binlog.

use std::hash::Hash;
use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;

use crate::log::Segment;

/// A segment with bounds on its events' positions (`first..=last`) and source times (`earliest..=latest`).
#[derive(Clone)]
pub struct PositionedSegment {
    pub segment: Arc<Segment>,
    pub first: Position,
    pub last: Position,
    pub earliest: Instant,
    pub latest: Instant,
    /// Only the events at `own_from..own_until` are the table's. A rename can divide a segment between two tables.
    own_from: Position,
    own_until: Position,
}

impl PositionedSegment {
    /// `None` for a segment that has no events.
    pub(super) fn new(segment: &Arc<Segment>, generations: &Generations) -> Option<Self> {
        let bounds = segment.spans.iter().map(|span| generations.bounds(span));
        Some(Self {
            first: bounds.clone().map(|positions| *positions.start()).min()?,
            last: bounds.map(|positions| *positions.end()).max()?,
            segment: Arc::clone(segment),
            earliest: segment.earliest(),
            latest: segment.latest(),
            own_from: Position::default(),
            own_until: Position::MAX,
        })
    }

    /// The segment's events ahead of a rename. `None` if it has none there.
    pub(super) fn before(&self, rename: Position) -> Option<Self> {
        if self.first >= rename {
            return None;
        }
        Some(Self { last: self.last.min(rename), own_until: self.own_until.min(rename), ..self.clone() })
    }

    /// The segment's events from a rename on. `None` if it has none beyond it.
    pub(super) fn after(&self, rename: Position) -> Option<Self> {
        if self.last <= rename {
            return None;
        }
        Some(Self { first: self.first.max(rename), own_from: rename, ..self.clone() })
    }

    /// The segment's events at a snapshot's position and beyond. `None` if it has none there.
    pub(super) fn starting_at(&self, snapshot: Position) -> Option<Self> {
        if self.last < snapshot {
            return None;
        }
        if self.first >= snapshot {
            return Some(self.clone());
        }
        Some(Self { first: snapshot, own_from: snapshot, ..self.clone() })
    }

    /// Whether the segment's event at `position` is the table's own.
    #[inline]
    pub fn owns(&self, position: Position) -> bool {
        self.own_from <= position && position < self.own_until
    }

    /// Whether some of the segment's events are on the other side of a rename.
    pub fn is_divided(&self) -> bool {
        let lost_its_start = self.own_from > Position::default() && self.first == self.own_from;
        let lost_its_end = self.last == self.own_until;
        lost_its_start || lost_its_end
    }

    /// A value that names the table's events in the segment, for a cache key.
    pub fn identity(&self) -> impl Hash {
        (self.segment.content(), self.own_from, self.own_until)
    }
}

/// A schema change and where it stands in the binlog.
#[derive(Clone, Hash)]
pub struct PositionedDdl {
    pub position: Position,
    pub ddl: Arc<Ddl>,
}
