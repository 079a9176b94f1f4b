//! Places in the binlog, places in snapflight's own log, and the cuts that requests make.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Instant;

/// Where an event stands within one generation of the binlog. All zeros means that the event did not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u32)", into = "(u32, u64, u32)")]
pub struct Coordinate {
    pub file: u32,
    pub pos: u64,
    pub row: u32,
}

impl Coordinate {
    pub fn is_blank(self) -> bool {
        self.file == 0 && self.pos == 0
    }
}

impl From<(u32, u64, u32)> for Coordinate {
    fn from((file, pos, row): (u32, u64, u32)) -> Self {
        Self { file, pos, row }
    }
}

impl From<Coordinate> for (u32, u64, u32) {
    fn from(coordinate: Coordinate) -> Self {
        (coordinate.file, coordinate.pos, coordinate.row)
    }
}

/// Where an event stands in the source's whole history. This, not the clock, is the order of truth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub generation: u32,
    pub coordinate: Coordinate,
}

impl Position {
    pub const MAX: Self =
        Self { generation: u32::MAX, coordinate: Coordinate { file: u32::MAX, pos: u64::MAX, row: u32::MAX } };
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Coordinate { file, pos, row } = self.coordinate;
        write!(formatter, "{}:{file}:{pos}:{row}", self.generation)
    }
}

/// The number of a commit in a source's log: the order of arrival. Zero is the empty log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sequence(pub u64);

impl Sequence {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A prefix of a table's log: the events up to `at`, or else those ahead of a transaction that ran at `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadBound {
    pub at: Instant,
    /// Where the transaction starts, and the ceiling, which holds even for the events ahead of it.
    pub before: Option<(Position, Instant)>,
}

impl ReadBound {
    #[inline]
    pub fn includes(self, time: Instant, position: Position) -> bool {
        self.before.map_or(time <= self.at, |(start, ceiling)| position < start && time <= ceiling)
    }

    /// The instant that picks the export, which must not hold the transaction either.
    pub fn settled(self) -> Instant {
        self.at.plus(-i64::from(self.before.is_some()))
    }
}

impl From<Instant> for ReadBound {
    fn from(at: Instant) -> Self {
        Self { at, before: None }
    }
}
