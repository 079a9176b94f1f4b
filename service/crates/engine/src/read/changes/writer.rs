//! Filters pairs, and writes them as the rows of an answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use snapflight_core::Result;
use snapflight_core::column_type::timestamp_type;
use snapflight_core::render::Renderer;

use super::pairs::{PairStream, Pairs, derived_field};
use super::query::ChangesQuery;
use super::reader::PairReader;
use crate::index::has_acting_foreign_keys;
use crate::read::answer::Answer;
use crate::read::batches::{Columns, join_small};
use crate::read::filter::{Filter, Test};
use crate::read::receipt::Receipt;
use crate::read::rows::Rows;
use crate::read::value_set::ValueSet;
use crate::request::ChangeMode;

pub const ACTION: &str = "METADATA$ACTION";
pub const IS_UPDATE: &str = "METADATA$ISUPDATE";
pub const ROW_ID: &str = "METADATA$ROW_ID";

/// The index of each image among the arrays that an output column is interleaved from.
const BEFORE: usize = 0;
const AFTER: usize = 1;

struct ColumnCondition {
    position: usize,
    values: ValueSet,
}

/// The conditions on one image of a change.
struct ImageFilter(Vec<ColumnCondition>);

impl ImageFilter {
    fn new(filter: &Filter, reader: &PairReader) -> Result<Self> {
        let mut conditions = Vec::new();
        for condition in &filter.conditions {
            let position = reader.output_schema.require(&reader.table, &condition.column)?;
            let Test::OneOf(literals) = &condition.test else { continue };
            let column_type = reader.output_schema.columns[position].column_type;
            let values = ValueSet::new(literals, column_type, &reader.session.scope().zone)
                .map_err(|error| error.within(format_args!("column {:?}", condition.column)))?;
            conditions.push(ColumnCondition { position, values });
        }
        Ok(Self(conditions))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A row that does not exist matches nothing.
    fn matches(&self, rows: &Rows) -> Result<BooleanBuffer> {
        let mut matching = rows.exists.clone();
        for condition in &self.0 {
            matching = &matching & &condition.values.matches(&rows.columns[condition.position])?;
        }
        Ok(matching)
    }
}

/// Its lists of columns are positions in the reader's output schema.
pub(super) struct ChangeWriter {
    schema: SchemaRef,
    selected: Vec<usize>,
    key: Vec<usize>,
    /// If there are any of these, one of them must differ.
    must_differ: Vec<usize>,
    either_filter: ImageFilter,
    before_filter: ImageFilter,
    after_filter: ImageFilter,
    /// A net change whose two rows are equal is no change. An event is given even then.
    drops_equal_pairs: bool,
    marks_derived: bool,
}

impl ChangeWriter {
    pub fn new(reader: &PairReader, query: &ChangesQuery) -> Result<Self> {
        let selected = reader.output_schema.select(&reader.table, query.columns.as_deref())?;
        let table_fields: Vec<Field> = reader.projection.arrow_fields().collect();
        let mut fields: Vec<Field> = selected.iter().map(|position| table_fields[*position].clone()).collect();
        fields.push(Field::new(ACTION, DataType::Utf8, false));
        fields.push(Field::new(IS_UPDATE, DataType::Boolean, false));
        fields.push(Field::new(ROW_ID, DataType::Utf8, false));
        if query.mode != ChangeMode::Net {
            fields.push(Field::new("_changed_at", timestamp_type(), false));
            fields.push(Field::new("_transaction", DataType::Utf8, true));
            fields.push(Field::new("_operation", DataType::Utf8, false));
        }
        let marks_derived = query.mode == ChangeMode::All && has_acting_foreign_keys(&reader.table);
        if marks_derived {
            fields.push(derived_field());
        }
        Ok(Self {
            marks_derived,
            schema: Arc::new(Schema::new(fields)),
            selected,
            either_filter: ImageFilter::new(&query.filters.either, reader)?,
            before_filter: ImageFilter::new(&query.filters.before, reader)?,
            after_filter: ImageFilter::new(&query.filters.after, reader)?,
            key: reader.output_schema.require_all(&reader.table, &reader.output_schema.key)?,
            must_differ: reader.output_schema.require_all(&reader.table, &query.changed)?,
            drops_equal_pairs: query.mode == ChangeMode::Net,
        })
    }

