//! Indexes the changes of one file slice: which keys changed, when, and where each version of a row is stored.
//!
//! The index grows with churn, not with the table, and holds no row images. It leaves the question of which version is
//! visible when to [`KeyHistory`].

use std::ops::Range;

use crate::Instant;
use crate::key::{BloomFilter, Key, KeySet};
use crate::order::Op;
use crate::position::{Position, ReadBound};
use crate::visibility::{
    KeyHistory, Rank, ReadPoint, SupersededRow, VisibilityRange, VisibilityRanges, Visible, next_truncate,
};

/// Stands in for the key id of a truncate.
const NO_KEY: u32 = u32::MAX;

/// A row of one of the file slice's segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowAddress {
    pub segment: u32,
    pub row: u32,
}

/// What one event did to one key, or a truncate. An update that changes the key makes two of these.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The event's effective time.
    pub time: Instant,
    pub position: Position,
    pub address: RowAddress,
    pub op: Op,
    /// Whether the key has a row afterwards. It has none after a delete, a truncate, or a move to another key.
    pub sets_row: bool,
}

/// The answer to a lookup of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    /// No change has touched the key yet, so the base has the answer.
    Untouched,
    Absent,
    /// The row is the after image of the event at this address.
    At(RowAddress),
}

pub struct VersionMapBuilder {
    keys: KeySet,
    changes: Vec<Change>,
    /// The id in `keys` of each change's key.
    key_ids: Vec<u32>,
}

impl VersionMapBuilder {
    pub fn with_capacity(changes: usize) -> Self {
        Self { keys: KeySet::default(), changes: Vec::with_capacity(changes), key_ids: Vec::with_capacity(changes) }
    }

    /// Adds the next change in log order. A truncate has no key.
    pub fn push(&mut self, change: Change, key: Option<Key<'_>>) {
        self.changes.push(change);
        self.key_ids.push(key.map_or(NO_KEY, |key| self.keys.insert(key)));
    }

    /// Groups the changes by key, with a counting sort that keeps each key's changes in log order.
    pub fn finish(self) -> VersionMap {
        let Self { keys, mut changes, key_ids } = self;
        changes.shrink_to_fit();

        // The counts lie two places up. Their running sum leaves the start of key `k` at `k + 1`, and filling in that
        // key's ranks moves it on to the start of the next key, which is what belongs there.
        let mut starts = vec![0_u32; keys.count() + 2];
        let mut truncates = Vec::new();
        for (key_id, rank) in key_ids.iter().copied().zip(0..) {
            if key_id == NO_KEY {
                truncates.push(rank);
            } else {
                starts[key_id as usize + 2] += 1;
            }
        }
        for index in 2..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut ranks_by_key = vec![0; key_ids.len() - truncates.len()];
        for (key_id, rank) in key_ids.iter().copied().zip(0..).filter(|(key_id, _)| *key_id != NO_KEY) {
            let next_free = &mut starts[key_id as usize + 1];
            ranks_by_key[*next_free as usize] = rank;
            *next_free += 1;
        }
        VersionMap { bloom_filter: keys.bloom_filter(), keys, changes, starts, ranks_by_key, truncates }
    }
}

pub struct VersionMap {
    /// The filter is asked before `keys`, as most keys that are looked for have not changed.
    bloom_filter: BloomFilter,
    keys: KeySet,
    /// The changes in log order. A change's index is its rank.
    changes: Vec<Change>,
    /// The ranks of the key with id `k` are `ranks_by_key[starts[k]..starts[k + 1]]`, ascending.
    starts: Vec<u32>,
    ranks_by_key: Vec<Rank>,
    truncates: Vec<Rank>,
}

impl VersionMap {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn read_point(&self, bound: ReadBound) -> ReadPoint {
        self.changes.partition_point(|change| bound.includes(change.time, change.position)) as ReadPoint
    }

