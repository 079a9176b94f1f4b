//! Finds the rows of a row group by key.

use std::cmp::Ordering;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::key::{Key, Keys};

/// How many guesses at a key's row are tried before a binary search, which bounds the cost of uneven keys.
const GUESSES: usize = 3;

/// How a key's row is found.
enum Method {
    /// Integers in strictly rising order are their own index.
    Rising { first_key_of_chunk: Vec<i64> },
    /// The table holds row numbers, found by the hash of their keys.
    Hashed(HashTable<u32>),
}

/// An index from key to row, over the chunks of a row group. Rows are numbered through all the chunks.
pub struct KeyIndex {
    chunks: Vec<Keys>,
    chunk_rows: usize,
    method: Method,
    has_repeats: bool,
}

impl KeyIndex {
    /// Indexes the rows whose keys are not null. Every chunk but the last must have `chunk_rows` rows.
    pub fn new(chunks: Vec<Keys>, chunk_rows: usize) -> Self {
        match first_keys_if_rising(&chunks) {
            Some(first_key_of_chunk) => {
                Self { chunks, chunk_rows, method: Method::Rising { first_key_of_chunk }, has_repeats: false }
            }
            None => Self::hashed(chunks, chunk_rows),
        }
    }

    fn hashed(chunks: Vec<Keys>, chunk_rows: usize) -> Self {
        let mut table = HashTable::with_capacity(chunks.iter().map(Keys::rows).sum());
        let mut has_repeats = false;
        for (chunk, keys) in chunks.iter().enumerate() {
            for (row_in_chunk, key) in keys.iter() {
                let entry = table.entry(
                    key.hash(),
                    |row| key_at(&chunks, chunk_rows, *row) == Some(key),
                    |row| key_at(&chunks, chunk_rows, *row).map_or(0, Key::hash),
                );
                match entry {
                    Entry::Occupied(_) => has_repeats = true,
                    Entry::Vacant(entry) => {
                        entry.insert((chunk * chunk_rows + row_in_chunk) as u32);
                    }
                }
            }
        }
        Self { chunks, chunk_rows, method: Method::Hashed(table), has_repeats }
    }

    /// The first row that has `key`.
    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<u32> {
        match (&self.method, key) {
            (Method::Hashed(table), _) => {
                table.find(key.hash(), |row| key_at(&self.chunks, self.chunk_rows, *row) == Some(key)).copied()
            }
            (Method::Rising { first_key_of_chunk }, Key::Int(key)) => {
                let chunk = first_key_of_chunk.partition_point(|first| *first <= key).checked_sub(1)?;
                let row_in_chunk = interpolation_search(self.chunks[chunk].ints()?, key)?;
                Some((chunk * self.chunk_rows + row_in_chunk) as u32)
            }
            (Method::Rising { .. }, Key::Bytes(_)) => None,
        }
    }

    /// Whether two rows have the same key, in which case the columns are no primary key.
    pub fn has_repeats(&self) -> bool {
        self.has_repeats
    }

    /// The memory that the index takes, with its keys.
    pub fn bytes(&self) -> usize {
        let index_bytes = match &self.method {
            Method::Rising { first_key_of_chunk } => size_of_val(&first_key_of_chunk[..]),
            Method::Hashed(table) => table.allocation_size(),
        };
        index_bytes + self.chunks.iter().map(Keys::bytes).sum::<usize>()
    }
}

#[inline]
fn key_at(chunks: &[Keys], chunk_rows: usize, row: u32) -> Option<Key<'_>> {
    let row = row as usize;
    chunks[row / chunk_rows].get(row % chunk_rows)
}

/// The first key of each chunk, if all keys are integers in strictly rising order and no chunk is empty.
fn first_keys_if_rising(chunks: &[Keys]) -> Option<Vec<i64>> {
    let chunks = chunks.iter().map(Keys::ints).collect::<Option<Vec<_>>>()?;
    let is_rising = chunks.iter().copied().flatten().is_sorted_by(|left, right| left < right);
    if !is_rising {
        return None;
    }
    chunks.iter().map(|chunk| chunk.first().copied()).collect()
}

/// The index of `key` in `rising`. Keys that a counter gave out are found with a memory access or two.
#[inline]
fn interpolation_search(rising: &[i64], key: i64) -> Option<usize> {
    let mut low = 0;
    let mut high = rising.len().checked_sub(1)?;
    for _ in 0..GUESSES {
        let lowest = rising[low];
        let highest = rising[high];
        if !(lowest..=highest).contains(&key) {
            return None;
        }
        let fraction = key.abs_diff(lowest) as f64 / highest.abs_diff(lowest).max(1) as f64;
        let guess = low + (fraction * (high - low) as f64 + 0.5) as usize;
        match rising[guess].cmp(&key) {
            Ordering::Equal => return Some(guess),
            Ordering::Less => low = guess + 1,
            Ordering::Greater => high = guess - 1,
        }
    }
    Some(low + rising[low..=high].binary_search(&key).ok()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    fn index(keys: &[i64], chunk_rows: usize) -> KeyIndex {
        let chunk = |keys: &[i64]| Keys::new(&[Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef]).unwrap();
        KeyIndex::new(keys.chunks(chunk_rows).map(chunk).collect(), chunk_rows)
    }

    #[test]
    fn every_key_is_found_at_its_row_and_no_other_is() {
        let with_gaps: Vec<i64> = (0..500).filter(|key| key % 7 != 0 && !(100..300).contains(key)).collect();
        let uneven = [i64::MIN].into_iter().chain((0..62).map(|power| 1 << power)).chain([i64::MAX]).collect();
        let falling = with_gaps.iter().rev().copied().collect();
        for keys in [with_gaps, uneven, falling, vec![3], vec![]] {
            for chunk_rows in [1, 2, 50, 1000] {
                let index = index(&keys, chunk_rows);
                let near = keys.iter().flat_map(|key| [key.saturating_sub(1), *key, key.saturating_add(1)]);
                for key in near.chain([0]) {
                    let row = keys.iter().position(|other| *other == key);
                    assert_eq!(index.find(Key::Int(key)), row.map(|row| row as u32), "{key}");
                }
                assert!(!index.has_repeats());
            }
        }
    }

    #[test]
    fn a_repeat_is_noticed_across_chunks() {
        assert!(index(&[1, 2, 2, 3], 2).has_repeats());
    }

    #[test]
    fn a_repeat_of_a_composite_key_is_noticed() {
        let first: ArrayRef = Arc::new(StringArray::from(vec![Some("ab"), Some("a"), Some("ab"), None]));
        let second: ArrayRef = Arc::new(StringArray::from(vec!["c", "bc", "c", "c"]));
        assert!(KeyIndex::new(vec![Keys::new(&[first, second]).unwrap()], 4).has_repeats());
    }
}
