//! Filters on a row's values. They run on stored versions, each of which is visible or not on its own account, so a
//! filter can never bring back a row that a change superseded.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::array::{Array, ArrayRef, BooleanArray, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::datatypes::UInt16Type;
use jiff::tz::TimeZone;
use snapflight_core::Result;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::Literal;

use super::plan::{OutputSchema, SchemaEpoch};
use super::policy::AccessPolicy;
use crate::export::unpacked;
use crate::file_slice::{FileSlice, ReadField};
use crate::request::{Conditions, literals};
use crate::table::Table;

/// Up to this many values are compared one by one, which beats hashing.
const FEW_VALUES: usize = 4;

#[derive(Clone, Debug)]
pub enum Test {
    /// A null among the values matches null.
    OneOf(Vec<Literal>),
    /// Only rules out row groups. A [`RowTest`] has to rule out the rows.
    Within(Option<Literal>, Option<Literal>),
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub column: String,
    pub test: Test,
}

type Evaluate = dyn Fn(Vec<ArrayRef>, usize) -> Result<BooleanArray> + Send + Sync;

/// Any function of some columns, which it is given in the types of the answer.
#[derive(Clone)]
pub struct RowTest {
    pub columns: Vec<String>,
    pub evaluate: Arc<Evaluate>,
}

#[derive(Clone, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    pub row_test: Option<RowTest>,
}

impl Filter {
    pub fn of(conditions: Option<&Conditions>) -> Self {
        let condition = |(column, values): (&String, &Box<_>)| Condition {
            column: column.clone(),
            test: Test::OneOf(literals(values)),
        };
        Self { conditions: conditions.into_iter().flatten().map(condition).collect(), row_test: None }
    }
}

/// The values that a column must be one of.
pub(crate) struct ValueSet {
    pub values: ArrayRef,
    keys: Keys,
    set: KeySet,
    has_null: bool,
}

impl ValueSet {
    pub fn new(literals: &[Literal], column_type: ColumnType, zone: &TimeZone) -> Result<Self> {
        let cells = literals
            .iter()
            .filter_map(|literal| literal.cell(column_type, zone).transpose())
            .collect::<Result<Vec<_>>>()?;
        let has_null = cells.contains(&Cell::Null);
        let given = ColumnBuilder::collect(column_type, cells.into_iter().filter(|cell| *cell != Cell::Null))?;
        let (keys, mut set) = (Keys::new(std::slice::from_ref(&given))?, KeySet::default());
        let is_first: BooleanArray = keys.iter().map(|(_, key)| Some(set.count() as u32 == set.insert(key))).collect();
        Ok(Self { values: arrow::compute::filter(&given, &is_first)?, keys, set, has_null })
    }

    pub fn matches(&self, column: &ArrayRef) -> Result<BooleanBuffer> {
        if let Some(coded) = column.as_dictionary_opt::<UInt16Type>().filter(|coded| coded.values().len() < coded.len())
        {
            let (words, codes) = (self.matches(coded.values())?, coded.keys());
            let matches = |row| if codes.is_null(row) { self.has_null } else { words.value(codes.value(row).into()) };
            return Ok(BooleanBuffer::collect_bool(codes.len(), matches));
        }
        let column = &unpacked(Arc::clone(column))?;
        let mut found = BooleanBuffer::new_unset(column.len());
        if self.values.len() <= FEW_VALUES {
            for value in 0..self.values.len() {
                found = &found | cmp::eq(column, &Scalar::new(self.values.slice(value, 1)))?.values();
            }
        } else {
            let keys = Keys::new(std::slice::from_ref(column))?;
            found = BooleanBuffer::collect_bool(column.len(), |row| {
                keys.get(row).is_some_and(|key| self.set.find(key).is_some())
            });
        }
        Ok(match column.nulls() {
            Some(nulls) if self.has_null => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
            None => found,
        })
    }
}

/// A filter, bound to the slots of one step.
pub(crate) struct BoundFilter {
    /// One for each value set, then the row test's, then the guard's.
    pub fields: Vec<ReadField>,
    sets: Vec<ValueSet>,
    ranges: Vec<(usize, [Option<Keys>; 2])>,
    row_test: Option<(RowTest, Vec<ColumnType>)>,
    policy: Arc<AccessPolicy>,
}

