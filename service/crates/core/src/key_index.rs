//! Finds the rows of a row group by key.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::key::{Key, Keys};

/// Guesses at a key's place that are tried before a binary search, which bounds the cost of uneven keys.
const GUESSES: usize = 3;

enum Method {
    /// Integers in rising order are their own index. Holds the first key of each chunk.
    Rising(Vec<i64>),
    Hashed(HashTable<u32>),
}

/// An index over chunks of equal length.
pub struct KeyIndex {
    chunks: Vec<Keys>,
    chunk_rows: usize,
    method: Method,
    repeats: bool,
}

impl KeyIndex {
    pub fn new(chunks: Vec<Keys>, chunk_rows: usize) -> Self {
        if let Some(firsts) = firsts_if_rising(&chunks) {
            return Self { chunks, chunk_rows, method: Method::Rising(firsts), repeats: false };
        }
        let key_at = |row: &u32| chunks[*row as usize / chunk_rows].get(*row as usize % chunk_rows);
        let mut table = HashTable::with_capacity(chunks.iter().map(Keys::rows).sum());
        let mut repeats = false;
        for (chunk, keys) in chunks.iter().enumerate() {
            for (row, key) in keys.iter() {
                let rehash = |row: &u32| key_at(row).map_or(0, Key::hash);
                match table.entry(key.hash(), |row| key_at(row) == Some(key), rehash) {
                    Entry::Occupied(_) => repeats = true,
                    Entry::Vacant(entry) => drop(entry.insert((chunk * chunk_rows + row) as u32)),
                }
            }
        }
        Self { chunks, chunk_rows, method: Method::Hashed(table), repeats }
    }

    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<u32> {
        match (&self.method, key) {
            (Method::Hashed(table), _) => {
                let key_at = |row: usize| self.chunks[row / self.chunk_rows].get(row % self.chunk_rows);
                table.find(key.hash(), |row| key_at(*row as usize) == Some(key)).copied()
            }
            (Method::Rising(firsts), Key::Int(key)) => {
                let chunk = firsts.partition_point(|first| *first <= key).checked_sub(1)?;
                Some((chunk * self.chunk_rows + search(self.chunks[chunk].ints()?, key)?) as u32)
            }
            (Method::Rising(_), Key::Bytes(_)) => None,
        }
    }

    /// Whether two rows share a key, in which case it is no key.
    pub fn has_repeats(&self) -> bool {
        self.repeats
    }

    pub fn bytes(&self) -> usize {
        let own = match &self.method {
            Method::Rising(firsts) => size_of_val(&firsts[..]),
            Method::Hashed(table) => table.allocation_size(),
        };
        own + self.chunks.iter().map(Keys::bytes).sum::<usize>()
    }
}

fn firsts_if_rising(chunks: &[Keys]) -> Option<Vec<i64>> {
    let chunks = chunks.iter().map(Keys::ints).collect::<Option<Vec<_>>>()?;
    let is_rising = chunks.iter().copied().flatten().is_sorted_by(|a, b| a < b);
    chunks.iter().map(|chunk| chunk.first().copied().filter(|_| is_rising)).collect()
}

/// An interpolation search: keys that a counter gave out are found with a memory access or two.
#[inline]
fn search(rising: &[i64], key: i64) -> Option<usize> {
    let (mut low, mut high) = (0, rising.len().checked_sub(1)?);
    for _ in 0..GUESSES {
        let (lowest, highest) = (rising[low], rising[high]);
        if !(lowest..=highest).contains(&key) {
            return None;
        }
        let share = key.abs_diff(lowest) as f64 / highest.abs_diff(lowest).max(1) as f64;
        let guess = low + (share * (high - low) as f64 + 0.5) as usize;
        match rising[guess].cmp(&key) {
            std::cmp::Ordering::Equal => return Some(guess),
            std::cmp::Ordering::Less => low = guess + 1,
            std::cmp::Ordering::Greater => high = guess - 1,
        }
    }
    Some(low + rising[low..=high].binary_search(&key).ok()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};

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
}