    #[inline]
    fn history_by_id(&self, key_id: u32) -> KeyHistory<'_> {
        let start = self.starts[key_id as usize] as usize;
        let end = self.starts[key_id as usize + 1] as usize;
        KeyHistory { changes: &self.ranks_by_key[start..end], truncates: &self.truncates }
    }

    #[inline]
    fn history(&self, key: Key<'_>) -> KeyHistory<'_> {
        if self.bloom_filter.may_contain(key)
            && let Some(key_id) = self.keys.find(key)
        {
            return self.history_by_id(key_id);
        }
        KeyHistory::unchanged(&self.truncates)
    }

    fn histories(&self) -> impl Iterator<Item = KeyHistory<'_>> {
        (0..self.keys.count() as u32).map(|key_id| self.history_by_id(key_id))
    }

    fn in_log_order(&self, mut ranks: Vec<Rank>) -> Vec<Change> {
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| self.changes[rank as usize]).collect()
    }

    /// Looks up the row of `key` at `bound`.
    #[inline]
    pub fn find(&self, key: Key<'_>, bound: ReadBound) -> KeyState {
        let has_happened = |rank: Rank| {
            self.changes.get(rank as usize).is_some_and(|change| bound.includes(change.time, change.position))
        };
        match self.history(key).visible(has_happened) {
            Visible::BaseRow => KeyState::Untouched,
            Visible::Truncated => KeyState::Absent,
            Visible::Change(rank) => {
                let change = &self.changes[rank as usize];
                if change.sets_row { KeyState::At(change.address) } else { KeyState::Absent }
            }
        }
    }

    /// The changes that bear on `key`, truncates included, in log order.
    pub fn changes_of(&self, key: Key<'_>) -> Vec<Change> {
        let KeyHistory { changes, truncates } = self.history(key);
        self.in_log_order([changes, truncates].concat())
    }

    /// The ranks of the changes between two bounds. An instant and a transaction of one second can be in either order.
    pub fn ranks_between(&self, from: ReadBound, to: ReadBound) -> Range<Rank> {
        let (from, to) = (self.read_point(from), self.read_point(to));
        from.min(to)..from.max(to)
    }

    pub fn has_truncate_among(&self, ranks: &Range<Rank>) -> bool {
        next_truncate(&self.truncates, ranks.start).is_some_and(|truncate| truncate < ranks.end)
    }

    pub fn has_change_among(&self, key: Key<'_>, ranks: &Range<Rank>) -> bool {
        self.history(key).first_change_among(ranks).is_some()
    }

    /// The first change among `ranks` of each key that has one and `is_wanted`, in log order.
    pub fn first_changes_among(&self, ranks: &Range<Rank>, is_wanted: impl Fn(Key<'_>) -> bool) -> Vec<Change> {
        let first_ranks = (0..self.keys.count() as u32).filter_map(|key_id| {
            self.history_by_id(key_id).first_change_among(ranks).filter(|_| is_wanted(self.keys.get(key_id)))
        });
        self.in_log_order(first_ranks.collect())
    }

    /// When a row of the base is visible if no change names its key.
    pub fn unchanged_base_row(&self) -> VisibilityRange {
        KeyHistory::unchanged(&self.truncates).base_row()
    }

    /// Picks the rows of the base whose keys change. `None` if two of them share a key, which is then no key.
    pub fn superseded<'a, Row>(&self, rows: impl Iterator<Item = (Row, Key<'a>)>) -> Option<Vec<SupersededRow<Row>>> {
        let mut superseded = Vec::new();
        let mut first_changes = Vec::new();
        rows.for_each(|(row, key)| {
            let history = self.history(key);
            if let Some(first_change) = history.changes.first() {
                superseded.push(SupersededRow { row, last: history.base_row().last });
                first_changes.push(*first_change);
            }
        });
        first_changes.sort_unstable();
        let has_repeated_key = first_changes.windows(2).any(|pair| pair[0] == pair[1]);
        if has_repeated_key {
            return None;
        }
        Some(superseded)
    }

    /// Every version of a row that a change wrote: where it is stored, and when it is visible.
    pub fn versions(&self) -> impl Iterator<Item = (RowAddress, VisibilityRange)> {
        self.histories().flat_map(|history| self.versions_of(history))
    }

    #[inline]
    fn versions_of<'a>(&'a self, history: KeyHistory<'a>) -> impl Iterator<Item = (RowAddress, VisibilityRange)> {
        let changes = history.changes.iter().map(|rank| &self.changes[*rank as usize]).enumerate();
        changes
            .filter(|(_, change)| change.sets_row)
            .map(move |(index, change)| (change.address, history.version(index)))
    }

    /// The visibility ranges of each segment's rows, given how many rows each segment has. An address beyond the
    /// segments is one of the last.
    pub fn segment_visibility(&self, row_counts: impl Iterator<Item = usize>) -> Vec<VisibilityRanges> {
        ConsecutiveMaps::new([self]).segment_visibility(row_counts)
    }

    pub fn bytes(&self) -> usize {
        self.bloom_filter.bytes()
            + self.keys.bytes()
            + size_of_val(&self.changes[..])
            + size_of_val(&self.starts[..])
            + size_of_val(&self.ranks_by_key[..])
    }
}

