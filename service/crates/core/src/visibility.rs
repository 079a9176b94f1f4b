//! For which cuts of the log each row of a part is visible.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

/// How many of an overlay's entries have happened.
pub type ReadPoint = u32;

/// The first and the last cut at which a row is visible.
pub type VisibilityRange = (ReadPoint, ReadPoint);

pub const NEVER: VisibilityRange = (ReadPoint::MAX, 0);

#[derive(Clone, Debug)]
pub enum VisibilityRanges {
    /// Every row lives from the start until `last`, but for the listed ones: (row, its last cut), in row order.
    Sparse {
        last: ReadPoint,
        superseded: Vec<(u32, ReadPoint)>,
    },
    Dense(Vec<VisibilityRange>),
}

impl VisibilityRanges {
    pub const FOREVER: Self = Self::Sparse { last: ReadPoint::MAX, superseded: Vec::new() };

    /// Which of `rows` are visible at `read_point`. `None` means all of them.
    pub fn mask(&self, rows: Range<usize>, read_point: ReadPoint) -> Option<BooleanBuffer> {
        match self {
            Self::Sparse { last, .. } if read_point > *last => Some(BooleanBuffer::new_unset(rows.len())),
            Self::Sparse { superseded, .. } => {
                let mut gone = within(superseded, &rows).iter().filter(|(_, last)| read_point > *last).peekable();
                gone.peek()?;
                let mut mask = BooleanBufferBuilder::new(rows.len());
                mask.append_n(rows.len(), true);
                gone.for_each(|(row, _)| mask.set_bit(*row as usize - rows.start, false));
                Some(mask.finish())
            }
            Self::Dense(ranges) => {
                let ranges = &ranges[rows];
                Some(BooleanBuffer::collect_bool(ranges.len(), |row| {
                    (ranges[row].0 <= read_point) & (read_point <= ranges[row].1)
                }))
            }
        }
    }

    /// The lives of some rows, which are given in ascending order.
    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Vec<VisibilityRange> {
        match self {
            Self::Sparse { last, superseded } => {
                let mut rest = &superseded[..];
                let life = |row: usize| {
                    if rest.first().is_some_and(|(listed, _)| (*listed as usize) < row) {
                        rest = within(rest, &(row..usize::MAX));
                    }
                    match rest {
                        [(listed, ends), later @ ..] if *listed as usize == row => {
                            rest = later;
                            (0, *last.min(ends))
                        }
                        _ => (0, *last),
                    }
                };
                rows.map(life).collect()
            }
            Self::Dense(ranges) => rows.map(|row| ranges[row]).collect(),
        }
    }

    /// For each of `rows`, the range of the ascending `read_points` at which it is visible, counted from `base`.
    pub fn spans(&self, rows: Range<usize>, read_points: &[ReadPoint], base: u32) -> (Vec<u32>, Vec<u32>) {
        let first =
            |life: &VisibilityRange| base + read_points.partition_point(|read_point| *read_point < life.0) as u32;
        let end = |last: ReadPoint| base + read_points.partition_point(|read_point| *read_point <= last) as u32;
        match self {
            Self::Sparse { last, superseded } => {
                let mut ends = vec![end(*last); rows.len()];
                for (row, until) in within(superseded, &rows) {
                    ends[*row as usize - rows.start] = end(*until.min(last));
                }
                (vec![base; rows.len()], ends)
            }
            Self::Dense(ranges) => ranges[rows].iter().map(|life| (first(life), end(life.1))).unzip(),
        }
    }

    /// Which of `rows` are visible at one of `read_points`, at least.
    pub fn ever_visible(&self, rows: Range<usize>, read_points: &[ReadPoint]) -> BooleanBuffer {
        let mut read_points = read_points.to_vec();
        read_points.sort_unstable();
        let (first, end) = self.spans(rows, &read_points, 0);
        BooleanBuffer::collect_bool(first.len(), |row| first[row] < end[row])
    }

    /// Whether any row could be visible at one of `read_points`.
    pub fn may_show(&self, read_points: &[ReadPoint]) -> bool {
        let (Some(lowest), Some(highest)) = (read_points.iter().min(), read_points.iter().max()) else { return false };
        match self {
            Self::Sparse { last, .. } => lowest <= last,
            Self::Dense(ranges) => {
                ranges.iter().any(|(first, last)| first <= highest && lowest <= last && first <= last)
            }
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sparse { superseded, .. } => 8 * superseded.capacity(),
            Self::Dense(ranges) => 8 * ranges.capacity(),
        }
    }
}

fn within<'a>(superseded: &'a [(u32, ReadPoint)], rows: &Range<usize>) -> &'a [(u32, ReadPoint)] {
    let bound = |row: usize| superseded.partition_point(|(listed, _)| (*listed as usize) < row);
    &superseded[bound(rows.start)..bound(rows.end)]
}
