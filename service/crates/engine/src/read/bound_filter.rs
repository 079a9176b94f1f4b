//! A filter and an access policy, bound to the fields of one schema epoch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use snapflight_core::Result;
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::Keys;
use snapflight_core::literal::Literal;

use super::access_policy::AccessPolicy;
use super::epoch::SchemaEpoch;
use super::filter::{Condition, Filter, RowTest, Test};
use super::output_schema::OutputSchema;
use super::projection::as_column_type;
use super::value_set::ValueSet;
use crate::catalog::Table;
use crate::index::{FileSlice, ReadField};

/// Where a filtered column is in an epoch.
struct BoundColumn {
    field: ReadField,
    stored_type: ColumnType,
    output_type: ColumnType,
}

impl BoundColumn {
    /// A column that is masked, or that the epoch does not have, is null in every row.
    fn new(name: &str, table: &Table, schema: &OutputSchema, epoch: &SchemaEpoch) -> Result<Self> {
        let output = &schema.columns[schema.require(table, name)?];
        let output_type = output.column_type;
        let field_id = epoch.column(&output.name).and_then(|column| epoch.policy.field(column).field_id());
        let Some(field_id) = field_id else {
            return Ok(Self { field: ReadField::Absent(output_type), stored_type: output_type, output_type });
        };
        let stored_type = epoch.file_slice.schema().fields[field_id].column_type;
        Ok(Self { field: ReadField::Stored(field_id), stored_type, output_type })
    }
}

/// The range that a field's values must lie in. Each end holds one value, or none if it is open.
struct FieldRange {
    field_id: usize,
    lowest: Option<Keys>,
    highest: Option<Keys>,
}

impl FieldRange {
    fn admits(&self, file_slice: &FileSlice, part: usize) -> bool {
        let Some(stored) = file_slice.bounds(part, self.field_id) else { return true };
        let reaches_lowest = self.lowest.iter().flat_map(Keys::iter).all(|(_, lowest)| lowest <= stored.max);
        reaches_lowest && self.highest.iter().flat_map(Keys::iter).all(|(_, highest)| stored.min <= highest)
    }
}

/// An end that does not fit the column's type is taken as open, which only rules out fewer row groups.
fn range_end(end: Option<&Literal>, column_type: ColumnType, zone: &TimeZone) -> Option<Keys> {
    let values = ValueSet::new(std::slice::from_ref(end?), column_type, zone).ok()?;
    Some(values.keys)
}

struct BoundRowTest {
    test: RowTest,
    output_types: Vec<ColumnType>,
}

pub(super) struct BoundFilter {
    /// The fields to load: one for each value set, then those of the row test, then those of the access policy.
    pub fields: Vec<ReadField>,
    value_sets: Vec<ValueSet>,
    ranges: Vec<FieldRange>,
    row_test: Option<BoundRowTest>,
    policy: Arc<AccessPolicy>,
}

impl BoundFilter {
    pub fn new(
        filter: &Filter,
        table: &Table,
        schema: &OutputSchema,
        epoch: &SchemaEpoch,
        zone: &TimeZone,
    ) -> Result<Self> {
        let mut bound = Self {
            fields: Vec::new(),
            value_sets: Vec::new(),
            ranges: Vec::new(),
            row_test: None,
            policy: Arc::clone(&epoch.policy),
        };
        for condition in &filter.conditions {
            bound.add_condition(condition, BoundColumn::new(&condition.column, table, schema, epoch)?, zone)?;
        }
        if let Some(test) = &filter.row_test {
            let mut output_types = Vec::new();
            for name in &test.columns {
                let column = BoundColumn::new(name, table, schema, epoch)?;
                bound.fields.push(column.field);
                output_types.push(column.output_type);
            }
            bound.row_test = Some(BoundRowTest { test: test.clone(), output_types });
        }
        epoch.file_slice.check_settled(&bound.fields)?;
        bound.fields.extend(&epoch.policy.fields);
        Ok(bound)
    }

