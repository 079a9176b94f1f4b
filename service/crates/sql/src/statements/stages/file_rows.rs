//! Takes values for a table's columns from the rows of a staged file: by position, by name, or through a query.

use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{self, Expr};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::name::position_of;
use snapflight_core::{Error, Result, json};
use snapflight_engine::read::Batches;

use crate::functions::json_path::json_to_text;
use crate::query::providers::{NamedTable, StreamedTable};
use crate::query::resolver::TracedAnswer;
use crate::statements::context::StatementContext;
use crate::syntax::expressions::{call, text};
use crate::syntax::letter_case::{lower_case_schema, make_output_names_unique};
use crate::syntax::snippet::Snippet;
use crate::syntax::walk::{Tree, copy};

/// The name under which a load's query finds the rows of the file.
pub const FILE_TABLE: &str = "#file";

/// Some consecutive rows of a file, for a load's query.
pub struct QueryInput<'a> {
    pub path: &'a str,
    pub schema: &'a SchemaRef,
    pub batches: Batches,
    /// How many rows of the file come before these.
    pub rows_before: u64,
}

/// Runs a load's query on rows of one file.
pub async fn transform(
    context: &mut StatementContext<'_>,
    query: &Snippet,
    input: QueryInput<'_>,
) -> Result<TracedAnswer> {
    let mut query = query.to_query()?;
    make_output_names_unique(&mut query);
    query.edit_expressions(&mut |expr| {
        cast_empty_field_to_null(expr);
        Ok(())
    })?;
    let file = NamedTable { name: FILE_TABLE.to_owned(), provider: Arc::new(with_metadata_columns(input)) };
    context.query_over(query, &[file]).await
}

/// A program that quotes every field writes `""` for a missing number or date.
fn cast_empty_field_to_null(expr: &mut Expr) {
    let Expr::Cast { expr: value, data_type, .. } = expr else { return };
    let name = match &**value {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    };
    let is_field = name.is_some_and(|name| name.value.starts_with('$'));
    let is_to_text = matches!(
        data_type,
        ast::DataType::Text | ast::DataType::String(_) | ast::DataType::Varchar(_) | ast::DataType::Char(_)
    );
    if is_field && !is_to_text {
        **value = call("nullif", vec![copy(value), text("")]);
    }
}

/// A file's rows with its path and their numbers, as a table that can be scanned once.
fn with_metadata_columns(input: QueryInput<'_>) -> StreamedTable {
    let mut fields = input.schema.fields().to_vec();
    fields.push(Arc::new(Field::new("METADATA$FILENAME", DataType::Utf8, true)));
    fields.push(Arc::new(Field::new("METADATA$FILE_ROW_NUMBER", DataType::Int64, true)));
    let schema = Arc::new(lower_case_schema(&Schema::new(fields)));

    let batch_schema = Arc::clone(&schema);
    let path = input.path.to_owned();
    let mut next_row_number = input.rows_before as i64 + 1;
    let batches = input.batches.map(move |batch| {
        let (_, mut columns, count) = batch?.into_parts();
        let row_numbers = next_row_number..next_row_number + count as i64;
        next_row_number = row_numbers.end;
        columns.push(Arc::new(StringArray::from(vec![path.as_str(); count])));
        columns.push(Arc::new(Int64Array::from_iter_values(row_numbers)));
        Ok(RecordBatch::try_new(Arc::clone(&batch_schema), columns)?)
    });
    let unread = Mutex::new(Some(batches.boxed()));
    StreamedTable::new(schema, move || {
        ready(unread.lock().take().ok_or_else(|| Error::internal("a file was read twice"))).boxed()
    })
}

/// From each document, the member that has a column's name. It is `None` if no document has that member.
pub fn member_values(documents: &ArrayRef, column: &Column) -> Option<ArrayRef> {
    let documents = documents.as_string::<i32>();
    let members: Vec<Option<&str>> = documents.iter().map(|document| member(document?, &column.name)).collect();
    if members.iter().all(Option::is_none) {
        return None;
    }
    let values = members.into_iter().map(|member| {
        let json = member?;
        let text = json_to_text(json)?;
        // In a JSON column, a string keeps its quotes.
        Some(if column.column_type == ColumnType::Json { json.into() } else { text })
    });
    Some(Arc::new(values.collect::<StringArray>()))
}

/// The JSON of an object's member, whose name is matched as that of a column is.
fn member<'a>(document: &'a str, name: &str) -> Option<&'a str> {
    if !document.starts_with('{') {
        return None;
    }
    let (names, values): (Vec<_>, Vec<_>) =
        json::members(document).map(|(name, value)| (json::unquote(name).unwrap_or_default(), value)).unzip();
    Some(values[position_of(name, names.iter().map(|name| name.as_ref()))?])
}
