//! For which cuts of the log each row of a part is visible.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

/// How many of an overlay's entries have happened.
pub type Cut = u32;

/// The first and the last cut at which a row is visible.
pub type Life = (Cut, Cut);

pub const NEVER: Life = (Cut::MAX, 0);

#[derive(Clone, Debug)]
pub enum Lifetimes {
    /// Every row lives from the start until `last`, but for the listed ones: (row, its last cut), in row order.
    Sparse {
        last: Cut,
        superseded: Vec<(u32, Cut)>,
    },
    Dense(Vec<Life>),
}

impl Lifetimes {
    pub const FOREVER: Self = Self::Sparse { last: Cut::MAX, superseded: Vec::new() };

    /// Which of `rows` are visible at `cut`. `None` means all of them.
    pub fn mask(&self, rows: Range<usize>, cut: Cut) -> Option<BooleanBuffer> {
        match self {
            Self::Sparse { last, .. } if cut > *last => Some(BooleanBuffer::new_unset(rows.len())),
            Self::Sparse { superseded, .. } => {
                let mut gone = within(superseded, &rows).iter().filter(|(_, last)| cut > *last).peekable();
                gone.peek()?;
                let mut mask = BooleanBufferBuilder::new(rows.len());
                mask.append_n(rows.len(), true);
                gone.for_each(|(row, _)| mask.set_bit(*row as usize - rows.start, false));
                Some(mask.finish())
            }
            Self::Dense(lives) => {
                let lives = &lives[rows];
                Some(BooleanBuffer::collect_bool(lives.len(), |row| (lives[row].0 <= cut) & (cut <= lives[row].1)))
            }
        }
    }

    /// The lives of some rows, which are given in ascending order.
    pub fn select(&self, rows: impl Iterator<Item = usize>) -> Vec<Life> {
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
            Self::Dense(lives) => rows.map(|row| lives[row]).collect(),
        }
    }

    /// For each of `rows`, the range of the ascending `cuts` at which it is visible, counted from `base`.
    pub fn spans(&self, rows: Range<usize>, cuts: &[Cut], base: u32) -> (Vec<u32>, Vec<u32>) {
        let first = |life: &Life| base + cuts.partition_point(|cut| *cut < life.0) as u32;
        let end = |last: Cut| base + cuts.partition_point(|cut| *cut <= last) as u32;
        match self {
            Self::Sparse { last, superseded } => {
                let mut ends = vec![end(*last); rows.len()];
                for (row, until) in within(superseded, &rows) {
                    ends[*row as usize - rows.start] = end(*until.min(last));
                }
                (vec![base; rows.len()], ends)
            }
            Self::Dense(lives) => lives[rows].iter().map(|life| (first(life), end(life.1))).unzip(),
        }
    }

    /// Which of `rows` are visible at one of `cuts`, at least.
    pub fn ever_visible(&self, rows: Range<usize>, cuts: &[Cut]) -> BooleanBuffer {
        let mut cuts = cuts.to_vec();
        cuts.sort_unstable();
        let (first, end) = self.spans(rows, &cuts, 0);
        BooleanBuffer::collect_bool(first.len(), |row| first[row] < end[row])
    }

    /// Whether any row could be visible at one of `cuts`.
    pub fn may_show(&self, cuts: &[Cut]) -> bool {
        let (Some(lowest), Some(highest)) = (cuts.iter().min(), cuts.iter().max()) else { return false };
        match self {
            Self::Sparse { last, .. } => lowest <= last,
            Self::Dense(lives) => lives.iter().any(|(first, last)| first <= highest && lowest <= last && first <= last),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sparse { superseded, .. } => 8 * superseded.capacity(),
            Self::Dense(lives) => 8 * lives.capacity(),
        }
    }
}

fn within<'a>(superseded: &'a [(u32, Cut)], rows: &Range<usize>) -> &'a [(u32, Cut)] {
    let bound = |row: usize| superseded.partition_point(|(listed, _)| (*listed as usize) < row);
    &superseded[bound(rows.start)..bound(rows.end)]
}
