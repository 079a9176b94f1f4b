//! Decides whether an event counts in a file slice, and what it does. The index and all reads of events ask here.

use std::ops::RangeInclusive;

use snapflight_core::Instant;
use snapflight_core::key::Key;
use snapflight_core::order::{Op, SequencedEvent};
use snapflight_core::position::Position;
use snapflight_core::version_map::{Change, RowAddress};

use super::decoded::SegmentRows;
use super::derived::{DERIVED_SEGMENT, DerivedEvents};

/// The segment in the address of a schema change, which no segment stores.
pub const NO_SEGMENT: u32 = u32::MAX;

/// An event or a schema change of one file slice.
#[derive(Clone, Copy, Debug)]
pub struct SliceEvent {
    pub op: Op,
    pub time: Instant,
    pub position: Position,
    pub(super) address: RowAddress,
}

impl SliceEvent {
    /// Whether a foreign key made the change, so that the source logged no event for it.
    pub fn is_derived(&self) -> bool {
        self.address.segment == DERIVED_SEGMENT
    }

    /// Where the event's images are stored. `None` for a schema change, such as a `TRUNCATE` statement.
    pub(super) fn stored_at(&self) -> Option<RowAddress> {
        (self.address.segment != NO_SEGMENT).then_some(self.address)
    }
}

impl From<&SequencedEvent<RowAddress>> for SliceEvent {
    #[inline]
    fn from(event: &SequencedEvent<RowAddress>) -> Self {
        Self { op: event.op, time: event.time, position: event.position, address: event.item }
    }
}

impl From<&Change> for SliceEvent {
    fn from(change: &Change) -> Self {
        Self { op: change.op, time: change.time, position: change.position, address: change.address }
    }
}

/// What an event does to a file slice's rows.
pub enum Effect<'a> {
    /// The event lies outside the times that are replayed, and so is left to another file slice.
    OutOfRange,
    /// The event has a defect that keeps it from being applied.
    SetAside,
    /// The event changes the columns, and no row.
    ChangesSchema,
    RemovesAllRows,
    Writes(KeyWrites<'a>),
}

/// The key whose row an event removes, and the key whose row it sets. An update that changes the key does both.
pub struct KeyWrites<'a> {
    pub removes: Option<Key<'a>>,
    pub sets: Option<Key<'a>>,
}

impl<'a> Effect<'a> {
    /// `rows` is the segment that stores the event, unless it is a schema change. `replayed` is the times that are
    /// taken from this file slice: neighbours overlap, as each replays the whole window of its base.
    #[inline]
    pub fn of(event: &SliceEvent, rows: Option<&'a SegmentRows>, replayed: &RangeInclusive<Instant>) -> Self {
        if !replayed.contains(&event.time) {
            return Self::OutOfRange;
        }
        if event.op == Op::Truncate {
            return Self::RemovesAllRows;
        }
        let Some(rows) = rows else { return Self::ChangesSchema };
        if rows.defects_of(event.address.row).iter().any(|defect| defect.is_fatal) {
            return Self::SetAside;
        }
        Self::Writes(KeyWrites::of(rows, event.address.row as usize))
    }

    pub fn changes_rows(&self) -> bool {
        matches!(self, Self::RemovesAllRows | Self::Writes(_))
    }
}

impl<'a> KeyWrites<'a> {
    /// The keys that the event in `row` writes if it is applied.
    #[inline]
    pub fn of(rows: &'a SegmentRows, row: usize) -> Self {
        Self::new(rows.headers.op[row], rows.before_keys.get(row), rows.after_keys.get(row))
    }

    pub fn of_derived(derived: &'a DerivedEvents, row: usize) -> Self {
        Self::new(derived.headers[row].op, derived.before_keys.get(row), derived.after_keys.get(row))
    }

    #[inline]
    fn new(op: Op, before: Option<Key<'a>>, after: Option<Key<'a>>) -> Self {
        match op {
            Op::Delete => Self { removes: before, sets: None },
            Op::Update if before != after => Self { removes: before, sets: after },
            Op::Update | Op::Create | Op::Read | Op::IncrementalRead => Self { removes: None, sets: after },
            Op::Truncate | Op::SchemaChange => Self { removes: None, sets: None },
        }
    }
}
