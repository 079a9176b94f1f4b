//! Turns the stored fields of a file slice into the columns of an answer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimestampMicrosecondType};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::name::same_name;
use snapflight_core::{Error, ErrorKind, Instant, Result, render};

use super::batches::Columns;
use super::epoch::SchemaEpoch;
use super::filter::Filter;
use super::output_schema::{OutputColumn, OutputSchema};
use crate::catalog::Table;
use crate::index::{FoundRows, ReadField};
use crate::source::unpacked;

pub const SNAPSHOT_TIMESTAMP: &str = "snapshot_timestamp";
const CAPTURED_AT: &str = "_metadata_data_captured_at";
pub(super) const LOADER: &str = "_metadata_source_loader_type";
const RAW: &str = "_raw";

/// Whether `name` is that of a column which snapflight adds to a table's own.
pub fn is_added(name: &str) -> bool {
    [SNAPSHOT_TIMESTAMP, CAPTURED_AT, LOADER, RAW].iter().any(|added| same_name(name, added))
}

pub fn snapshot_timestamp_field() -> Field {
    Field::new(SNAPSHOT_TIMESTAMP, timestamp_type(), false)
}

/// Which rows and columns of a snapshot to return.
#[derive(Clone, Default)]
pub struct Selection {
    /// With no list of columns, the read has all of the table's.
    pub columns: Option<Vec<String>>,
    /// Whether to add the columns that say where each row came from.
    pub provenance: bool,
    /// Whether the first column is `snapshot_timestamp`.
    pub with_timestamp: bool,
    pub filter: Filter,
}

#[derive(Clone, PartialEq)]
enum Output {
    Column(OutputColumn),
    CapturedAt,
    Loader,
    /// The whole row as a JSON object.
    Raw,
}

#[derive(Clone)]
pub(super) struct Projection(Vec<Output>);

impl Projection {
    /// Has every column, a managed table's row number included.
    pub fn all(schema: &OutputSchema) -> Self {
        Self(schema.columns.iter().cloned().map(Output::Column).collect())
    }

    /// Has the columns that a read gets if it names none.
    pub fn default_of(schema: &OutputSchema) -> Self {
        Self(schema.default_positions().map(|position| Output::Column(schema.columns[position].clone())).collect())
    }

    /// Has the named columns, each once, or else the default ones.
    pub fn new(table: &Table, schema: &OutputSchema, names: Option<&[String]>) -> Result<Self> {
        let Some(names) = names else { return Ok(Self::default_of(schema)) };
        let mut projection = Self(Vec::new());
        for name in names {
            projection.add(table, schema, name)?;
        }
        Ok(projection)
    }

    pub fn add_provenance(&mut self, table: &Table, schema: &OutputSchema) -> Result<()> {
        self.add(table, schema, CAPTURED_AT)?;
        self.add(table, schema, LOADER)
    }

    /// A column of the table wins over an added column of the same name.
    fn add(&mut self, table: &Table, schema: &OutputSchema, name: &str) -> Result<()> {
        let output = match schema.require(table, name) {
            Ok(position) => Output::Column(schema.columns[position].clone()),
            Err(_) if same_name(name, SNAPSHOT_TIMESTAMP) => return Ok(()),
            Err(_) if same_name(name, CAPTURED_AT) => Output::CapturedAt,
            Err(_) if same_name(name, LOADER) => Output::Loader,
            Err(_) if same_name(name, RAW) => Output::Raw,
            Err(unknown) => return Err(unknown),
        };
        if !self.0.contains(&output) {
            self.0.push(output);
        }
        Ok(())
    }

