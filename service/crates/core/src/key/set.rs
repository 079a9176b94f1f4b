//! A set of keys that gives each one a small number.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::bloom_filter::BloomFilter;
use super::value::Key;

/// Distinct keys, with ids that count from zero in the order of first appearance. All must be of one variant.
#[derive(Debug, Default)]
pub struct KeySet {
    /// The ids, found by the hash of their keys.
    ids: HashTable<u32>,
    arena: KeyArena,
}

impl KeySet {
    /// Adds `key` unless the set has it, and returns its id.
    pub fn insert(&mut self, key: Key<'_>) -> u32 {
        let next_id = self.ids.len() as u32;
        let arena = &mut self.arena;
        match self.ids.entry(key.hash(), |id| arena.get(*id) == key, |id| arena.get(*id).hash()) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                entry.insert(next_id);
                arena.push(key);
                next_id
            }
        }
    }

    /// The id of `key`, if the set has it.
    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<u32> {
        self.ids.find(key.hash(), |id| self.arena.get(*id) == key).copied()
    }

    pub fn get(&self, id: u32) -> Key<'_> {
        self.arena.get(id)
    }

    /// Builds a filter of the set's keys. It does not follow later inserts.
    pub fn bloom_filter(&self) -> BloomFilter {
        let mut filter = BloomFilter::with_capacity(self.count());
        for id in 0..self.count() as u32 {
            filter.insert(self.arena.get(id));
        }
        filter
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    /// The memory that the set has allocated.
    pub fn bytes(&self) -> usize {
        self.ids.allocation_size() + self.arena.allocated_bytes()
    }
}

/// Owns keys without an allocation for each. It uses either `ints`, or `bytes` and `ends`.
#[derive(Debug, Default)]
struct KeyArena {
    ints: Vec<i64>,
    /// The keys' bytes, end to end.
    bytes: Vec<u8>,
    /// Where each key ends in `bytes`.
    ends: Vec<usize>,
}

impl KeyArena {
    #[inline]
    fn push(&mut self, key: Key<'_>) {
        match key {
            Key::Int(value) => self.ints.push(value),
            Key::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                self.ends.push(self.bytes.len());
            }
        }
    }

    #[inline]
    fn get(&self, id: u32) -> Key<'_> {
        let id = id as usize;
        if let Some(value) = self.ints.get(id) {
            return Key::Int(*value);
        }
        let start = if id == 0 { 0 } else { self.ends[id - 1] };
        Key::Bytes(&self.bytes[start..self.ends[id]])
    }

    fn allocated_bytes(&self) -> usize {
        self.ints.capacity() * size_of::<i64>() + self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;
    use crate::key::batch::Keys;

    #[test]
    fn parts_of_a_composite_key_do_not_run_together() {
        let first: ArrayRef = Arc::new(StringArray::from(vec![Some("ab"), Some("a"), Some("ab"), None]));
        let second: ArrayRef = Arc::new(StringArray::from(vec!["c", "bc", "c", "c"]));
        let keys = Keys::new(&[first, second]).unwrap();
        let mut set = KeySet::default();
        assert_eq!(keys.iter().map(|(_, key)| set.insert(key)).collect::<Vec<_>>(), [0, 1, 0]);
    }
}
