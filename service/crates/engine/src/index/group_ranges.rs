//! Finds the row groups of a base whose statistics leave room for a key.

use snapflight_core::key::Key;
use snapflight_core::schema::SchemaField;

use crate::source::{BaseRows, ColumnChunk};

/// A [`Key`] that owns its bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum OwnedKey {
    Int(i64),
    Bytes(Box<[u8]>),
}

impl OwnedKey {
    fn new(key: Key<'_>) -> Self {
        match key {
            Key::Int(value) => Self::Int(value),
            Key::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn as_key(&self) -> Key<'_> {
        match self {
            Self::Int(value) => Key::Int(*value),
            Self::Bytes(bytes) => Key::Bytes(bytes),
        }
    }
}

#[derive(Clone)]
struct GroupRange {
    group: usize,
    min: OwnedKey,
    max: OwnedKey,
    /// The highest value in this range or in any that is sorted before it.
    running_max: OwnedKey,
}

/// The range of the key's first column in each row group.
#[derive(Clone, Default)]
pub struct GroupRanges {
    /// The ranges, sorted by their lowest value.
    sorted: Vec<GroupRange>,
    /// The row groups that state no range, and so may hold any key.
    unbounded: Vec<usize>,
}

impl GroupRanges {
    pub fn new(base_rows: &dyn BaseRows, field: &SchemaField) -> Self {
        let mut sorted = Vec::new();
        let mut unbounded = Vec::new();
        for group in 0..base_rows.row_group_sizes().len() {
            let Some(range) = column_chunk(group, field).and_then(|chunk| base_rows.value_range(chunk)) else {
                unbounded.push(group);
                continue;
            };
            let max = OwnedKey::new(range.max);
            sorted.push(GroupRange { group, min: OwnedKey::new(range.min), running_max: max.clone(), max });
        }
        sorted.sort_by(|left, right| left.min.cmp(&right.min));
        for index in 1..sorted.len() {
            if sorted[index - 1].running_max > sorted[index].running_max {
                sorted[index].running_max = sorted[index - 1].running_max.clone();
            }
        }
        Self { sorted, unbounded }
    }

    /// The row groups that may hold a key whose first column is `value`.
    pub fn admitting<'a>(&'a self, value: Key<'a>) -> impl Iterator<Item = usize> + 'a {
        let starting_below = &self.sorted[..self.sorted.partition_point(|range| range.min.as_key() <= value)];
        let containing = (starting_below.iter().rev())
            .take_while(move |range| range.running_max.as_key() >= value)
            .filter(move |range| range.max.as_key() >= value);
        containing.map(|range| range.group).chain(self.unbounded.iter().copied())
    }
}

/// Where a row group stores a field. `None` if the base has no column for it.
pub fn column_chunk(row_group: usize, field: &SchemaField) -> Option<ColumnChunk> {
    Some(ColumnChunk { row_group, column: field.exported?, column_type: field.column_type })
}
