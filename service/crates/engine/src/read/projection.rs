//! From a window's slots to an answer's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field as ArrowField, SchemaRef, TimestampMicrosecondType};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::name::same_name;
use snapflight_core::{Error, Instant, Result, render};

use super::Filter;
use super::plan::{OutputSchema, SchemaEpoch};
use crate::export::unpacked;
use crate::file_slice::ReadField;
use crate::table::Table;

pub const SNAPSHOT_TIMESTAMP: &str = "snapshot_timestamp";
const CAPTURED_AT: &str = "_metadata_data_captured_at";
pub(crate) const LOADER: &str = "_metadata_source_loader_type";
const RAW: &str = "_raw";

/// Whether a name is that of a column which snapflight adds to a table's own.
pub fn is_added(name: &str) -> bool {
    [SNAPSHOT_TIMESTAMP, CAPTURED_AT, LOADER, RAW].iter().any(|added| same_name(name, added))
}

/// Which rows and columns of a snapshot to return.
#[derive(Clone, Default)]
pub struct Selection {
    /// All of the table's, if none are named.
    pub columns: Option<Vec<String>>,
    pub provenance: bool,
    /// Whether `snapshot_timestamp` leads.
    pub stamped: bool,
    pub filter: Filter,
}

#[derive(Clone, PartialEq)]
enum Output {
    Column(String, ColumnType),
    CapturedAt,
    Loader,
    Raw,
}

#[derive(Clone)]
pub(crate) struct Projection(Vec<Output>);

impl Projection {
    pub fn all(output_schema: &OutputSchema) -> Self {
        Self(
            output_schema
                .columns
                .iter()
                .map(|(name, column_type)| Output::Column(name.clone(), *column_type))
                .collect(),
        )
    }

    pub fn shown(output_schema: &OutputSchema) -> Self {
        let all = Self::all(output_schema).0;
        Self(output_schema.shown().map(|index| all[index].clone()).collect())
    }

    pub fn new(
        table: &Table,
        output_schema: &OutputSchema,
        columns: Option<&[String]>,
        provenance: bool,
    ) -> Result<Self> {
        let mut outputs = if columns.is_none() { Self::shown(output_schema).0 } else { Vec::new() };
        let provenance = [CAPTURED_AT, LOADER].into_iter().filter(|_| provenance);
        for name in columns.unwrap_or_default().iter().map(String::as_str).chain(provenance) {
            let output = match output_schema.require(table, name) {
                Ok(index) => Output::Column(output_schema.columns[index].0.clone(), output_schema.columns[index].1),
                Err(_) if same_name(name, SNAPSHOT_TIMESTAMP) => continue,
                Err(_) if same_name(name, CAPTURED_AT) => Output::CapturedAt,
                Err(_) if same_name(name, LOADER) => Output::Loader,
                Err(_) if same_name(name, RAW) => Output::Raw,
                Err(unknown) => return Err(unknown),
            };
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        Ok(Self(outputs))
    }

    pub fn arrow_fields(&self) -> impl Iterator<Item = ArrowField> + '_ {
        self.0.iter().map(|output| match output {
            Output::Column(name, column_type) => ArrowField::new(name, column_type.data_type(), true),
            Output::CapturedAt => ArrowField::new(CAPTURED_AT, timestamp_type(), true),
            Output::Loader => ArrowField::new(LOADER, DataType::Utf8, true),
            Output::Raw => ArrowField::new(RAW, DataType::Utf8, true),
        })
    }

    /// What to load in a step: one field for each output, and for `_raw` all of the step's columns.
    pub fn fields(&self, epoch: &SchemaEpoch) -> Result<Vec<ReadField>> {
        let mut fields = Vec::with_capacity(self.0.len());
        for output in &self.0 {
            match output {
                Output::Column(name, column_type) => fields.push(match epoch.column(name) {
                    None => ReadField::Absent(*column_type),
                    Some(column) if column.column_type.widen(*column_type) == Some(*column_type) => {
                        epoch.policy.field(column)
                    }
                    Some(_) => {
                        let label = &epoch.file_slice.label;
                        return Err(Error::invalid(format!(
                            "{label}: column {name:?} changes its type; ask for one instant at a time"
                        )));
                    }
                }),
                Output::CapturedAt => fields.push(ReadField::CapturedAt),
                Output::Loader => fields.push(ReadField::Loader),
                Output::Raw => fields.extend(epoch.columns.iter().map(|column| epoch.policy.field(column))),
            }
        }
        epoch.file_slice.check_settled(&fields)?;
        Ok(fields)
    }

    /// Turns visible rows of [`Self::fields`] into the outputs. `latest` bounds the times of capture.
    pub fn finish(
        &self,
        epoch: &SchemaEpoch,
        loaded: Vec<ArrayRef>,
        rows: usize,
        latest: Instant,
    ) -> Result<Vec<ArrayRef>> {
        let mut loaded = loaded.into_iter();
        let mut next = || loaded.next().ok_or_else(|| Error::internal("a field was not loaded"));
        let mut finish = |output: &Output| match output {
            Output::Column(_, column_type) => as_column_type(next()?, *column_type),
            Output::Loader => next(),
            // A snapshot read bears the connector's clock, which may be ahead of the instant.
            Output::CapturedAt => {
                let clamped = next()?
                    .as_primitive::<TimestampMicrosecondType>()
                    .unary::<_, TimestampMicrosecondType>(|at| at.min(latest.0));
                Ok(Arc::new(clamped.with_data_type(timestamp_type())) as ArrayRef)
            }
            Output::Raw => {
                let columns = epoch
                    .columns
                    .iter()
                    .map(|column| as_column_type(next()?, column.column_type))
                    .collect::<Result<Vec<_>>>()?;
                let objects =
                    render::json_rows(epoch.columns.iter().map(|column| column.name.as_str()), &columns, rows)?;
                Ok(Arc::new(StringArray::from(objects)) as ArrayRef)
            }
        };
        self.0.iter().map(&mut finish).collect()
    }
}

/// A slot is as wide as its column ever is in the window. At one instant the column may be narrower.
pub(crate) fn as_column_type(array: ArrayRef, column_type: ColumnType) -> Result<ArrayRef> {
    let (array, wanted) = (unpacked(array)?, column_type.data_type());
    if *array.data_type() == wanted {
        return Ok(array);
    }
    Ok(cast_with_options(&array, &wanted, &CastOptions { safe: false, ..Default::default() })?)
}

pub fn stamp_field() -> ArrowField {
    ArrowField::new(SNAPSHOT_TIMESTAMP, timestamp_type(), false)
}

pub fn timestamps(instants: impl IntoIterator<Item = Option<Instant>>) -> ArrayRef {
    let micros = instants.into_iter().map(|instant| instant.map(|instant| instant.0));
    Arc::new(micros.collect::<TimestampMicrosecondArray>().with_data_type(timestamp_type()))
}

/// A batch that may have no columns.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
