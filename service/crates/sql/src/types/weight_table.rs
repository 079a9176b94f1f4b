//! The weights that a collation gives to each character. `scripts/collation_weights.py` takes them from MySQL, and
//! describes the files.

use std::ops::Range;
use std::sync::OnceLock;

const ASCII_CHARACTERS: u8 = 128;

/// A table that is unpacked when it is first used.
pub struct PackedTable {
    packed: &'static [u8],
    unpacked: OnceLock<WeightTable>,
}

impl PackedTable {
    pub const fn new(packed: &'static [u8]) -> Self {
        Self { packed, unpacked: OnceLock::new() }
    }

    pub fn get(&self) -> &WeightTable {
        self.unpacked.get_or_init(|| WeightTable::unpack(self.packed))
    }
}

/// Consecutive characters whose weights differ only in the last, which rises by `step` from each to the next.
struct Run {
    first: u32,
    step: u16,
    /// Where the weights of the first character are in the table's list.
    weights: Range<u32>,
}

pub struct WeightTable {
    runs: Vec<Run>,
    weights: Vec<u16>,
    /// The weight of each ASCII character that has exactly one.
    ascii: Vec<Option<u16>>,
}

impl WeightTable {
    fn unpack(mut packed: &[u8]) -> Self {
        let mut table = Self { runs: Vec::new(), weights: Vec::new(), ascii: Vec::new() };
        while let Some((first, rest)) = packed.split_first_chunk()
            && let Some((step, rest)) = rest.split_first_chunk()
            && let Some((count, rest)) = rest.split_first()
            && let Some((weights, rest)) = rest.split_at_checked(usize::from(*count) * size_of::<u16>())
        {
            let start = table.weights.len() as u32;
            table.weights.extend(weights.as_chunks().0.iter().copied().map(u16::from_be_bytes));
            let weights = start..table.weights.len() as u32;
            table.runs.push(Run { first: u32::from_be_bytes(*first), step: u16::from_be_bytes(*step), weights });
            packed = rest;
        }
        table.ascii = (0..ASCII_CHARACTERS).map(|byte| table.only_weight(byte.into())).collect();
        table
    }

    fn only_weight(&self, character: char) -> Option<u16> {
        let mut weights = self.search(character);
        let first = weights.next()?;
        weights.next().is_none().then_some(first)
    }

    /// A character's weights. One that comparisons ignore has none, and a ligature has several.
    #[inline]
    pub fn weights_of(&self, character: char) -> Weights<'_> {
        match self.ascii.get(character as usize) {
            Some(Some(weight)) => Weights { leading: &[], last: Some(*weight) },
            _ => self.search(character),
        }
    }

    fn search(&self, character: char) -> Weights<'_> {
        let point = u32::from(character);
        let runs_up_to_point = &self.runs[..self.runs.partition_point(|run| run.first <= point)];
        let Some(run) = runs_up_to_point.last() else { return Weights::NONE };
        let weights = &self.weights[run.weights.start as usize..run.weights.end as usize];
        let Some((last, leading)) = weights.split_last() else { return Weights::NONE };
        let rise = run.step.wrapping_mul((point - run.first) as u16);
        Weights { leading, last: Some(last.wrapping_add(rise)) }
    }
}

/// The weights of one character.
pub struct Weights<'a> {
    leading: &'a [u16],
    last: Option<u16>,
}

impl Weights<'_> {
    const NONE: Self = Self { leading: &[], last: None };
}

impl Iterator for Weights<'_> {
    type Item = u16;

    #[inline]
    fn next(&mut self) -> Option<u16> {
        match self.leading.split_first() {
            Some((weight, rest)) => {
                self.leading = rest;
                Some(*weight)
            }
            None => self.last.take(),
        }
    }
}
