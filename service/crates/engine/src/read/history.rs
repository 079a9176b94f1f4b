//! The versions of one row over time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::key::Keys;
use snapflight_core::literal::{Literal, coerce};
use snapflight_core::name::same_name;
use snapflight_core::order::Op;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result, json};

use super::events::Shown;
use super::lookup::{Rows, assemble};
use super::plan::OutputSchema;
use super::projection::{Projection, batch, timestamps};
use super::{Answer, Receipt, Session};
use crate::file_slice::FoundRows;
use crate::table::Table;

/// A key as a caller gives it.
#[derive(Clone, Debug)]
pub enum GivenKey {
    InOrder(Vec<Literal>),
    ByName(Vec<(String, Literal)>),
}

impl GivenKey {
    /// From a JSON value, list or object.
    pub fn of(value: &serde_json::value::RawValue) -> Self {
        let named = |(name, value)| (json::unquote(name).unwrap_or_default().into_owned(), Literal::from_json(value));
        match value.get() {
            object if object.starts_with('{') => Self::ByName(json::members(object).map(named).collect()),
            _ => Self::InOrder(crate::request::literals(value)),
        }
    }

    /// One value for each of the key's columns.
    pub fn in_order(&self, label: &str, key: &[String]) -> Result<Vec<Literal>> {
        let (values, given) = match self {
            Self::InOrder(values) => (values.clone(), values.len()),
            Self::ByName(named) => {
                let value = |column: &String| {
                    named.iter().find(|(name, _)| same_name(name, column)).map(|(_, value)| value.clone())
                };
                (key.iter().filter_map(value).collect(), named.len())
            }
        };
        if values.len() != key.len() || given != key.len() {
            return Err(Error::invalid(format!(
                "{label}: give one value for each column of its key ({})",
                key.join(", ")
            )));
        }
        Ok(values)
    }
}

struct Version {
    since: Instant,
    operation: &'static str,
    transaction: Option<String>,
    /// One value for each column, or none for a row that does not exist.
    row: Option<Vec<ArrayRef>>,
}

fn row_of(rows: &Rows, index: usize) -> Option<Vec<ArrayRef>> {
    rows.exists.value(index).then(|| rows.columns.iter().map(|column| column.slice(index, 1)).collect())
}

impl Session {
    /// The row at `from`, if it exists then, and each change up to `to`. The last version's end is always null.
    pub async fn history(
        &self,
        table: &Arc<Table>,
        key: &GivenKey,
        from: Option<Instant>,
        to: Option<Instant>,
        columns: Option<&[String]>,
    ) -> Result<Answer> {
        let to = to.unwrap_or_else(|| self.now(table));
        self.base(table, to.into())?;
        let from = from.or_else(|| table.timeline.ranges(to).last().map(|(start, _)| *start)).unwrap_or(to);
        if to < from {
            return Err(Error::invalid(format!("to ({to}) is before from ({from}); swap them")));
        }
        let mut receipt = Receipt::of_table(self, table);
        // A log with no export starts before any instant that could be complete.
        let judged = self.landmarks(table, if from == Instant::MIN { table.first_sign().min(to) } else { from }, to);
        self.epochs(table, &judged, Some(&mut receipt)).await?;
        receipt.enforce(self)?;
        let output_schema = self.output_schema(table, from, to).await?;
        output_schema.require_key(table)?;
        let typed = |(name, value): (&String, Literal)| {
            let column_type = output_schema.columns[output_schema.require(table, name)?].1;
            let cell = value
                .cell(column_type, &self.scope().zone)
                .map_err(|error| error.within(format_args!("key column {name:?}")))?;
            ColumnBuilder::collect(column_type, [cell.unwrap_or(Cell::Null)])
        };
        let key = output_schema
            .key
            .iter()
            .zip(key.in_order(&table.label, &output_schema.key)?)
            .map(typed)
            .collect::<Result<Vec<_>>>()?;
        let mut versions = Vec::new();
        for base in self.base(table, from.into())?..=self.base(table, to.into())? {
            let (start, end) =
                (table.timeline.bases()[base].usable_from.max(from), table.timeline.last_instant(base).min(to));
            if start <= end {
                self.follow(table, &output_schema, &key, (start, end), start == from, &mut versions).await?;
            }
        }
        write(table, &output_schema, &key, &versions, columns).map(|batch| Answer::of_batch(batch, receipt))
    }

