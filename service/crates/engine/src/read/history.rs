//! The versions of one row over time.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListBuilder, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::key::Keys;
use snapflight_core::literal::coerce;
use snapflight_core::order::Op;
use snapflight_core::{Error, Instant, Result};

use super::answer::Answer;
use super::batches::{Columns, timestamps};
use super::changes::{Pairs, derived_field};
use super::epoch::SchemaEpoch;
use super::output_schema::OutputSchema;
use super::projection::Projection;
use super::receipt::Receipt;
use super::resolve::{epochs, epochs_with_receipt, file_slice_edges, output_schema_between};
use super::rows::{Rows, rows_by_key};
use super::session::Session;
use crate::catalog::Table;
use crate::index::{FileSlice, FoundRows, IndexLevels, KeyChange, Run, SliceEvent, has_acting_foreign_keys};
use crate::request::GivenKey;

#[derive(Clone, Debug)]
pub struct HistoryQuery {
    pub key: GivenKey,
    /// With no `from`, the history starts as early as the table is served without a break.
    pub from: Option<Instant>,
    pub to: Option<Instant>,
    pub columns: Option<Vec<String>>,
}

/// Gives the row at `from`, if it exists then, and each change up to `to`. The last version's end is always null.
pub async fn history(session: &Session, table: &Arc<Table>, query: HistoryQuery) -> Result<Answer> {
    let to = query.to.unwrap_or_else(|| session.now(table));
    let last_base = session.choose_base(table, to.into())?;
    let unbroken_since = || table.timeline.ranges(to).last().map_or(to, |range| range.first);
    let from = query.from.unwrap_or_else(unbroken_since);
    if to < from {
        return Err(Error::invalid(format!("to ({to}) is before from ({from}); swap them")));
    }
    let receipt = receipt_of_range(session, table, from, to).await?;
    let output_schema = output_schema_between(session, table, from, to).await?;
    let mut history = RowHistory::new(session, table, output_schema, &query.key)?;
    let mut base = session.choose_base(table, from.into())?;
    while base <= last_base {
        let run = Run::open(session.context(), table, base).await?;
        let next_base = run.as_ref().map_or(base + 1, |run| run.bases.end);
        let start = table.timeline.bases()[base].usable_from.max(from);
        let end = table.timeline.last_instant(next_base - 1).min(to);
        if start <= end {
            let opening = if start == from { Opening::StartOfRange } else { Opening::NewBase(base) };
            history.add_file_slice(start..=end, opening, run).await?;
        }
        base = next_base;
    }
    Ok(Answer::of_batch(history.batch(query.columns.as_deref())?, receipt))
}

async fn receipt_of_range(session: &Session, table: &Arc<Table>, from: Instant, to: Instant) -> Result<Receipt> {
    // A log with no stored base is served from the beginning of time, and only its own instants can be complete.
    let from = if from == Instant::MIN { table.first_sign().min(to) } else { from };
    let mut receipt = Receipt::of_table(session, table);
    epochs_with_receipt(session, table, &file_slice_edges(table, from, to), &mut receipt).await?;
    receipt.enforce(session)?;
    Ok(receipt)
}

/// Why the history starts on a file slice where it does.
#[derive(Clone, Copy, PartialEq)]
enum Opening {
    StartOfRange,
    NewBase(usize),
}

/// One array of length one for each column.
type Row = Vec<ArrayRef>;

struct RowVersion {
    since: Instant,
    operation: &'static str,
    transaction: Option<String>,
    is_derived: bool,
    /// A version that deletes the row has none.
    row: Option<Row>,
}

struct RowHistory<'a> {
    session: &'a Session,
    table: &'a Arc<Table>,
    output_schema: OutputSchema,
    projection: Projection,
    key: Row,
    versions: Vec<RowVersion>,
}

impl<'a> RowHistory<'a> {
    fn new(session: &'a Session, table: &'a Arc<Table>, output_schema: OutputSchema, given: &GivenKey) -> Result<Self> {
        output_schema.require_key(table)?;
        let values = given.in_order(&table.label, &output_schema.key)?;
        let mut key = Vec::new();
        for ((name, column_type), value) in output_schema.key.iter().zip(output_schema.key_types(table)?).zip(values) {
            let cell = value.cell(column_type, &session.scope().zone);
            let cell = cell.map_err(|error| error.within(format_args!("key column {name:?}")))?;
            key.push(ColumnBuilder::collect(column_type, [cell.unwrap_or(Cell::Null)])?);
        }
        let projection = Projection::all(&output_schema);
        Ok(Self { session, table, output_schema, projection, key, versions: Vec::new() })
    }

    fn last_row(&self) -> Option<&Row> {
        self.versions.last()?.row.as_ref()
    }