    fn add_condition(&mut self, condition: &Condition, column: BoundColumn, zone: &TimeZone) -> Result<()> {
        match &condition.test {
            Test::OneOf(literals) => {
                let values = ValueSet::new(literals, column.stored_type, zone)
                    .map_err(|error| error.within(format_args!("column {:?}", condition.column)))?;
                self.fields.push(column.field);
                self.value_sets.push(values);
            }
            Test::Within(lowest, highest) => {
                // Statistics are in the order of the stored type, which may not be that of the answer's type.
                if let ReadField::Stored(field_id) = column.field
                    && column.stored_type == column.output_type
                {
                    let lowest = range_end(lowest.as_ref(), column.stored_type, zone);
                    let highest = range_end(highest.as_ref(), column.stored_type, zone);
                    self.ranges.push(FieldRange { field_id, lowest, highest });
                }
            }
        }
        Ok(())
    }

    /// Whether every row passes.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.row_test.is_none()
    }

    pub fn has_row_test(&self) -> bool {
        self.row_test.is_some()
    }

    /// Gives the values of each key column, if the filter lists values for all of them and none is null.
    pub fn key_values(&self, file_slice: &FileSlice) -> Option<Vec<&ArrayRef>> {
        if file_slice.key().is_empty() {
            return None;
        }
        file_slice.key().iter().map(|field_id| self.listed_values(*field_id)).collect()
    }

    /// Gives each stored field for which the filter lists values, none of them null, with those values.
    pub fn listed_fields(&self) -> impl Iterator<Item = (usize, &Keys)> {
        let sets = self.value_sets.iter().zip(&self.fields).filter(|(set, _)| !set.has_null);
        sets.filter_map(|(set, field)| Some((field.field_id()?, &set.keys)))
    }

    fn listed_values(&self, field_id: usize) -> Option<&ArrayRef> {
        let mut sets = self.value_sets.iter().zip(&self.fields);
        let (set, _) = sets.find(|(_, field)| **field == ReadField::Stored(field_id))?;
        if set.has_null { None } else { Some(&set.values) }
    }

    /// Whether a part's statistics leave room for a matching row.
    pub fn admits(&self, file_slice: &FileSlice, part: usize) -> bool {
        let mut sets = self.value_sets.iter().zip(&self.fields);
        sets.all(|(set, field)| may_hold_one_of(set, *field, file_slice, part))
            && self.ranges.iter().all(|range| range.admits(file_slice, part))
    }

    /// Says which rows have the values asked for and pass the access policy. `columns` holds [`Self::fields`].
    pub fn matches(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let mut matching = if self.policy.fields.is_empty() { None } else { Some(self.policy.admits(columns, rows)?) };
        for (set, column) in self.value_sets.iter().zip(columns) {
            let in_set = set.matches(column)?;
            matching = Some(match matching {
                Some(so_far) => &so_far & &in_set,
                None => in_set,
            });
        }
        Ok(matching.unwrap_or_else(|| BooleanBuffer::new_set(rows)))
    }

    /// Narrows `candidates` by the row test. The test sees no other row, so that a version which the caller may not
    /// read cannot make it fail and show in the error.
    pub fn apply_row_test(&self, columns: &[ArrayRef], candidates: BooleanBuffer) -> Result<BooleanBuffer> {
        let Some(BoundRowTest { test, output_types }) = &self.row_test else { return Ok(candidates) };
        let candidate_count = candidates.count_set_bits();
        if candidate_count == 0 {
            return Ok(candidates);
        }
        let mask = BooleanArray::new(candidates.clone(), None);
        let mut inputs = Vec::new();
        for (column, output_type) in columns[self.value_sets.len()..].iter().zip(output_types) {
            inputs.push(as_column_type(arrow::compute::filter(column, &mask)?, *output_type)?);
        }
        let outcomes = (test.evaluate)(inputs, candidate_count)?;
        let passed = match outcomes.nulls() {
            Some(nulls) => outcomes.values() & nulls.inner(),
            None => outcomes.values().clone(),
        };
        if candidate_count == candidates.len() {
            return Ok(passed);
        }
        let mut passed = passed.iter();
        Ok(BooleanBuffer::collect_bool(candidates.len(), |row| candidates.value(row) && passed.next() == Some(true)))
    }
}

fn may_hold_one_of(set: &ValueSet, field: ReadField, file_slice: &FileSlice, part: usize) -> bool {
    // A range of values says nothing of nulls.
    if set.has_null {
        return true;
    }
    let Some(stored) = field.field_id().and_then(|field_id| file_slice.bounds(part, field_id)) else { return true };
    set.keys.iter().any(|(_, key)| stored.min <= key && key <= stored.max)
}
