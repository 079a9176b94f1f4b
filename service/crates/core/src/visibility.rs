//! Decides which version of a row is visible when. Lookups, scans and spilled indexes all take the rule from here.
//!
//! The changes of a file slice are numbered in log order by their [`Rank`], and a read sees those ranked below its
//! [`ReadPoint`]. A version of a row is visible from the change that wrote it (or from the start, if it is in the
//! base) until the next change of its key or the next truncate, whichever comes first. [`KeyHistory`] states that.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

/// The number of a change among those of a file slice, counted from zero in log order.
pub type Rank = u32;

/// How many of a file slice's changes have happened. The change of rank `r` has happened at every read point above `r`.
pub type ReadPoint = u32;

/// The read points at which a version of a row is visible. Both ends are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VisibilityRange {
    pub first: ReadPoint,
    /// This is also the rank of the change that ends the version, or [`ReadPoint::MAX`] if none does.
    pub last: ReadPoint,
}

impl VisibilityRange {
    /// The range of a stored row that is no version of any key, such as that of a delete or of a redelivered event.
    pub const NEVER: Self = Self { first: ReadPoint::MAX, last: 0 };

    #[inline]
    pub fn contains(self, read_point: ReadPoint) -> bool {
        // Scans call this for every row, and `&` keeps it free of branches.
        (self.first <= read_point) & (read_point <= self.last)
    }

    /// Translates a range that counts only some of the changes. `ranks` gives the rank of each of those among all.
    pub fn renumbered(self, ranks: &[Rank]) -> Self {
        Self {
            first: self.first.checked_sub(1).map_or(0, |written| ranks[written as usize] + 1),
            last: ranks.get(self.last as usize).copied().unwrap_or(ReadPoint::MAX),
        }
    }
}

/// Everything that bears on the row of one key: the ranks of its changes and of the table's truncates, each ascending.
#[derive(Clone, Copy, Debug)]
pub struct KeyHistory<'a> {
    pub changes: &'a [Rank],
    pub truncates: &'a [Rank],
}

/// What a read sees of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visible {
    /// The key's row in the base, if the base has one.
    BaseRow,
    /// What the change of this rank left: a row, or none if the change removed it.
    Change(Rank),
    /// No row, as a truncate has removed it.
    Truncated,
}

impl<'a> KeyHistory<'a> {
    /// The history of a key that no change names.
    pub fn unchanged(truncates: &'a [Rank]) -> Self {
        Self { changes: &[], truncates }
    }

    #[inline]
    pub fn first_change_among(self, ranks: &Range<Rank>) -> Option<Rank> {
        let first = self.changes.get(self.changes.partition_point(|rank| *rank < ranks.start));
        first.copied().filter(|rank| *rank < ranks.end)
    }

    /// When the key's row in the base is visible.
    #[inline]
    pub fn base_row(self) -> VisibilityRange {
        self.range_from(0, self.changes.first())
    }

    /// When the version that `changes[index]` left is visible.
    #[inline]
    pub fn version(self, index: usize) -> VisibilityRange {
        self.range_from(self.changes[index] + 1, self.changes.get(index + 1))
    }

    /// The rule: a version lasts until the next change of its key or the next truncate.
    #[inline]
    fn range_from(self, first: ReadPoint, next_change: Option<&Rank>) -> VisibilityRange {
        let next_change = next_change.copied().unwrap_or(Rank::MAX);
        let next_truncate = next_truncate(self.truncates, first).unwrap_or(Rank::MAX);
        VisibilityRange { first, last: next_change.min(next_truncate) }
    }

    /// Finds the version whose range contains a read. The read is given as a test of whether a change has happened,
    /// which spares a lookup the search for its read point among all changes. The test must be false for [`Rank::MAX`].
    #[inline]
    pub fn visible(self, has_happened: impl Fn(Rank) -> bool) -> Visible {
        let happened = self.changes.partition_point(|rank| has_happened(*rank));
        let (newest, range) = match happened.checked_sub(1) {
            Some(index) => (Visible::Change(self.changes[index]), self.version(index)),
            None => (Visible::BaseRow, self.base_row()),
        };
        if has_happened(range.last) {
            return Visible::Truncated;
        }
        newest
    }
}

/// The first of the ascending `truncates` that has not happened at `read_point`.
#[inline]
pub fn next_truncate(truncates: &[Rank], read_point: ReadPoint) -> Option<Rank> {
    truncates.get(truncates.partition_point(|rank| *rank < read_point)).copied()
}

/// A row of the base whose key changes later, and the last read point at which it is visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SupersededRow<Row = u32> {
    pub row: Row,
    pub last: ReadPoint,
}

/// The visibility range of each row of a row group or a segment.
#[derive(Clone, Debug)]
pub enum VisibilityRanges {
    /// Every row is visible from the start until `last`, but for the `superseded` ones, which end no later.
    Sparse {
        last: ReadPoint,
        /// The list is in row order.
        superseded: Vec<SupersededRow>,
    },
    Dense(Vec<VisibilityRange>),
}

/// For each of some rows, the indexes `first..end` of the read points at which it is visible.
pub struct VisibleSpans {
    pub first: Vec<u32>,
    pub end: Vec<u32>,
}

impl VisibilityRanges {
    pub const FOREVER: Self = Self::Sparse { last: ReadPoint::MAX, superseded: Vec::new() };

