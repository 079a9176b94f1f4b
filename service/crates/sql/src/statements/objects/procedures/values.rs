//! The values and result sets that a block holds. They are text, so that a task's run can store them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_core::render::Renderer;
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::managed::convert;
use snapflight_engine::read::Origins;

use crate::query::resolver::TracedAnswer;
use crate::statements::tables::column_type_of;

const MAX_RESULT_ROWS: usize = 10_000;
const MAX_RESULT_BYTES: usize = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Value {
    pub column_type: ColumnType,
    pub text: Option<String>,
    /// The columns that it was computed from.
    #[serde(default, skip_serializing_if = "Origins::is_empty")]
    pub origins: Origins,
}

impl Value {
    pub const NULL: Self = Self { column_type: ColumnType::Text, text: None, origins: Origins::new() };

    pub fn of_text(text: &str) -> Self {
        Self { text: Some(text.to_owned()), ..Self::NULL }
    }

    pub fn of_integer(number: impl ToString) -> Self {
        Self { column_type: ColumnType::Int64, text: Some(number.to_string()), ..Self::NULL }
    }

    pub fn to_array(&self, zone: &TimeZone) -> Result<ArrayRef> {
        to_array([self.text.as_deref()].into_iter(), self.column_type, zone)
    }

    /// The value as a column of another type would hold it.
    pub fn converted(&self, column_type: ColumnType, zone: &TimeZone) -> Result<Self> {
        let array = convert(&self.to_array(zone)?, column_type, zone)?;
        Ok(Self { column_type, text: Renderer::new(&array)?.text(0), origins: self.origins.clone() })
    }

    /// The value as SQL writes it.
    pub fn to_literal(&self) -> String {
        let Some(text) = &self.text else { return "null".to_owned() };
        let quoted = || format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"));
        match self.column_type {
            ColumnType::Text | ColumnType::Json | ColumnType::Time => quoted(),
            ColumnType::Float | ColumnType::Double => format!("cast({} as double)", quoted()),
            ColumnType::Date => format!("cast({} as date)", quoted()),
            ColumnType::Timestamp => format!("cast({} as timestamp)", quoted()),
            ColumnType::Binary | ColumnType::Geometry => format!("x'{}'", text.trim_start_matches("0x")),
            // After a minus sign, another would start a comment.
            _ if text.starts_with('-') => format!("({text})"),
            _ => text.clone(),
        }
    }
}

fn to_array<'a>(
    texts: impl Iterator<Item = Option<&'a str>>,
    column_type: ColumnType,
    zone: &TimeZone,
) -> Result<ArrayRef> {
    convert(&(Arc::new(texts.collect::<StringArray>()) as ArrayRef), column_type, zone)
}

#[derive(Serialize, Deserialize)]
pub struct ResultColumn {
    pub name: String,
    column_type: ColumnType,
    #[serde(default, skip_serializing_if = "Origins::is_empty")]
    origins: Origins,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ResultSet {
    pub columns: Vec<ResultColumn>,
    rows: Vec<Vec<Option<String>>>,
}

impl ResultSet {
    pub async fn collect(traced: TracedAnswer, zone: &TimeZone) -> Result<Self> {
        let TracedAnswer { mut answer, origins } = traced;
        let mut result = Self::default();
        for (index, field) in answer.schema.fields().iter().enumerate() {
            let origins = origins.get(index).cloned().unwrap_or_default();
            result.columns.push(ResultColumn {
                name: field.name().clone(),
                column_type: column_type_of(field)?,
                origins,
            });
        }
        let mut bytes = 0;
        while let Some(batch) = answer.batches.try_next().await? {
            let arrays = batch.columns().iter().zip(&result.columns);
            let arrays: Vec<_> =
                arrays.map(|(array, column)| convert(array, column.column_type, zone)).collect::<Result<_>>()?;
            let renderers = Renderer::all(&arrays)?;
            for index in 0..batch.num_rows() {
                let row: Vec<_> = renderers.iter().map(|column| column.text(index)).collect();
                bytes += row.iter().flatten().map(String::len).sum::<usize>();
                result.rows.push(row);
                if result.rows.len() > MAX_RESULT_ROWS || bytes > MAX_RESULT_BYTES {
                    return Err(ErrorKind::TooLarge.error(format!(
                        "a block may hold {MAX_RESULT_ROWS} rows or {} MiB of one query; use a temporary table",
                        MAX_RESULT_BYTES >> 20
                    )));
                }
            }
        }
        Ok(result)
    }

    pub fn row(&self, index: usize) -> Option<Vec<Value>> {
        let values = self.rows.get(index)?.iter().zip(&self.columns);
        Some(
            values
                .map(|(text, column)| Value {
                    column_type: column.column_type,
                    text: text.clone(),
                    origins: column.origins.clone(),
                })
                .collect(),
        )
    }

    pub fn to_batch(&self, zone: &TimeZone) -> Result<RecordBatch> {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            fields.push(Field::new(&column.name, column.column_type.data_type(), true));
            arrays.push(to_array(self.rows.iter().map(|row| row[index].as_deref()), column.column_type, zone)?);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }
}