    /// Adds the versions within one window.
    async fn follow(
        &self,
        table: &Arc<Table>,
        output_schema: &OutputSchema,
        key: &[ArrayRef],
        (start, end): (Instant, Instant),
        opens: bool,
        versions: &mut Vec<Version>,
    ) -> Result<()> {
        let (context, projection) = (self.context(), Projection::all(output_schema));
        let epochs = self.epochs(table, &[start.into()], None).await?;
        let (file_slice, levels) = (&epochs[0].file_slice, epochs[0].file_slice.levels(context).await?);
        let typed = key.iter().zip(file_slice.key()).map(|(column, field_id)| {
            coerce(column, file_slice.schema().fields[*field_id].column_type, &self.scope().zone)
        });
        let keys = Keys::new(&typed.collect::<Result<Vec<_>>>()?)?;
        let Some(own) = keys.get(0) else { return Ok(()) };
        let mut entries = Vec::new();
        for level in &levels.0 {
            entries.extend(level.share(context, own.share(level.shares())).await?.version_map.history(own));
        }
        entries.retain(|entry| (if opens { entry.time > start } else { entry.time >= start }) && entry.time <= end);

        // A new export can differ from what the events left, as after a cascade that the binlog does not show.
        if opens || entries.first().is_none_or(|entry| entry.time > start) {
            let row = row_of(&self.rows_by_key(&epochs, key, &[ReadBound::from(start)], &projection).await?, 0);
            if row.as_ref() != versions.last().and_then(|version| version.row.as_ref()) {
                versions.push(Version {
                    since: start,
                    operation: if opens { "initial" } else { "export" },
                    transaction: None,
                    row,
                });
            }
        }
        let version_of = |position| file_slice.schema().version_at(position);
        let runs: Vec<_> = entries.chunk_by(|a, b| version_of(a.position) == version_of(b.position)).collect();
        for run in runs {
            let columns = file_slice.schema().columns_at(version_of(run[0].position), end).cloned().collect();
            let epoch = self.epoch(table, file_slice, columns, Vec::new()).await?;
            let shown: Vec<Shown> =
                run.iter().map(|entry| Shown { place: entry.place, op: entry.op, time: entry.time }).collect();
            let pairs = self.images(&epoch, &projection, &shown).await?;
            for (index, (entry, transaction)) in run.iter().zip(pairs.about[1].as_string::<i32>()).enumerate() {
                let (row, previous) = (
                    row_of(&pairs.after, index).filter(|_| entry.sets),
                    versions.last().and_then(|version| version.row.as_ref()),
                );
                let operation = match entry.op {
                    _ if (entry.op.is_read() || row.is_none()) && row.as_ref() == previous => continue,
                    op if row.is_none() && op != Op::Truncate => Op::Delete,
                    Op::Update if previous.is_none() => Op::Create,
                    op => op,
                };
                versions.push(Version {
                    since: entry.time,
                    operation: operation.name(),
                    transaction: transaction.map(str::to_owned),
                    row,
                });
            }
        }
        Ok(())
    }
}

fn write(
    table: &Table,
    output_schema: &OutputSchema,
    key: &[ArrayRef],
    versions: &[Version],
    columns: Option<&[String]>,
) -> Result<arrow::array::RecordBatch> {
    let projection = Projection::all(output_schema);
    let mut gone = Rows::none(&projection, 1).columns;
    for (name, value) in output_schema.key.iter().zip(key) {
        gone[output_schema.require(table, name)?] = Arc::clone(value);
    }
    let parts = versions.iter().zip(0..).map(|(version, row)| FoundRows {
        answers: vec![row],
        columns: version.row.clone().unwrap_or_else(|| gone.clone()),
    });
    let all = assemble(versions.len(), parts.collect())?
        .map_or_else(|| Rows::none(&projection, 0).columns, |(columns, _)| columns);
    let shown: Vec<usize> = match columns {
        Some(names) => names.iter().map(|name| output_schema.require(table, name)).collect::<Result<_>>()?,
        None => output_schema.shown().collect(),
    };
    let mut changed = ListBuilder::new(StringBuilder::new());
    for (index, version) in versions.iter().enumerate() {
        let previous = index.checked_sub(1).and_then(|previous| versions[previous].row.as_ref());
        let pairs = previous.zip(version.row.as_ref()).into_iter().flat_map(|(old, new)| old.iter().zip(new));
        changed.append_value(
            pairs.zip(&output_schema.columns).filter(|((old, new), _)| old != new).map(|(_, (name, _))| Some(name)),
        );
    }
    let changed: ArrayRef = Arc::new(changed.finish());
    let own: Vec<ArrowField> = projection.arrow_fields().collect();
    let fields = shown.iter().map(|index| own[*index].clone()).chain([
        ArrowField::new("_valid_from", timestamp_type(), false),
        ArrowField::new("_valid_to", timestamp_type(), true),
        ArrowField::new("_operation", DataType::Utf8, false),
        ArrowField::new("_transaction", DataType::Utf8, true),
        ArrowField::new("_changed_columns", changed.data_type().clone(), false),
    ]);
    let columns = shown.iter().map(|index| Arc::clone(&all[*index])).chain([
        timestamps(versions.iter().map(|version| Some(version.since))),
        timestamps((1..=versions.len()).map(|next| versions.get(next).map(|version| version.since))),
        Arc::new(StringArray::from_iter_values(versions.iter().map(|version| version.operation))),
        Arc::new(versions.iter().map(|version| version.transaction.as_deref()).collect::<StringArray>()),
        changed,
    ]);
    batch(&Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns.collect(), versions.len())
}
