//! The values that a column must be one of, for filters and for row scopes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::UInt16Type;
use jiff::tz::TimeZone;
use snapflight_core::Result;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::Literal;

use crate::source::unpacked;

/// Up to this many values are compared one by one, which beats hashing.
const FEW_VALUES: usize = 4;

pub(super) struct ValueSet {
    /// Each value once, without null.
    pub values: ArrayRef,
    /// The values in the form in which they compare with a row group's statistics.
    pub keys: Keys,
    set: KeySet,
    pub has_null: bool,
}

impl ValueSet {
    /// A literal that no value of `column_type` can equal is left out.
    pub fn new(literals: &[Literal], column_type: ColumnType, zone: &TimeZone) -> Result<Self> {
        let cells = literals.iter().filter_map(|literal| literal.cell(column_type, zone).transpose());
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let has_null = cells.contains(&Cell::Null);
        let given = ColumnBuilder::collect(column_type, cells.into_iter().filter(|cell| *cell != Cell::Null))?;
        let keys = Keys::new(std::slice::from_ref(&given))?;
        let mut set = KeySet::default();
        let is_first: BooleanArray = keys.iter().map(|(_, key)| Some(set.count() as u32 == set.insert(key))).collect();
        Ok(Self { values: arrow::compute::filter(&given, &is_first)?, keys, set, has_null })
    }

    pub fn matches(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        if let Some(dictionary) = column.as_dictionary_opt::<UInt16Type>()
            && dictionary.values().len() < dictionary.len()
        {
            return self.matches_dictionary(dictionary);
        }
        let column = unpacked(Arc::clone(column))?;
        let found = self.matches_ignoring_nulls(&column)?;
        Ok(match column.nulls() {
            Some(nulls) if self.has_null => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
            None => found,
        })
    }

    /// Tests each of the dictionary's values once, and not each row.
    fn matches_dictionary(&self, dictionary: &DictionaryArray<UInt16Type>) -> Result<BooleanBuffer> {
        let matching_values = self.matches(dictionary.values())?;
        let codes = dictionary.keys();
        Ok(BooleanBuffer::collect_bool(codes.len(), |row| {
            if codes.is_null(row) { self.has_null } else { matching_values.value(codes.value(row).into()) }
        }))
    }

    /// The bit of a null row is arbitrary.
    fn matches_ignoring_nulls(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        if self.values.len() > FEW_VALUES {
            let keys = Keys::new(std::slice::from_ref(column))?;
            return Ok(BooleanBuffer::collect_bool(column.len(), |row| {
                keys.get(row).is_some_and(|key| self.set.find(key).is_some())
            }));
        }
        let mut found = BooleanBuffer::new_unset(column.len());
        for index in 0..self.values.len() {
            found = &found | cmp::eq(column, &Scalar::new(self.values.slice(index, 1)))?.values();
        }
        Ok(found)
    }
}
