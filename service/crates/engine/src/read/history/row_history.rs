//! Puts together the versions of one row, from runs of the version store and from file slices.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListBuilder, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::key::Keys;
use snapflight_core::literal::coerce;
use snapflight_core::order::Op;
use snapflight_core::{Error, Instant, Result};

use super::route::{Route, Stretch};
use crate::catalog::Table;
use crate::index::versions::{SliceVersions, StoredChanges};
use crate::index::{FileSlice, FoundRows, IndexLevels, KeyChange, SliceEvent, has_acting_foreign_keys};
use crate::read::answer::Answer;
use crate::read::batches::{Columns, timestamps};
use crate::read::changes::{Pairs, derived_field};
use crate::read::epoch::SchemaEpoch;
use crate::read::output_schema::OutputSchema;
use crate::read::projection::Projection;
use crate::read::resolve::epochs;
use crate::read::rows::{Rows, few_rows_by_key};
use crate::read::session::Session;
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
    session.choose_base(table, to.into())?;
    let unbroken_since = || table.timeline.ranges(to).last().map_or(to, |range| range.first);
    let from = query.from.unwrap_or_else(unbroken_since);
    if to < from {
        return Err(Error::invalid(format!("to ({to}) is before from ({from}); swap them")));
    }
    let route = Route::of(session, table, from, to).await?;
    let receipt = route.receipt(session, table);
    receipt.enforce(session)?;
    let mut history = RowHistory::new(session, table, &route.output_schema, &query.key, from..=to)?;
    for stretch in &route.stretches {
        if stretch.run.is_some() && history.add_run(stretch).await? {
            continue;
        }
        for base in stretch.bases.clone() {
            history.add_file_slice(base).await?;
        }
    }
    Ok(Answer::of_batch(history.batch(query.columns.as_deref())?, receipt))
}

/// The part of a history's range that some bases serve. Both ends are included.
struct Served {
    start: Instant,
    end: Instant,
    /// The first instant whose changes are listed. Those at the very start of the range are part of the initial row.
    first_change: Instant,
    /// What to call a row that is there at the start with no change to explain it.
    operation: &'static str,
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
    output_schema: &'a OutputSchema,
    instants: RangeInclusive<Instant>,
    projection: Projection,
    key: Row,
    versions: Vec<RowVersion>,
}

impl<'a> RowHistory<'a> {
    fn new(
        session: &'a Session,
        table: &'a Arc<Table>,
        output_schema: &'a OutputSchema,
        given: &GivenKey,
        instants: RangeInclusive<Instant>,
    ) -> Result<Self> {
        output_schema.require_key(table)?;
        let values = given.in_order(&table.label, &output_schema.key)?;
        let mut key = Vec::new();
        for ((name, column_type), value) in output_schema.key.iter().zip(output_schema.key_types(table)?).zip(values) {
            let cell = value.cell(column_type, &session.scope().zone);
            let cell = cell.map_err(|error| error.within(format_args!("key column {name:?}")))?;
            key.push(ColumnBuilder::collect(column_type, [cell.unwrap_or(Cell::Null)])?);
        }
        let projection = Projection::all(output_schema);
        Ok(Self { session, table, output_schema, instants, projection, key, versions: Vec::new() })
    }

    fn last_row(&self) -> Option<&Row> {
        self.versions.last()?.row.as_ref()
    }

    /// `None` if the bases serve no instant of the range.
    fn served_by(&self, bases: &Range<usize>) -> Option<Served> {
        let from = *self.instants.start();
        let start = self.table.timeline.bases()[bases.start].usable_from.max(from);
        let end = self.table.timeline.last_instant(bases.end - 1).min(*self.instants.end());
        if end < start {
            return None;
        }
        if start == from {
            return Some(Served { start, end, first_change: start.plus(1), operation: "initial" });
        }
        Some(Served { start, end, first_change: start, operation: self.table.base_operation(bases.start) })
    }