/// The version maps of consecutive ranges of one log, oldest first. Together they say what the map of the whole would.
pub struct ConsecutiveMaps<'a>(Vec<PlacedMap<'a>>);

struct PlacedMap<'a> {
    map: &'a VersionMap,
    /// The rank of the map's first change among the changes of all.
    first_rank: Rank,
}

impl PlacedMap<'_> {
    /// One of the map's own read points, among those of all. The greatest stands for no end, and stays.
    #[inline]
    fn among_all(&self, read_point: ReadPoint) -> ReadPoint {
        read_point.saturating_add(self.first_rank)
    }
}

impl<'a> ConsecutiveMaps<'a> {
    pub fn new(maps: impl IntoIterator<Item = &'a VersionMap>) -> Self {
        let placed = maps.into_iter().scan(0, |next_rank: &mut Rank, map| {
            let first_rank = std::mem::replace(next_rank, *next_rank + map.changes.len() as Rank);
            Some(PlacedMap { map, first_rank })
        });
        Self(placed.collect())
    }

    pub fn read_point(&self, bound: ReadBound) -> ReadPoint {
        self.0.iter().map(|placed| placed.map.read_point(bound)).sum()
    }

    /// See [`VersionMap::segment_visibility`]. To a later map, the last version in an earlier one is a row of the base.
    pub fn segment_visibility(&self, row_counts: impl Iterator<Item = usize>) -> Vec<VisibilityRanges> {
        let mut segments: Vec<_> = row_counts.map(|rows| vec![VisibilityRange::NEVER; rows]).collect();
        let last_segment = segments.len().saturating_sub(1);
        for (index, placed) in self.0.iter().enumerate() {
            let map = placed.map;
            for key_id in 0..map.keys.count() as u32 {
                map.versions_of(map.history_by_id(key_id)).for_each(|(address, own)| {
                    let mut range =
                        VisibilityRange { first: placed.among_all(own.first), last: placed.among_all(own.last) };
                    let mut later = self.0[index + 1..].iter();
                    while range.last == ReadPoint::MAX
                        && let Some(later) = later.next()
                    {
                        range.last = later.among_all(later.map.history(map.keys.get(key_id)).base_row().last);
                    }
                    segments[last_segment.min(address.segment as usize)][address.row as usize] = range;
                });
            }
        }
        segments.into_iter().map(VisibilityRanges::Dense).collect()
    }

