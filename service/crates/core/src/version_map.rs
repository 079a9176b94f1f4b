//! The index of one window's changes: which keys changed, when, and where each version of a row is stored.
//! It grows with churn, not with the table, and holds no row images.

use crate::Instant;
use crate::key::{BloomFilter, Key, KeySet};
use crate::order::Op;
use crate::position::{Position, ReadBound};
use crate::visibility::{NEVER, ReadPoint, VisibilityRanges};

const NO_KEY: u32 = u32::MAX;

/// A row of one of the window's segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowAddress {
    pub segment: u32,
    pub row: u32,
}

/// One step in the history of one key, or a truncate.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub time: Instant,
    pub position: Position,
    pub place: RowAddress,
    pub op: Op,
    /// False for a delete, a truncate, and the old key of a key change.
    pub sets: bool,
}

pub enum KeyState {
    /// No change has touched the key: the export has the answer.
    Untouched,
    Absent,
    At(RowAddress),
}

pub struct VersionMapBuilder {
    keys: KeySet,
    entries: Vec<Change>,
    key_of: Vec<u32>,
}

impl VersionMapBuilder {
    pub fn with_capacity(entries: usize) -> Self {
        Self { keys: KeySet::default(), entries: Vec::with_capacity(entries), key_of: Vec::with_capacity(entries) }
    }

    /// Takes the entries in log order. A truncate has no key.
    pub fn push(&mut self, entry: Change, key: Option<Key<'_>>) {
        self.entries.push(entry);
        self.key_of.push(key.map_or(NO_KEY, |key| self.keys.insert(key)));
    }

    pub fn finish(self) -> VersionMap {
        let Self { keys, mut entries, key_of } = self;
        entries.shrink_to_fit();
        let keyed = || key_of.iter().zip(0_u32..).filter(|(key, _)| **key != NO_KEY);
        let mut starts = vec![0_u32; keys.count() + 2];
        keyed().for_each(|(key, _)| starts[*key as usize + 2] += 1);
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut by_key = vec![0; keyed().count()];
        for (key, rank) in keyed() {
            let next = &mut starts[*key as usize + 1];
            by_key[*next as usize] = rank;
            *next += 1;
        }
        let truncates = key_of.iter().zip(0..).filter(|(key, _)| **key == NO_KEY).map(|(_, rank)| rank).collect();
        VersionMap { bloom_filter: keys.bloom_filter(), keys, entries, starts, by_key, truncates }
    }
}

pub struct VersionMap {
    /// Most keys that are looked for have not changed.
    bloom_filter: BloomFilter,
    keys: KeySet,
    /// In log order. An entry's index is its rank, and a cut includes the ranks below it.
    entries: Vec<Change>,
    /// The ranks of key `k` are `by_key[starts[k]..starts[k + 1]]`, ascending.
    starts: Vec<u32>,
    by_key: Vec<u32>,
    truncates: Vec<u32>,
}

impl VersionMap {
    pub fn read_point(&self, bound: ReadBound) -> ReadPoint {
        self.entries.partition_point(|entry| bound.includes(entry.time, entry.position)) as ReadPoint
    }

    pub fn entries(&self) -> &[Change] {
        &self.entries
    }

    #[inline]
    fn ranks_of(&self, key: u32) -> &[u32] {
        &self.by_key[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }

    #[inline]
    fn ranks(&self, key: Key<'_>) -> &[u32] {
        if self.bloom_filter.may_hold(key) { self.keys.find(key).map_or(&[], |key| self.ranks_of(key)) } else { &[] }
    }

    /// The last cut before the first truncate that follows `rank`.
    fn next_truncate(&self, rank: u32) -> ReadPoint {
        self.truncates.get(self.truncates.partition_point(|at| *at < rank)).copied().unwrap_or(ReadPoint::MAX)
    }

    #[inline]
    pub fn find(&self, key: Key<'_>, bound: ReadBound) -> KeyState {
        let last_of = |ranks: &[u32]| {
            let happened = |rank: &u32| {
                let entry = &self.entries[*rank as usize];
                bound.includes(entry.time, entry.position)
            };
            ranks[..ranks.partition_point(happened)].last().copied()
        };
        match last_of(self.ranks(key)).max(last_of(&self.truncates)).map(|rank| &self.entries[rank as usize]) {
            None => KeyState::Untouched,
            Some(entry) if entry.sets => KeyState::At(entry.place),
            Some(_) => KeyState::Absent,
        }
    }

    /// The entries that bear on `key`, truncates included, in log order.
    pub fn history(&self, key: Key<'_>) -> Vec<Change> {
        let mut ranks = [self.ranks(key), &self.truncates].concat();
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| self.entries[rank as usize]).collect()
    }

    /// One entry for each key that changed between two cuts, in log order. `None` if a truncate changed them all.
    pub fn touched(&self, from: ReadPoint, to: ReadPoint) -> Option<Vec<Change>> {
        let first_change = |key: u32| {
            let ranks = self.ranks_of(key);
            ranks.get(ranks.partition_point(|rank| *rank < from)).copied().filter(|rank| *rank < to)
        };
        let mut ranks: Vec<u32> = (0..self.keys.count() as u32).filter_map(first_change).collect();
        ranks.sort_unstable();
        (self.next_truncate(from) >= to).then(|| ranks.into_iter().map(|rank| self.entries[rank as usize]).collect())
    }

    /// The last cut at which the export still counts.
    pub fn export_ends(&self) -> ReadPoint {
        self.next_truncate(0)
    }

    /// Of some exported rows, each one that a change supersedes, with its last cut. `None` if two of them share a key,
    /// which is then no key.
    pub fn superseded<'a, R>(&self, rows: impl Iterator<Item = (R, Key<'a>)>) -> Option<Vec<(R, ReadPoint)>> {
        let found: Vec<(R, ReadPoint)> = rows.filter_map(|(row, key)| Some((row, *self.ranks(key).first()?))).collect();
        let mut ranks: Vec<ReadPoint> = found.iter().map(|(_, rank)| *rank).collect();
        ranks.sort_unstable();
        ranks.windows(2).all(|pair| pair[0] != pair[1]).then_some(found)
    }

    /// Calls `visit` with the place and the life of every row version.
    pub fn for_each_version(&self, mut visit: impl FnMut(RowAddress, ReadPoint, ReadPoint)) {
        for key in 0..self.keys.count() as u32 {
            let ranks = self.ranks_of(key);
            for (index, rank) in ranks.iter().enumerate() {
                let entry = &self.entries[*rank as usize];
                if entry.sets {
                    let next = ranks.get(index + 1).copied().unwrap_or(ReadPoint::MAX);
                    visit(entry.place, rank + 1, next.min(self.next_truncate(*rank)));
                }
            }
        }
    }

    /// The lifetimes of the rows of each segment, given how many rows each has.
    pub fn segment_visibility(&self, rows: impl Iterator<Item = usize>) -> Vec<VisibilityRanges> {
        let mut ranges: Vec<_> = rows.map(|rows| vec![NEVER; rows]).collect();
        self.for_each_version(|place, first, last| ranges[place.segment as usize][place.row as usize] = (first, last));
        ranges.into_iter().map(VisibilityRanges::Dense).collect()
    }

    pub fn bytes(&self) -> usize {
        self.bloom_filter.bytes()
            + self.keys.bytes()
            + size_of_val(&self.entries[..])
            + 4 * (self.starts.len() + self.by_key.len())
    }
}