    pub fn arrow_fields(&self) -> impl Iterator<Item = Field> + '_ {
        self.0.iter().map(|output| match output {
            Output::Column(column) => Field::new(&column.name, column.column_type.data_type(), true),
            Output::CapturedAt => Field::new(CAPTURED_AT, timestamp_type(), true),
            Output::Loader => Field::new(LOADER, DataType::Utf8, true),
            Output::Raw => Field::new(RAW, DataType::Utf8, true),
        })
    }

    pub fn arrow_schema(&self) -> Schema {
        Schema::new(self.arrow_fields().collect::<Vec<_>>())
    }

    /// Lists what to load in an epoch: one field for each output, and for `_raw` all of the epoch's columns.
    pub fn fields(&self, epoch: &SchemaEpoch) -> Result<Vec<ReadField>> {
        let mut fields = Vec::with_capacity(self.0.len());
        for output in &self.0 {
            match output {
                Output::Column(column) => fields.push(field_of(column, epoch)?),
                Output::CapturedAt => fields.push(ReadField::CapturedAt),
                Output::Loader => fields.push(ReadField::Loader),
                Output::Raw => fields.extend(epoch.columns.iter().map(|column| epoch.policy.field(column))),
            }
        }
        epoch.file_slice.check_settled(&fields)?;
        Ok(fields)
    }

    /// Lists [`Self::fields`], followed by those that the epoch's access policy needs.
    pub fn fields_with_policy(&self, epoch: &SchemaEpoch) -> Result<Vec<ReadField>> {
        let mut fields = self.fields(epoch)?;
        fields.extend(&epoch.policy.fields);
        Ok(fields)
    }

    /// Applies the access policy to rows of [`Self::fields_with_policy`], and turns those that pass into the outputs.
    pub fn finish_found(&self, epoch: &SchemaEpoch, found: FoundRows, latest: Instant) -> Result<FoundRows> {
        let FoundRows { answers, columns } = epoch.policy.narrow(found)?;
        let outputs = self.finish(epoch, Columns { arrays: columns, rows: answers.len() }, latest)?;
        Ok(FoundRows { answers, columns: outputs.arrays })
    }

    /// Turns visible rows of [`Self::fields`] into the outputs. No time of capture is later than `latest`.
    pub fn finish(&self, epoch: &SchemaEpoch, loaded: Columns, latest: Instant) -> Result<Columns> {
        let rows = loaded.rows;
        let mut loaded = loaded.arrays.into_iter();
        let mut next_field = || loaded.next().ok_or_else(|| Error::internal("a field was not loaded"));
        let mut arrays = Vec::with_capacity(self.0.len());
        for output in &self.0 {
            arrays.push(match output {
                Output::Column(column) => as_column_type(next_field()?, column.column_type)?,
                Output::Loader => next_field()?,
                Output::CapturedAt => no_later_than(&next_field()?, latest),
                Output::Raw => {
                    let values = epoch.columns.iter().map(|column| as_column_type(next_field()?, column.column_type));
                    let values = values.collect::<Result<Vec<_>>>()?;
                    let names = epoch.columns.iter().map(|column| column.name.as_str());
                    Arc::new(StringArray::from(render::json_rows(names, &values, rows)?))
                }
            });
        }
        Ok(Columns { arrays, rows })
    }
}

fn field_of(output: &OutputColumn, epoch: &SchemaEpoch) -> Result<ReadField> {
    let Some(column) = epoch.column(&output.name) else { return Ok(ReadField::Absent(output.column_type)) };
    let fits_output = column.column_type.widen(output.column_type) == Some(output.column_type);
    if !fits_output {
        let problem = format!("column {:?} changes its type; ask for one instant at a time", output.name);
        return Err(Error::invalid(format!("{}: {problem}", epoch.file_slice.label)));
    }
    Ok(epoch.policy.field(column))
}

/// A row of a Debezium snapshot bears the connector's clock, which may be ahead of the instant that is read.
fn no_later_than(times: &ArrayRef, latest: Instant) -> ArrayRef {
    let times = times.as_primitive::<TimestampMicrosecondType>();
    let clamped = times.unary::<_, TimestampMicrosecondType>(|time| time.min(latest.0));
    Arc::new(clamped.with_data_type(timestamp_type()))
}

/// A stored field is as wide as its column ever is in the file slice. At one instant the column may be narrower.
pub(super) fn as_column_type(array: ArrayRef, column_type: ColumnType) -> Result<ArrayRef> {
    let array = unpacked(array)?;
    let wanted = column_type.data_type();
    if *array.data_type() == wanted {
        return Ok(array);
    }
    cast_with_options(&array, &wanted, &CastOptions { safe: false, ..Default::default() }).map_err(|_| {
        let problem = format!("a value does not fit the type {wanted} that a schema change gave its column");
        ErrorKind::Incomplete.error(format!("{problem}; the next export or snapshot settles it"))
    })
}