impl BoundFilter {
    pub fn new(
        filter: &Filter,
        table: &Table,
        output_schema: &OutputSchema,
        epoch: &SchemaEpoch,
        zone: &TimeZone,
    ) -> Result<Self> {
        let bind = |name: &str| -> Result<(ReadField, ColumnType, ColumnType)> {
            let (name, answered) = &output_schema.columns[output_schema.require(table, name)?];
            Ok(match epoch.column(name).and_then(|column| epoch.policy.field(column).field_id()) {
                Some(field_id) => {
                    (ReadField::Stored(field_id), epoch.file_slice.schema().fields[field_id].column_type, *answered)
                }
                None => (ReadField::Absent(*answered), *answered, *answered),
            })
        };
        let mut bound = Self {
            fields: Vec::new(),
            sets: Vec::new(),
            ranges: Vec::new(),
            row_test: None,
            policy: Arc::clone(&epoch.policy),
        };
        for Condition { column, test } in &filter.conditions {
            let (field, stored, answered) = bind(column)?;
            let values = |literals: &[Literal]| {
                ValueSet::new(literals, stored, zone).map_err(|e| e.within(format_args!("column {column:?}")))
            };
            match (test, field) {
                (Test::OneOf(literals), _) => {
                    bound.fields.push(field);
                    bound.sets.push(values(literals)?);
                }
                (Test::Within(lowest, highest), ReadField::Stored(field_id)) if stored == answered => {
                    let keys = |limit: &Option<Literal>| {
                        limit.as_ref().and_then(|limit| Some(values(std::slice::from_ref(limit)).ok()?.keys))
                    };
                    bound.ranges.push((field_id, [keys(lowest), keys(highest)]));
                }
                (Test::Within(..), _) => {}
            }
        }
        if let Some(test) = &filter.row_test {
            let columns = test.columns.iter().map(|name| bind(name)).collect::<Result<Vec<_>>>()?;
            bound.fields.extend(columns.iter().map(|(field, ..)| *field));
            bound.row_test = Some((test.clone(), columns.into_iter().map(|(.., answered)| answered).collect()));
        }
        epoch.file_slice.check_settled(&bound.fields)?;
        bound.fields.extend(&epoch.policy.fields);
        Ok(bound)
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.row_test.is_none()
    }

    /// The values of each key column, if the filter names them for all.
    pub fn key_values(&self, file_slice: &FileSlice) -> Option<Vec<&ArrayRef>> {
        let values = |field_id: &usize| {
            self.sets.iter().zip(&self.fields).find(|(_, field)| **field == ReadField::Stored(*field_id))
        };
        let all = file_slice
            .key()
            .iter()
            .map(|field_id| values(field_id).filter(|(set, _)| !set.has_null).map(|(set, _)| &set.values));
        all.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    /// Whether a part's statistics leave room for a matching row.
    pub fn admits(&self, file_slice: &FileSlice, part: usize) -> bool {
        let sets_admit = self.sets.iter().zip(&self.fields).all(|(set, field)| {
            let bounds =
                field.field_id().and_then(|field_id| file_slice.bounds(part, field_id)).filter(|_| !set.has_null);
            bounds.is_none_or(|(lowest, highest)| set.keys.iter().any(|(_, key)| lowest <= key && key <= highest))
        });
        sets_admit
            && self.ranges.iter().all(|(field_id, [from, to])| {
                file_slice.bounds(part, *field_id).is_none_or(|(lowest, highest)| {
                    from.iter().flat_map(Keys::iter).all(|(_, from)| from <= highest)
                        && to.iter().flat_map(Keys::iter).all(|(_, to)| lowest <= to)
                })
            })
    }

    /// Which rows of [`Self::fields`] have one of the values asked for, and can be seen.
    pub fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let mut sets = self.sets.iter().zip(columns).map(|(set, column)| set.matches(column));
        let guarded = (!self.policy.fields.is_empty()).then(|| self.policy.admits(columns, rows));
        let first = guarded.or_else(|| sets.next()).unwrap_or_else(|| Ok(BooleanBuffer::new_set(rows)))?;
        sets.try_fold(first, |all, next| Ok(&all & &next?))
    }

    /// Narrows `candidates` by the row test. It sees no other row, so that a version which the caller may not read
    /// cannot make it fail, and show in the error.
    pub fn tested(&self, columns: &[ArrayRef], candidates: BooleanBuffer) -> Result<BooleanBuffer> {
        let Some((test, column_types)) = &self.row_test else { return Ok(candidates) };
        let (chosen, rows) = (BooleanArray::new(candidates.clone(), None), candidates.count_set_bits());
        if rows == 0 {
            return Ok(candidates);
        }
        let narrowed = |(column, column_type): (&ArrayRef, &ColumnType)| {
            super::projection::as_column_type(arrow::compute::filter(column, &chosen)?, *column_type)
        };
        let passed = (test.evaluate)(
            columns[self.sets.len()..].iter().zip(column_types).map(narrowed).collect::<Result<_>>()?,
            rows,
        )?;
        let passed = passed.nulls().map_or_else(|| passed.values().clone(), |nulls| passed.values() & nulls.inner());
        if rows == candidates.len() {
            return Ok(passed);
        }
        let mut verdicts = passed.iter();
        Ok(BooleanBuffer::collect_bool(candidates.len(), |row| candidates.value(row) && verdicts.next() == Some(true)))
    }

    pub fn has_row_test(&self) -> bool {
        self.row_test.is_some()
    }
}