    async fn epoch_at(&self, instant: Instant) -> Result<SchemaEpoch> {
        let epoch = epochs(self.session, self.table, &[instant.into()]).await?.pop();
        epoch.ok_or_else(|| Error::internal("an instant that is served has no schema epoch"))
    }

    /// Adds the versions of a stretch from its run. It adds nothing and returns false if that run can no longer be read.
    async fn add_run(&mut self, stretch: &Stretch) -> Result<bool> {
        let Some(served) = self.served_by(&stretch.bases) else { return Ok(true) };
        let epoch = self.epoch_at(served.start).await?;
        let run = epoch.versions.as_ref().and_then(SliceVersions::run);
        let is_same_run = run.zip(stretch.run.as_ref()).is_some_and(|(run, routed)| Arc::ptr_eq(run, routed));
        Ok(is_same_run && self.add_from_run(&epoch, &served).await?)
    }

    /// Returns false unless the epoch has a run that can be read.
    async fn add_from_run(&mut self, epoch: &SchemaEpoch, served: &Served) -> Result<bool> {
        let Some(versions) = epoch.versions.as_ref().filter(|versions| versions.run().is_some()) else {
            return Ok(false);
        };
        let keys = self.stored_key(&epoch.file_slice)?;
        let Some(key) = keys.get(0) else { return Ok(true) };
        let fields = self.projection.fields_with_policy(epoch)?;
        let stored = versions.changes_in_run(self.session.context(), key, served.first_change..=served.end, &fields);
        let Some(StoredChanges { changes, rows }) = stored.await else { return Ok(false) };

        self.add_row_at_start(epoch, served, changes.first().map(|change| change.time)).await?;
        if changes.is_empty() {
            return Ok(true);
        }
        let admitted = rows.into_iter().map(|found| self.projection.finish_found(epoch, found, Instant::MAX));
        let rows = Rows::of(&self.projection, changes.len(), admitted.collect::<Result<_>>()?)?;
        for (index, change) in changes.into_iter().enumerate() {
            let row = rows.row(index);
            let Some(operation) = operation_as_seen(change.op, self.last_row(), row.as_ref()) else { continue };
            self.versions.push(RowVersion {
                since: change.time,
                operation: operation.name(),
                transaction: change.transaction,
                is_derived: change.is_derived,
                row,
            });
        }
        Ok(true)
    }

    /// A new base can differ from what the events left, as after a write that was kept out of the binlog.
    async fn add_row_at_start(
        &mut self,
        epoch: &SchemaEpoch,
        served: &Served,
        first_change: Option<Instant>,
    ) -> Result<()> {
        let Served { start, operation, .. } = *served;
        if first_change.is_some_and(|time| time <= start) {
            return Ok(());
        }
        let epochs = std::slice::from_ref(epoch);
        let row = few_rows_by_key(self.session, epochs, &self.key, &[start.into()], &self.projection).await?.row(0);
        if row.as_ref() != self.last_row() {
            self.versions.push(RowVersion { since: start, operation, transaction: None, is_derived: false, row });
        }
        Ok(())
    }

    async fn add_file_slice(&mut self, base: usize) -> Result<()> {
        let Some(served) = self.served_by(&(base..base + 1)) else { return Ok(()) };
        let first_epoch = self.epoch_at(served.start).await?;
        if self.add_from_run(&first_epoch, &served).await? {
            return Ok(());
        }
        let context = self.session.context();
        let file_slice = &first_epoch.file_slice;
        let levels = IndexLevels::of(context, file_slice).await?;
        let keys = self.stored_key(file_slice)?;
        let Some(key) = keys.get(0) else { return Ok(()) };
        let end = served.end;
        let changes = levels.changes_of_key(context, key, served.first_change..=end).await?;

        self.add_row_at_start(&first_epoch, &served, changes.first().map(|change| change.event.time)).await?;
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
