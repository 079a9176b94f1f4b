//! Brings the rows of a staged file to the columns of a table: by their names, or through a query.

use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::name::position_of;
use snapflight_core::{Error, Result, json};
use snapflight_engine::managed::Format;
use snapflight_engine::read::Answer;

use crate::functions::json_path::json_to_text;
use crate::query::providers::{NamedTable, StreamedTable};
use crate::query::resolver::TracedAnswer;
use crate::statements::context::StatementContext;
use crate::statements::tables::TargetTable;
use crate::syntax::letter_case::{lower_case_schema, make_output_names_unique};
use crate::syntax::snippet::Snippet;

/// The name under which a load's query finds the rows of the file.
pub const FILE_TABLE: &str = "#file";

/// Runs a load's query on the rows of one file.
pub async fn transform(
    context: &mut StatementContext<'_>,
    query: &Snippet,
    rows: Answer,
    path: &str,
) -> Result<TracedAnswer> {
    let mut query = query.to_query()?;
    make_output_names_unique(&mut query);
    let file = NamedTable { name: FILE_TABLE.to_owned(), provider: Arc::new(with_metadata_columns(rows, path)) };
    context.query_over(query, &[file]).await
}

/// A file's rows with its path and their numbers, as a table that can be scanned once.
fn with_metadata_columns(rows: Answer, path: &str) -> StreamedTable {
    let mut fields = rows.schema.fields().to_vec();
    fields.push(Arc::new(Field::new("METADATA$FILENAME", DataType::Utf8, true)));
    fields.push(Arc::new(Field::new("METADATA$FILE_ROW_NUMBER", DataType::Int64, true)));
    let schema = Arc::new(lower_case_schema(&Schema::new(fields)));

    let batch_schema = Arc::clone(&schema);
    let path = path.to_owned();
    let mut next_row_number = 1;
    let batches = rows.batches.map(move |batch| {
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

/// Fills each of the columns at `indexes` from the file's column, or JSON member, of the same name. One that the file
/// lacks gets its default.
pub async fn insert_by_name(
    target: &mut TargetTable,
    indexes: &[usize],
    mut rows: Answer,
    format: &Format,
) -> Result<()> {
    let file_columns = rows.schema.fields().iter().map(|field| field.name().as_str());
    let positions_in_file: Vec<Option<usize>> =
        indexes.iter().map(|index| position_of(&target.layout().columns[*index].name, file_columns.clone())).collect();
    while let Some(batch) = rows.batches.try_next().await? {
        let mut found_indexes = Vec::new();
        let mut found_values = Vec::new();
        for (index, position) in indexes.iter().zip(&positions_in_file) {
            let values = match format {
                Format::Json { .. } => member_values(batch.column(0).as_string(), &target.layout().columns[*index]),
                _ => position.map(|position| Arc::clone(batch.column(position))),
            };
            if let Some(values) = values {
                found_indexes.push(*index);
                found_values.push(values);
            }
        }
        if found_indexes.is_empty() && batch.num_rows() > 0 {
            return Err(Error::invalid(format!("it has none of the columns of {}", target.layout().table.label)));
        }
        target.insert(&found_indexes, &found_values, batch.num_rows()).await?;
    }
    Ok(())
}

/// From each document, the member that has a column's name. It is `None` if no document has that member.
fn member_values(documents: &StringArray, column: &Column) -> Option<ArrayRef> {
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
