//! Spells rows as `INSERT` statements from which MySQL makes the very same values.

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use snapflight_core::name::backticked;
use snapflight_core::render::Renderer;
use snapflight_core::sql_text;
use snapflight_engine::read::system_tables::{DefinedColumn, TableDefinition};

/// A statement ends once it is this long, which is well below MySQL's default `max_allowed_packet`.
const STATEMENT_BYTES: usize = 1 << 20;
/// It also ends before it can give more warnings than MySQL counts.
const MOST_UNLABELLED_ENUMS: u64 = 1000;

#[derive(Default)]
pub struct Insert {
    pub statement: String,
    pub rows: u64,
    /// How many of its values are the empty text in an `ENUM` that has no such label. MySQL warns of each.
    pub unlabelled_enums: u64,
}

pub struct InsertWriter<'a> {
    /// MySQL computes the others. Invisible ones are among these, and so all are named.
    stored_columns: Vec<&'a DefinedColumn>,
    opening: String,
    open: Insert,
}

impl<'a> InsertWriter<'a> {
    pub fn new(table: &'a TableDefinition) -> Self {
        let stored_columns: Vec<&DefinedColumn> = table.stored_columns();
        let names: Vec<String> = stored_columns.iter().map(|column| column.name.clone()).collect();
        let opening = format!("INSERT INTO {} ({}) VALUES ", backticked(&table.name.table), sql_text::names(&names));
        Self { stored_columns, opening, open: Insert::default() }
    }

    /// Returns the statements that have become full.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<Insert>> {
        let arrays = printable_columns(&self.stored_columns, batch)?;
        let renderers = Renderer::all(&arrays)?;
        let mut full = Vec::new();
        for row in 0..batch.num_rows() {
            let Insert { statement, rows, unlabelled_enums } = &mut self.open;
            statement.push_str(if *rows == 0 { &self.opening } else { "," });
            statement.push('(');
            for (index, column) in self.stored_columns.iter().enumerate() {
                statement.push_str(if index == 0 { "" } else { "," });
                let start = statement.len();
                push_literal(statement, column, &arrays[index], &renderers[index], row);
                *unlabelled_enums += u64::from(column.lacks_empty_label && &statement[start..] == "''");
            }
            statement.push(')');
            *rows += 1;
            if statement.len() >= STATEMENT_BYTES || *unlabelled_enums >= MOST_UNLABELLED_ENUMS {
                full.push(std::mem::take(&mut self.open));
            }
        }
        Ok(full)
    }

    pub fn finish(self) -> Option<Insert> {
        (self.open.rows > 0).then_some(self.open)
    }
}

/// Each row as one literal for each of `columns`.
pub fn literal_rows(columns: &[&DefinedColumn], batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let arrays = printable_columns(columns, batch)?;
    let renderers = Renderer::all(&arrays)?;
    let literal = |row: usize, index: usize| {
        let mut literal = String::new();
        push_literal(&mut literal, columns[index], &arrays[index], &renderers[index], row);
        literal
    };
    Ok((0..batch.num_rows()).map(|row| (0..columns.len()).map(|index| literal(row, index)).collect()).collect())
}

/// A snapshot's first column is its instant, and the table may have one of the same name.
pub fn column_of<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    let index = batch.schema_ref().fields().iter().rposition(|field| field.name() == name);
    Ok(batch.column(index.with_context(|| format!("the server sent no column {name:?}"))?))
}

fn printable_columns(columns: &[&DefinedColumn], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| printable(column_of(batch, &column.name)?)).collect()
}

/// A `FLOAT` needs all the digits of a double to come back as it was, and MySQL takes no `Z` after a time.
fn printable(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float32 => cast(array, &DataType::Float64)?,
        DataType::Timestamp(..) => cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
        _ => array.clone(),
    })
}

fn push_literal(statement: &mut String, column: &DefinedColumn, array: &ArrayRef, renderer: &Renderer<'_>, row: usize) {
    if array.is_null(row) {
        let is_zero_date =
            !column.is_nullable && matches!(array.data_type(), DataType::Date32 | DataType::Timestamp(..));
        return statement.push_str(if is_zero_date { "0" } else { "NULL" });
    }
    match array.data_type() {
        DataType::Utf8 => sql_text::push_string(statement, array.as_string::<i32>().value(row)),
        DataType::Binary => statement.extend(["X'", &hex::encode(array.as_binary::<i32>().value(row)), "'"]),
        // With no exponent it would be read as a decimal, which has no negative zero and only 65 digits.
        DataType::Float64 => statement.push_str(&format!("{:e}", array.as_primitive::<Float64Type>().value(row))),
        other if other.is_numeric() || *other == DataType::Boolean => {
            statement.push_str(&renderer.text(row).unwrap_or_default())
        }
        _ => sql_text::push_string(statement, &renderer.text(row).unwrap_or_default()),
    }
}