    /// Joins what each map says of the same rows of the base. A row ends with the first map that ends it.
    pub fn base_visibility<'r>(&self, in_maps: impl Iterator<Item = &'r VisibilityRanges>) -> VisibilityRanges {
        let mut last = ReadPoint::MAX;
        let mut superseded = Vec::new();
        for (placed, ranges) in self.0.iter().zip(in_maps) {
            if let VisibilityRanges::Sparse { last: own_last, superseded: own } = ranges
                && last == ReadPoint::MAX
            {
                superseded
                    .extend(own.iter().map(|listed| SupersededRow { last: placed.among_all(listed.last), ..*listed }));
                last = placed.among_all(*own_last);
            }
        }
        superseded.sort_by_key(|listed| listed.row);
        superseded.dedup_by_key(|listed| listed.row);
        VisibilityRanges::Sparse { last, superseded }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rand::rngs::StdRng;

    use super::*;

    const KEYS: usize = 8;
    const CHANGES: usize = 40;

    /// A change and its key. The change at index `i` is stored in row `i` of the only segment.
    type Logged = (Change, Option<usize>);

    fn key(number: usize) -> Key<'static> {
        Key::Int(number as i64)
    }

    fn random_log(seed: u64) -> Vec<Logged> {
        let mut random = StdRng::seed_from_u64(seed);
        let mut time = Instant(0);
        let mut log = Vec::new();
        for row in 0..CHANGES as u32 {
            time = time.plus(random.random_range(0..2));
            let op = match random.random_range(0..20) {
                0 => Op::Truncate,
                1..6 => Op::Delete,
                _ => Op::Update,
            };
            let position = Position { generation: row, ..Position::default() };
            let address = RowAddress { segment: 0, row };
            let key = (op != Op::Truncate).then(|| random.random_range(0..KEYS));
            log.push((Change { time, position, address, op, sets_row: op == Op::Update }, key));
        }
        log
    }

    fn index<'a>(log: impl Iterator<Item = &'a Logged>) -> VersionMap {
        let mut builder = VersionMapBuilder::with_capacity(0);
        log.for_each(|(change, number)| builder.push(*change, number.map(key)));
        builder.finish()
    }

    /// The state of each key, from applying the changes one by one.
    fn replay(log: &[Logged], bound: ReadBound) -> Vec<KeyState> {
        let mut states = vec![KeyState::Untouched; KEYS];
        for (change, number) in log.iter().filter(|(change, _)| bound.includes(change.time, change.position)) {
            match number {
                None => states.fill(KeyState::Absent),
                Some(number) if change.sets_row => states[*number] = KeyState::At(change.address),
                Some(number) => states[*number] = KeyState::Absent,
            }
        }
        states
    }

    /// The state of each key, from a scan of the segment and of a base that has a row for every key.
    fn scan(version_map: &VersionMap, log: &[Logged], bound: ReadBound) -> Vec<KeyState> {
        let read_point = version_map.read_point(bound);
        let superseded = version_map.superseded((0..KEYS).map(|number| (number as u32, key(number)))).unwrap();
        let base = VisibilityRanges::Sparse { last: version_map.unchanged_base_row().last, superseded };
        let mut states = vec![KeyState::Untouched; KEYS];
        if let Some(mask) = base.mask(0..KEYS, read_point) {
            (!&mask).set_indices().for_each(|number| states[number] = KeyState::Absent);
        }
        for (number, range) in base.select(0..KEYS).into_iter().enumerate() {
            assert_eq!(range.contains(read_point), states[number] == KeyState::Untouched);
        }
        let segment = version_map.segment_visibility([CHANGES].into_iter()).remove(0);
        for row in segment.mask(0..CHANGES, read_point).unwrap().set_indices() {
            let (change, number) = log[row];
            let earlier = std::mem::replace(&mut states[number.unwrap()], KeyState::At(change.address));
            assert_eq!(earlier, KeyState::Absent, "two versions of one key are visible");
        }
        states
    }

    #[test]
    fn a_lookup_and_a_scan_both_show_what_replaying_the_changes_leaves() {
        for seed in 0..200 {
            let log = random_log(seed);
            let version_map = index(log.iter());
            let at_instants = (-1..=CHANGES as i64).map(|time| ReadBound::from(Instant(time)));
            for bound in at_instants {
                let replayed = replay(&log, bound);
                let looked_up: Vec<_> = (0..KEYS).map(|number| version_map.find(key(number), bound)).collect();
                assert_eq!(looked_up, replayed, "seed {seed}, {bound:?}");
                assert_eq!(scan(&version_map, &log, bound), replayed, "seed {seed}, {bound:?}");
            }
        }
    }

    #[test]
    fn a_partition_of_the_keys_gives_the_ranges_that_the_whole_index_gives() {
        for seed in 0..200 {
            let log = random_log(seed);
            let whole: Vec<_> = index(log.iter()).versions().collect();
            let partition = || log.iter().filter(|(_, number)| number.is_none_or(|number| number % 2 == 0));
            let ranks: Vec<Rank> = partition().map(|(change, _)| change.address.row).collect();
            for (address, range) in index(partition()).versions() {
                assert!(whole.contains(&(address, range.renumbered(&ranks))), "seed {seed}, {address:?}");
            }
        }
    }

    #[test]
    fn consecutive_maps_give_the_ranges_that_the_whole_index_gives() {
        let of_base = |map: &VersionMap| VisibilityRanges::Sparse {
            last: map.unchanged_base_row().last,
            superseded: map.superseded((0..KEYS).map(|number| (number as u32, key(number)))).unwrap(),
        };
        for seed in 0..200 {
            let log = random_log(seed);
            let whole = index(log.iter());
            let levels: Vec<_> = log.chunks(1 + seed as usize % 15).map(|level| index(level.iter())).collect();
            let joined = ConsecutiveMaps::new(&levels);
            let in_levels: Vec<_> = levels.iter().map(of_base).collect();
            assert_eq!(joined.base_visibility(in_levels.iter()).select(0..KEYS), of_base(&whole).select(0..KEYS));
            let mut expected = vec![VisibilityRange::NEVER; CHANGES];
            whole.versions().for_each(|(address, range)| expected[address.row as usize] = range);
            assert_eq!(joined.segment_visibility([CHANGES].into_iter())[0].select(0..CHANGES), expected, "seed {seed}");
            for bound in (-1..=CHANGES as i64).map(|time| ReadBound::from(Instant(time))) {
                assert_eq!(joined.read_point(bound), whole.read_point(bound));
            }
        }
    }

    #[test]
    fn two_rows_of_the_base_with_one_changed_key_are_refused() {
        let log = random_log(0);
        let changed = key(log.iter().find_map(|(_, number)| *number).unwrap());
        assert!(index(log.iter()).superseded([(0, changed), (1, changed)].into_iter()).is_none());
    }
}