    pub fn answer(self, pairs: PairStream, receipt: Receipt) -> Answer {
        let schema = Arc::clone(&self.schema);
        let batches = pairs.and_then(move |pairs| std::future::ready(self.write(&pairs)));
        Answer::new(&schema, receipt, join_small(batches.boxed()))
    }

    fn kept_pairs(&self, pairs: &Pairs) -> Result<BooleanBuffer> {
        let Pairs { before, after, .. } = pairs;
        let mut keep = &self.either_filter.matches(before)? | &self.either_filter.matches(after)?;
        if !self.before_filter.is_empty() {
            keep = &keep & &self.before_filter.matches(before)?;
        }
        if !self.after_filter.is_empty() {
            keep = &keep & &self.after_filter.matches(after)?;
        }
        if self.drops_equal_pairs {
            let is_insert_or_delete = !&(&before.exists & &after.exists);
            keep = &keep & &(&is_insert_or_delete | &differs_in(pairs, 0..before.columns.len())?);
        }
        if !self.must_differ.is_empty() {
            keep = &keep & &differs_in(pairs, self.must_differ.iter().copied())?;
        }
        Ok(keep)
    }

    fn write(&self, pairs: &Pairs) -> Result<RecordBatch> {
        let Pairs { before, after, details } = pairs;
        // Each output row is one image of one pair, in the form that `interleave` takes.
        let mut rows: Vec<(usize, usize)> = Vec::new();
        for pair in self.kept_pairs(pairs)?.set_indices() {
            if before.exists.value(pair) {
                rows.push((BEFORE, pair));
            }
            if after.exists.value(pair) {
                rows.push((AFTER, pair));
            }
        }
        let column = |position: &usize| interleave(&[&before.columns[*position], &after.columns[*position]], &rows);
        // A change of the key is a delete and an insert, and no update.
        let is_update = &(&before.exists & &after.exists) & &!&differs_in(pairs, self.key.iter().copied())?;
        let actions = rows.iter().map(|(image, _)| if *image == BEFORE { "DELETE" } else { "INSERT" });
        let key = self.key.iter().map(column).collect::<Result<Vec<_>, _>>()?;

        let mut arrays = self.selected.iter().map(column).collect::<Result<Vec<_>, _>>()?;
        arrays.push(Arc::new(StringArray::from_iter_values(actions)));
        arrays.push(Arc::new(rows.iter().map(|(_, pair)| Some(is_update.value(*pair))).collect::<BooleanArray>()));
        arrays.push(row_ids(&key, rows.len())?);
        if let Some(details) = details {
            let pair_of_row = UInt32Array::from_iter_values(rows.iter().map(|(_, pair)| *pair as u32));
            for detail in [&details.times, &details.transactions, &details.operations] {
                arrays.push(take(detail, &pair_of_row, None)?);
            }
            if self.marks_derived {
                arrays.push(take(&details.derived, &pair_of_row, None)?);
            }
        }
        Columns { arrays, rows: rows.len() }.into_batch(&self.schema)
    }
}

/// Says of each pair whether its two rows differ in any of some columns.
fn differs_in(pairs: &Pairs, positions: impl Iterator<Item = usize>) -> Result<BooleanBuffer> {
    let mut differs = BooleanBuffer::new_unset(pairs.before.count());
    for position in positions {
        differs = &differs | distinct(&pairs.before.columns[position], &pairs.after.columns[position])?.values();
    }
    Ok(differs)
}

/// A row's id is its key, as a JSON array.
fn row_ids(key: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let key = Renderer::all(key)?;
    let row_id = |row| format!("[{}]", key.iter().map(|column| column.json(row)).collect::<Vec<_>>().join(","));
    Ok(Arc::new(StringArray::from_iter_values((0..rows).map(row_id))))
}