    /// Which of `rows` are visible at `read_point`. `None` means all of them.
    pub fn mask(&self, rows: Range<usize>, read_point: ReadPoint) -> Option<BooleanBuffer> {
        match self {
            Self::Sparse { last, .. } if read_point > *last => Some(BooleanBuffer::new_unset(rows.len())),
            Self::Sparse { superseded, .. } => mask_superseded(superseded, rows, read_point),
            Self::Dense(ranges) => {
                let ranges = &ranges[rows];
                Some(BooleanBuffer::collect_bool(ranges.len(), |row| ranges[row].contains(read_point)))
            }
        }
    }

    /// The ranges of some rows, which are given in ascending order.
    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Vec<VisibilityRange> {
        match self {
            Self::Sparse { last, superseded } => {
                let mut rest = &superseded[..];
                rows.map(|row| VisibilityRange { first: 0, last: advance_to(&mut rest, row).unwrap_or(*last) })
                    .collect()
            }
            Self::Dense(ranges) => rows.map(|row| ranges[row]).collect(),
        }
    }

    /// At which of the ascending `read_points` each of `rows` is visible. `offset` is added to every index.
    pub fn spans(&self, rows: Range<usize>, read_points: &[ReadPoint], offset: u32) -> VisibleSpans {
        let first_index = |first: ReadPoint| offset + read_points.partition_point(|point| *point < first) as u32;
        let end_index = |last: ReadPoint| offset + read_points.partition_point(|point| *point <= last) as u32;
        match self {
            Self::Sparse { last, superseded } => {
                let mut end = vec![end_index(*last); rows.len()];
                for listed in within(superseded, &rows) {
                    end[listed.row as usize - rows.start] = end_index(listed.last);
                }
                VisibleSpans { first: vec![offset; rows.len()], end }
            }
            Self::Dense(ranges) => {
                let (first, end) =
                    ranges[rows].iter().map(|range| (first_index(range.first), end_index(range.last))).unzip();
                VisibleSpans { first, end }
            }
        }
    }

    /// Which of `rows` are visible at one or more of `read_points`.
    pub fn ever_visible(&self, rows: Range<usize>, read_points: &[ReadPoint]) -> BooleanBuffer {
        let mut read_points = read_points.to_vec();
        read_points.sort_unstable();
        let VisibleSpans { first, end } = self.spans(rows, &read_points, 0);
        BooleanBuffer::collect_bool(first.len(), |row| first[row] < end[row])
    }

    /// Whether any row could be visible at one of `read_points`. It may be true where none is.
    pub fn may_show(&self, read_points: &[ReadPoint]) -> bool {
        let (Some(&lowest), Some(&highest)) = (read_points.iter().min(), read_points.iter().max()) else {
            return false;
        };
        match self {
            Self::Sparse { last, .. } => lowest <= *last,
            Self::Dense(ranges) => ranges.iter().any(|range| range.first.max(lowest) <= range.last.min(highest)),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sparse { superseded, .. } => size_of::<SupersededRow>() * superseded.capacity(),
            Self::Dense(ranges) => size_of::<VisibilityRange>() * ranges.capacity(),
        }
    }
}

/// Which of `rows` have not been superseded at `read_point`. `None` means all of them.
fn mask_superseded(superseded: &[SupersededRow], rows: Range<usize>, read_point: ReadPoint) -> Option<BooleanBuffer> {
    let mut hidden = within(superseded, &rows).iter().filter(|listed| read_point > listed.last).peekable();
    hidden.peek()?;
    let mut mask = BooleanBufferBuilder::new(rows.len());
    mask.append_n(rows.len(), true);
    for listed in hidden {
        mask.set_bit(listed.row as usize - rows.start, false);
    }
    Some(mask.finish())
}

/// Drops the entries up to `row` from `rest`, and gives that row's last read point if it was among them.
#[inline]
fn advance_to(rest: &mut &[SupersededRow], row: usize) -> Option<ReadPoint> {
    if (rest.first()?.row as usize) < row {
        *rest = within(rest, &(row..usize::MAX));
    }
    let (listed, later) = rest.split_first()?;
    if listed.row as usize != row {
        return None;
    }
    *rest = later;
    Some(listed.last)
}

fn within<'a>(superseded: &'a [SupersededRow], rows: &Range<usize>) -> &'a [SupersededRow] {
    let index_of = |row: usize| superseded.partition_point(|listed| (listed.row as usize) < row);
    &superseded[index_of(rows.start)..index_of(rows.end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(first: ReadPoint, last: ReadPoint) -> VisibilityRange {
        VisibilityRange { first, last }
    }

    #[test]
    fn a_version_lasts_until_the_next_change_of_its_key_or_the_next_truncate() {
        let history = KeyHistory { changes: &[2, 4, 9], truncates: &[6] };
        assert_eq!(history.base_row(), range(0, 2));
        assert_eq!(
            [0, 1, 2].map(|index| history.version(index)),
            [range(3, 4), range(5, 6), range(10, ReadPoint::MAX)]
        );
        assert_eq!(KeyHistory::unchanged(&[6]).base_row(), range(0, 6));
    }

    #[test]
    fn a_range_within_a_partition_is_renumbered_among_all_changes() {
        let ranks = [10, 20, 30];
        assert_eq!(range(0, 1).renumbered(&ranks), range(0, 20));
        assert_eq!(range(1, 2).renumbered(&ranks), range(11, 30));
        assert_eq!(range(3, ReadPoint::MAX).renumbered(&ranks), range(31, ReadPoint::MAX));
    }
}
