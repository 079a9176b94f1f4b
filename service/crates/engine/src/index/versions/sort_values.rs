//! Searches the sort values of some versions: those in a row group, or the first of each in a directory.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use snapflight_core::Instant;
use snapflight_core::key::{Key, Keys};

use super::sorter::first_row_not;

/// The sort values and the starts of some versions, in their order. No sort value is null.
pub struct SortValues {
    keys: Keys,
    pub valid_from: ScalarBuffer<i64>,
    /// How many bytes all keys start with alike.
    shared_bytes: usize,
    /// The eight bytes of each key that follow those. A search of these misses the processor's cache much less often
    /// than one of the keys. Integers have none.
    abbreviations: Vec<u64>,
}

impl SortValues {
    pub fn new(keys: Keys, valid_from: ScalarBuffer<i64>) -> Self {
        let bytes_at = |row| if let Some(Key::Bytes(bytes)) = keys.get(row) { Some(bytes) } else { None };
        let last_row = keys.rows().checked_sub(1);
        let Some((first, last)) = last_row.and_then(|last_row| bytes_at(0).zip(bytes_at(last_row))) else {
            return Self { keys, valid_from, shared_bytes: 0, abbreviations: Vec::new() };
        };
        let shared_bytes = first.iter().zip(last).take_while(|(left, right)| left == right).count();
        let abbreviate = |row| abbreviation(bytes_at(row).unwrap_or_default(), shared_bytes);
        let abbreviations = (0..keys.rows()).map(abbreviate).collect();
        Self { keys, valid_from, shared_bytes, abbreviations }
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + size_of_val(&self.abbreviations[..])
    }

    #[inline]
    pub fn has_key(&self, row: usize, key: Key<'_>) -> bool {
        self.keys.get(row) == Some(key)
    }

    /// Some rows before which all keys are less than `key`, and after which all are greater.
    #[inline]
    fn rows_near(&self, key: Key<'_>) -> Range<usize> {
        let all = 0..self.valid_from.len();
        let (Key::Bytes(wanted), false) = (key, self.abbreviations.is_empty()) else { return all };
        let Some(Key::Bytes(first)) = self.keys.get(0) else { return all };
        if !wanted.starts_with(&first[..self.shared_bytes]) {
            return all;
        }
        let wanted = abbreviation(wanted, self.shared_bytes);
        let start = self.abbreviations.partition_point(|other| *other < wanted);
        // Few rows share an abbreviation, so the end is looked for nearby first.
        let mut reach = 1;
        while self.abbreviations.get(start + reach) == Some(&wanted) {
            reach *= 2;
        }
        let nearby = &self.abbreviations[start..all.end.min(start + reach)];
        start..start + nearby.partition_point(|other| *other == wanted)
    }

    /// How many of the versions sort before `key`, or have that key and begin by `at`.
    #[inline]
    pub fn count_until(&self, key: Key<'_>, at: Instant) -> usize {
        first_row_not(self.rows_near(key), |row| (self.keys.get(row), self.valid_from[row]) <= (Some(key), at.0))
    }

    /// Which of the versions have `key`. If none has, the empty range is where it would be.
    pub fn rows_with(&self, key: Key<'_>) -> Range<usize> {
        let near = self.rows_near(key);
        let start = first_row_not(near.clone(), |row| self.keys.get(row) < Some(key));
        start..first_row_not(start..near.end, |row| self.has_key(row, key))
    }
}

/// A number that orders as the bytes after the first `skipped` do, or is equal where they differ only later.
#[inline]
fn abbreviation(bytes: &[u8], skipped: usize) -> u64 {
    let rest = bytes.get(skipped..).unwrap_or_default();
    if let Some(first) = rest.first_chunk() {
        return u64::from_be_bytes(*first);
    }
    let mut padded = [0; size_of::<u64>()];
    padded[..rest.len()].copy_from_slice(rest);
    u64::from_be_bytes(padded)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn a_search_by_abbreviations_finds_what_one_by_whole_keys_would() {
        let texts = ["", "a", "ab", "ab", "ab\0", "ab0123456789", "ab0123456789", "ab012345678x", "abc", "abé", "b"];
        for start in 0..texts.len() {
            for end in start..=texts.len() {
                let stored = &texts[start..end];
                let keys = Keys::new(&[Arc::new(StringArray::from(stored.to_vec())) as ArrayRef]).unwrap();
                let values = SortValues::new(keys, vec![5; stored.len()].into());
                for wanted in texts.into_iter().chain(["aa", "ab01234567", "c"]) {
                    let before = stored.partition_point(|text| *text < wanted);
                    let until = stored.partition_point(|text| *text <= wanted);
                    let key = Key::Bytes(wanted.as_bytes());
                    assert_eq!(values.rows_with(key), before..until, "{wanted:?} in {stored:?}");
                    assert_eq!([4, 5].map(|at| values.count_until(key, Instant(at))), [before, until]);
                }
            }
        }
    }
}
