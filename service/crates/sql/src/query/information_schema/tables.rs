//! The views that describe databases, tables and columns, with MySQL's names.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::FieldRef;
use futures::{StreamExt, stream};
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::read::system_tables::widest_type;
use snapflight_engine::read::{Description, Session, Table};

use crate::catalog::listing::Rows;

const TABLES_DESCRIBED_AT_ONCE: usize = 8;

/// Which of each table's columns are listed.
#[derive(Clone, Copy)]
pub enum ColumnChoice {
    All,
    Key,
}

struct ListedColumn<'a> {
    table: &'a Table,
    field: FieldRef,
    /// Its index among the listed columns of its table.
    index: usize,
    is_key: bool,
}

pub fn schemata(session: &Session) -> Result<RecordBatch> {
    let mut tables = session.tables_now();
    tables.dedup_by(|one, other| one.source_name() == other.source_name() && one.name.database == other.name.database);
    let rows = Rows(&tables);
    Ok(RecordBatch::try_from_iter([
        ("catalog_name", rows.text(|table| table.source_name())),
        ("schema_name", rows.text(|table| &table.name.database)),
    ])?)
}

pub fn tables(session: &Session) -> Result<RecordBatch> {
    let tables = session.tables_now();
    let rows = Rows(&tables);
    Ok(RecordBatch::try_from_iter([
        ("table_catalog", rows.text(|table| table.source_name())),
        ("table_schema", rows.text(|table| &table.name.database)),
        ("table_name", rows.text(|table| &table.name.table)),
        ("table_type", rows.text(|_| "BASE TABLE")),
    ])?)
}

pub async fn columns(session: &Session, choice: ColumnChoice) -> Result<RecordBatch> {
    let tables = session.tables_now();
    let columns = list_columns(session, &tables, choice).await?;
    let positions: ArrayRef =
        Arc::new(Int64Array::from_iter_values(columns.iter().map(|column| column.index as i64 + 1)));
    let rows = Rows(&columns);
    Ok(RecordBatch::try_from_iter([
        ("table_catalog", rows.text(|column| column.table.source_name())),
        ("table_schema", rows.text(|column| &column.table.name.database)),
        ("table_name", rows.text(|column| &column.table.name.table)),
        ("column_name", rows.text(|column| column.field.name())),
        ("ordinal_position", positions),
        ("data_type", rows.text(|column| widest_type(column.field.data_type()))),
        ("is_nullable", rows.text(|column| if column.is_key { "NO" } else { "YES" })),
        ("column_key", rows.text(|column| if column.is_key { "PRI" } else { "" })),
    ])?)
}

async fn list_columns<'a>(
    session: &Session,
    tables: &'a [Arc<Table>],
    choice: ColumnChoice,
) -> Result<Vec<ListedColumn<'a>>> {
    let descriptions = stream::iter(0..tables.len()).map(|index| Description::of(session, &tables[index], None));
    let descriptions: Vec<_> = descriptions.buffered(TABLES_DESCRIBED_AT_ONCE).boxed().collect().await;
    let mut columns = Vec::new();
    for (table, description) in tables.iter().zip(descriptions) {
        let description = match description {
            Ok(description) => description,
            Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
            // A table that cannot be read has no columns to list, and must not hide the others.
            Err(_) => continue,
        };
        for (index_in_table, field) in description.schema.fields().iter().enumerate() {
            let index_in_key = description.summary.key.iter().position(|name| name == field.name());
            let index = match (choice, index_in_key) {
                (ColumnChoice::All, _) => index_in_table,
                (ColumnChoice::Key, Some(index_in_key)) => index_in_key,
                (ColumnChoice::Key, None) => continue,
            };
            columns.push(ListedColumn { table, field: Arc::clone(field), index, is_key: index_in_key.is_some() });
        }
    }
    Ok(columns)
}
