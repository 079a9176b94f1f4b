//! Finds the rows of a part by the value of one column.

use crate::key::Key;

/// An index from the hash of a value to the rows that have it. It holds no values, so its caller checks what it finds.
pub struct ColumnIndex {
    /// Half of a value's hash in the high bits, and its row in the low bits. They are sorted.
    entries: Vec<u64>,
}

const ROW_BITS: u64 = u32::MAX as u64;

impl ColumnIndex {
    pub const BYTES_PER_ROW: usize = size_of::<u64>();

    /// `values` gives each row that is not null, with its value.
    pub fn new<'a>(values: impl Iterator<Item = (u32, Key<'a>)>) -> Self {
        let mut entries: Vec<u64> = values.map(|(row, value)| hash_bits(value) | u64::from(row)).collect();
        entries.shrink_to_fit();
        entries.sort_unstable();
        Self { entries }
    }

    /// Every row that has `value`, in ascending order. Rarely there is also a row that has another value.
    pub fn candidates(&self, value: Key<'_>) -> impl ExactSizeIterator<Item = u32> + use<'_> {
        let hash = hash_bits(value);
        let from_first = &self.entries[self.entries.partition_point(|entry| *entry < hash)..];
        let count = from_first.partition_point(|entry| *entry <= hash | ROW_BITS);
        from_first[..count].iter().map(|entry| (entry & ROW_BITS) as u32)
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() * Self::BYTES_PER_ROW
    }
}

#[inline]
fn hash_bits(value: Key<'_>) -> u64 {
    value.hash() & !ROW_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_finds_all_of_its_rows_in_order() {
        let index = ColumnIndex::new((0..1000).map(|row| (row, Key::Int(i64::from(row % 7)))));
        for value in 0..7 {
            let expected: Vec<u32> = (value..1000).step_by(7).collect();
            assert_eq!(Vec::from_iter(index.candidates(Key::Int(value.into()))), expected);
        }
        assert_eq!(index.candidates(Key::Int(7)).len(), 0);
    }

    #[test]
    fn the_first_and_the_last_row_number_are_kept_whole() {
        let index = ColumnIndex::new([(u32::MAX, Key::Bytes(b"a")), (0, Key::Bytes(b"a"))].into_iter());
        assert_eq!(Vec::from_iter(index.candidates(Key::Bytes(b"a"))), [0, u32::MAX]);
    }
}
