//! Positions in the binlog, commits in snapflight's own log, and the bound up to which a read sees events.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::instant::Instant;

/// Where an event stands within one generation of the binlog. It is stored as the triple `[file, pos, row]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u32)", into = "(u32, u64, u32)")]
pub struct Coordinate {
    /// The number that ends the binlog file's name.
    pub file: u32,
    /// The byte offset in that file.
    pub pos: u64,
    /// The row's index within its binlog event.
    pub row: u32,
}

impl Coordinate {
    /// Whether the event did not say where it stands.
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
    /// How often the binlog's coordinates had restarted before the event.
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
    /// A read that stops at a position, as just ahead of a transaction, has this in place of a bound in time.
    pub before: Option<PositionBound>,
}

/// Where a read stops in the binlog. It is stored as the pair `[position, ceiling]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Position, Instant)", into = "(Position, Instant)")]
pub struct PositionBound {
    /// The first position that is left out.
    pub position: Position,
    /// Events after the request's ceiling stay hidden even if they are ahead of `position`.
    pub ceiling: Instant,
}

impl From<(Position, Instant)> for PositionBound {
    fn from((position, ceiling): (Position, Instant)) -> Self {
        Self { position, ceiling }
    }
}

impl From<PositionBound> for (Position, Instant) {
    fn from(bound: PositionBound) -> Self {
        (bound.position, bound.ceiling)
    }
}

impl ReadBound {
    /// Whether the prefix holds an event with this effective time and position.
    #[inline]
    pub fn includes(self, time: Instant, position: Position) -> bool {
        match self.before {
            Some(bound) => position < bound.position && time <= bound.ceiling,
            None => time <= self.at,
        }
    }

    /// Whether this is the earlier of two bounds: by their positions if both have one, and otherwise by time.
    pub fn precedes(self, other: Self) -> bool {
        match (self.before, other.before) {
            (Some(own), Some(other)) => own.position < other.position,
            _ => self.at < other.at,
        }
    }

    /// The instant by which the read's base is chosen.
    pub fn base_instant(self) -> Instant {
        if self.before.is_some() {
            // A base that is usable only from `at` may hold the transaction already.
            return self.at.plus(-1);
        }
        self.at
    }
}

impl From<Instant> for ReadBound {
    fn from(at: Instant) -> Self {
        Self { at, before: None }
    }
}