    /// Adds the versions at `instants`, all of which one file slice serves, or one run of them.
    async fn add_file_slice(
        &mut self,
        instants: RangeInclusive<Instant>,
        opening: Opening,
        run: Option<Run>,
    ) -> Result<()> {
        let (start, end) = instants.into_inner();
        let context = self.session.context();
        let mut first_epoch = epochs(self.session, self.table, &[start.into()]).await?;
        if let Some(run) = &run {
            first_epoch = first_epoch.into_iter().map(|epoch| epoch.on_run(run)).collect();
        }
        let file_slice = &first_epoch[0].file_slice;
        let levels = IndexLevels::of(context, file_slice).await?;
        let keys = self.stored_key(file_slice)?;
        let Some(key) = keys.get(0) else { return Ok(()) };
        // The changes at the very start of the range are part of the initial row.
        let first_time = if opening == Opening::StartOfRange { Bound::Excluded(start) } else { Bound::Included(start) };
        let changes = levels.changes_of_key(context, key, (first_time, Bound::Included(end))).await?;

        // A new base can differ from what the events left, as after a write that was kept out of the binlog.
        let changes_at_start = changes.first().is_some_and(|change| change.event.time <= start);
        if !changes_at_start {
            let row =
                rows_by_key(self.session, &first_epoch, &self.key, &[start.into()], &self.projection).await?.row(0);
            if row.as_ref() != self.last_row() {
                let operation = match opening {
                    Opening::StartOfRange => "initial",
                    Opening::NewBase(base) => self.table.base_operation(base),
                };
                self.versions.push(RowVersion { since: start, operation, transaction: None, is_derived: false, row });
            }
        }
        let schema_version = |change: &KeyChange| file_slice.schema().version_at(change.event.position);
        let groups: Vec<&[KeyChange]> = changes.chunk_by(|a, b| schema_version(a) == schema_version(b)).collect();
        for group in groups {
            let epoch = SchemaEpoch::new(self.session, self.table, file_slice, schema_version(&group[0]), end).await?;
            self.add_changes(&epoch, group).await?;
        }
        Ok(())
    }

    fn stored_key(&self, file_slice: &FileSlice) -> Result<Keys> {
        let mut columns = Vec::new();
        for (column, field_id) in self.key.iter().zip(file_slice.key()) {
            columns.push(coerce(
                column,
                file_slice.schema().fields[*field_id].column_type,
                &self.session.scope().zone,
            )?);
        }
        Keys::new(&columns)
    }

    async fn add_changes(&mut self, epoch: &SchemaEpoch, changes: &[KeyChange]) -> Result<()> {
        let events: Vec<SliceEvent> = changes.iter().map(|change| change.event).collect();
        let pairs = Pairs::of_events(self.session.context(), epoch, &self.projection, &events).await?;
        let transactions = pairs.details.iter().flat_map(|details| details.transactions.as_string::<i32>());
        for (index, (change, transaction)) in changes.iter().zip(transactions).enumerate() {
            let row = if change.sets_row { pairs.after.row(index) } else { None };
            let Some(operation) = operation_as_seen(change.event.op, self.last_row(), row.as_ref()) else { continue };
            self.versions.push(RowVersion {
                since: change.event.time,
                operation: operation.name(),
                transaction: transaction.map(str::to_owned),
                is_derived: change.event.is_derived(),
                row,
            });
        }
        Ok(())
    }

    fn batch(&self, names: Option<&[String]>) -> Result<RecordBatch> {
        let versions = &self.versions;
        let selected = self.output_schema.select(self.table, names)?;
        let changed_columns = self.changed_columns();
        let table_fields: Vec<Field> = self.projection.arrow_fields().collect();
        let mut fields: Vec<Field> = selected.iter().map(|position| table_fields[*position].clone()).collect();
        fields.extend([
            Field::new("_valid_from", timestamp_type(), false),
            Field::new("_valid_to", timestamp_type(), true),
            Field::new("_operation", DataType::Utf8, false),
            Field::new("_transaction", DataType::Utf8, true),
            Field::new("_changed_columns", changed_columns.data_type().clone(), false),
        ]);
        let mut arrays = self.rows()?.columns_at(&selected);
        arrays.extend([
            timestamps(versions.iter().map(|version| Some(version.since))),
            timestamps((1..=versions.len()).map(|next| versions.get(next).map(|version| version.since))),
            Arc::new(StringArray::from_iter_values(versions.iter().map(|version| version.operation))),
            Arc::new(versions.iter().map(|version| version.transaction.as_deref()).collect::<StringArray>()),
            changed_columns,
        ]);
        if has_acting_foreign_keys(self.table) {
            fields.push(derived_field());
            arrays.push(Arc::new(versions.iter().map(|version| Some(version.is_derived)).collect::<BooleanArray>()));
        }
        Columns { arrays, rows: versions.len() }.into_batch(&Arc::new(Schema::new(fields)))
    }

    /// Gives one row for each version. That of a delete has the key, and is null elsewhere.
    fn rows(&self) -> Result<Rows> {
        let mut deleted = Rows::absent(&self.projection, 1).columns;
        for (name, value) in self.output_schema.key.iter().zip(&self.key) {
            deleted[self.output_schema.require(self.table, name)?] = Arc::clone(value);
        }
        let found = self.versions.iter().zip(0..).map(|(version, index)| FoundRows {
            answers: vec![index],
            columns: version.row.clone().unwrap_or_else(|| deleted.clone()),
        });
        Rows::of(&self.projection, self.versions.len(), found.collect())
    }

    /// Lists for each version the columns in which it differs from the one before. An insert or a delete lists none.
    fn changed_columns(&self) -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        let mut previous: Option<&Row> = None;
        for version in &self.versions {
            if let (Some(old), Some(new)) = (previous, &version.row) {
                for (position, column) in self.output_schema.columns.iter().enumerate() {
                    if *old[position] != *new[position] {
                        lists.values().append_value(&column.name);
                    }
                }
            }
            lists.append(true);
            previous = version.row.as_ref();
        }
        Arc::new(lists.finish())
    }
}

/// Names a change by what it does to the row that the caller sees, or gives `None` if it does nothing to it. A row
/// that an update moves to another key, or out of the caller's row scope, is deleted, and one that moves in is created.
fn operation_as_seen(op: Op, previous: Option<&Row>, row: Option<&Row>) -> Option<Op> {
    let stays_absent = previous.is_none() && row.is_none();
    let is_read_again = op.is_read() && row == previous;
    if stays_absent || is_read_again {
        return None;
    }
    if row.is_none() && op != Op::Truncate {
        return Some(Op::Delete);
    }
    if previous.is_none() && op == Op::Update {
        return Some(Op::Create);
    }
    Some(op)
}
