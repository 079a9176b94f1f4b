//! Turns the key columns of a batch of rows into keys.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow::row::{RowConverter, SortField};

use super::value::Key;
use crate::error::{Error, Result};

/// One key for each row, including rows whose key is null.
#[derive(Clone, Debug)]
enum Values {
    Ints(ScalarBuffer<i64>),
    Bytes(BinaryArray),
}

impl Values {
    fn new(columns: &[ArrayRef]) -> Result<Self> {
        let [column] = columns else { return Self::in_row_format(columns) };
        match column.data_type() {
            DataType::Int64 => Ok(Self::Ints(column.as_primitive::<Int64Type>().values().clone())),
            DataType::Int32 => {
                let values = column.as_primitive::<Int32Type>().values();
                Ok(Self::Ints(values.iter().map(|value| i64::from(*value)).collect()))
            }
            DataType::Utf8 => Ok(Self::Bytes(column.as_string::<i32>().clone().into())),
            DataType::Binary => Ok(Self::Bytes(column.as_binary::<i32>().clone())),
            _ => Self::in_row_format(columns),
        }
    }

    /// Encodes keys in Arrow's row format, which takes any types and keeps the parts of a composite key apart.
    fn in_row_format(columns: &[ArrayRef]) -> Result<Self> {
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let rows = RowConverter::new(fields)?.convert_columns(columns)?;
        Ok(Self::Bytes(rows.try_into_binary()?))
    }
}

/// The keys of a batch of rows.
#[derive(Clone, Debug)]
pub struct Keys {
    values: Values,
    /// The rows in which any key column is null.
    nulls: Option<NullBuffer>,
}

impl Keys {
    /// Takes the batch's key columns, in the key's order.
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::internal("a key has no column"));
        }
        let values = Values::new(columns)?;
        let nulls = columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        Ok(Self { values, nulls })
    }

    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Ints(values) => values.len(),
            Values::Bytes(values) => values.len(),
        }
    }

    /// The key of `row`, or `None` if any part of it is null.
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

    /// The memory that the keys take. If they are a slice of a larger column, only the slice counts.
    pub fn bytes(&self) -> usize {
        match &self.values {
            Values::Ints(values) => values.inner().len(),
            Values::Bytes(values) => {
                let offsets = values.value_offsets();
                let value_bytes = offsets[values.len()] - offsets[0];
                size_of_val(offsets) + value_bytes as usize
            }
        }
    }

    /// The keys, if they are integers and none is null.
    pub(crate) fn ints(&self) -> Option<&[i64]> {
        let Values::Ints(values) = &self.values else { return None };
        let has_nulls = self.nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0);
        if has_nulls { None } else { Some(values) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn a_slice_of_text_keys_weighs_only_its_own_rows() {
        let column: ArrayRef = Arc::new(StringArray::from(vec!["sixteen letters!"; 1000]));
        assert_eq!(Keys::new(&[column.slice(500, 10)]).unwrap().bytes(), 10 * 16 + 11 * 4);
    }
}
