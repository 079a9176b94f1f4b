//! Primary keys in a form that hashes and compares quickly, and sets of them.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use foldhash::quality::FixedState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::{Error, Result};

/// Keys of one table are all of one variant. For a single integer, text or binary column they order as its values do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Int(i64),
    Bytes(&'a [u8]),
}

impl Key<'_> {
    #[inline]
    pub fn hash(self) -> u64 {
        const STATE: FixedState = FixedState::with_seed(0x736e_6170);
        match self {
            Self::Int(value) => STATE.hash_one(value),
            Self::Bytes(bytes) => STATE.hash_one(bytes),
        }
    }

    /// Which of `passes` shares of the key space holds this key.
    #[inline]
    pub fn share(self, passes: u32) -> u32 {
        // Hash tables use the top and the bottom of the hash, so the share comes from its middle.
        if passes == 1 { 0 } else { (((self.hash() >> 32 & 0xff_ffff) * u64::from(passes)) >> 24) as u32 }
    }
}

#[derive(Clone, Debug)]
enum Values {
    Ints(ScalarBuffer<i64>),
    Bytes(BinaryArray),
}

/// The keys of a batch of rows.
#[derive(Clone, Debug)]
pub struct Keys {
    values: Values,
    nulls: Option<NullBuffer>,
}

impl Keys {
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        let values = match (columns, columns.first().map(|column| column.data_type())) {
            ([], _) => return Err(Error::internal("a key has no column")),
            ([only], Some(DataType::Int64)) => Values::Ints(only.as_primitive::<Int64Type>().values().clone()),
            ([only], Some(DataType::Int32)) => {
                Values::Ints(only.as_primitive::<Int32Type>().values().iter().map(|value| i64::from(*value)).collect())
            }
            ([only], Some(DataType::Utf8)) => Values::Bytes(only.as_string::<i32>().clone().into()),
            ([only], Some(DataType::Binary)) => Values::Bytes(only.as_binary::<i32>().clone()),
            _ => {
                let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
                Values::Bytes(RowConverter::new(fields)?.convert_columns(columns)?.try_into_binary()?)
            }
        };
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        Ok(Self { values, nulls })
    }

    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Ints(values) => values.len(),
            Values::Bytes(values) => values.len(),
        }
    }

    /// `None` where any part of the key is null.
    #[inline]
    pub fn get(&self, row: usize) -> Option<Key<'_>> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.values {
            Values::Ints(values) => Key::Int(values[row]),
            Values::Bytes(values) => Key::Bytes(values.value(row)),
        })
    }

    /// Each row that has a key, with that key.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Key<'_>)> {
        (0..self.rows()).filter_map(|row| Some((row, self.get(row)?)))
    }

    pub fn bytes(&self) -> usize {
        match &self.values {
            Values::Ints(values) => values.inner().len(),
            // They may be a slice of a larger column, of which only their share counts.
            Values::Bytes(values) => {
                let offsets = values.value_offsets();
                size_of_val(offsets) + (offsets[values.len()] - offsets[0]) as usize
            }
        }
    }

    /// The keys, if they are integers and none is null.
    pub(crate) fn ints(&self) -> Option<&[i64]> {
        match &self.values {
            Values::Ints(values) if self.nulls.as_ref().is_none_or(|nulls| nulls.null_count() == 0) => Some(values),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
struct KeyArena {
    ints: Vec<i64>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyArena {
    #[inline]
    fn get(&self, id: u32) -> Key<'_> {
        let id = id as usize;
        match self.ints.get(id) {
            Some(value) => Key::Int(*value),
            None => Key::Bytes(&self.bytes[id.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[id]]),
        }
    }
}

/// Distinct keys, numbered in the order of their first appearance.
#[derive(Debug, Default)]
pub struct KeySet {
    table: HashTable<u32>,
    stored: KeyArena,
}

impl KeySet {
    pub fn insert(&mut self, key: Key<'_>) -> u32 {
        let (next, stored) = (self.table.len() as u32, &mut self.stored);
        match self.table.entry(key.hash(), |id| stored.get(*id) == key, |id| stored.get(*id).hash()) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                entry.insert(next);
                match key {
                    Key::Int(value) => stored.ints.push(value),
                    Key::Bytes(bytes) => {
                        stored.bytes.extend_from_slice(bytes);
                        stored.ends.push(stored.bytes.len());
                    }
                }
                next
            }
        }
    }

    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<u32> {
        self.table.find(key.hash(), |id| self.stored.get(*id) == key).copied()
    }

    pub fn bloom_filter(&self) -> BloomFilter {
        let mut bloom_filter = BloomFilter(vec![0; (self.count() / 4).next_power_of_two()]);
        for id in 0..self.count() as u32 {
            let (word, bits) = bloom_filter.place(self.stored.get(id));
            bloom_filter.0[word] |= bits;
        }
        bloom_filter
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        let KeyArena { ints, bytes, ends } = &self.stored;
        self.table.allocation_size() + 8 * (ints.capacity() + ends.capacity()) + bytes.capacity()
    }
}

/// A Bloom filter with one memory access for a key. It passes under one in a hundred of those that it lacks.
pub struct BloomFilter(Vec<u64>);

impl BloomFilter {
    #[inline]
    fn place(&self, key: Key<'_>) -> (usize, u64) {
        let hash = key.hash();
        (
            (hash >> 18 ^ hash >> 44) as usize & (self.0.len() - 1),
            1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63),
        )
    }

    #[inline]
    pub fn may_hold(&self, key: Key<'_>) -> bool {
        let (word, bits) = self.place(key);
        self.0[word] & bits == bits
    }

    pub fn bytes(&self) -> usize {
        8 * self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;
    use crate::key_index::KeyIndex;

    #[test]
    fn parts_of_a_composite_key_do_not_run_together() {
        let column = |values: [Option<&str>; 4]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
        let first = column([Some("ab"), Some("a"), Some("ab"), None]);
        let keys = Keys::new(&[first, column([Some("c"), Some("bc"), Some("c"), Some("c")])]).unwrap();
        let mut set = KeySet::default();
        assert_eq!(keys.iter().map(|(_, key)| set.insert(key)).collect::<Vec<_>>(), [0, 1, 0]);
        assert!(KeyIndex::new(vec![keys], 4).has_repeats());
    }

    #[test]
    fn a_slice_of_text_keys_weighs_its_share() {
        let column: ArrayRef = Arc::new(StringArray::from(vec!["sixteen letters!"; 1000]));
        assert_eq!(Keys::new(&[column.slice(500, 10)]).unwrap().bytes(), 10 * 16 + 11 * 4);
    }
}
