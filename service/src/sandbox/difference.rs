//! The statements that take a table from one state to another.

use anyhow::Result;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use snapflight_core::name::backticked;
use snapflight_core::sql_text;
use snapflight_engine::read::ACTION;
use snapflight_engine::read::system_tables::TableDefinition;

use crate::client::Rows;
use crate::restore::{Insert, InsertWriter, literal_rows};

/// With more, MySQL would scan the table and not use its key.
const KEYS_PER_DELETE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Statements for the session's database, with no foreign-key checks. The deletes come first, to free unique values.
pub async fn apply_changes(table: &TableDefinition, mut changes: Rows, direction: Direction) -> Result<Vec<String>> {
    let mut deletes = Vec::new();
    let mut inserts = Vec::new();
    let mut writer = InsertWriter::new(table);
    while let Some(batch) = changes.next().await? {
        let removing = if direction == Direction::Forward { "DELETE" } else { "INSERT" };
        let goes = BooleanArray::from_unary(batch[ACTION].as_string::<i32>(), |action| action == removing);
        deletes.extend(delete_by_key(table, &filter_record_batch(&batch, &goes)?)?);
        inserts.extend(writer.write(&filter_record_batch(&batch, &not(&goes)?)?)?);
    }
    Ok(followed_by(deletes, inserts, writer))
}

/// For a table with no key, whose rows no statement can tell apart.
pub async fn replace_rows(table: &TableDefinition, mut rows: Rows) -> Result<Vec<String>> {
    let mut inserts = Vec::new();
    let mut writer = InsertWriter::new(table);
    while let Some(batch) = rows.next().await? {
        inserts.extend(writer.write(&batch)?);
    }
    Ok(followed_by(vec![format!("DELETE FROM {}", backticked(&table.name.table))], inserts, writer))
}

fn followed_by(mut deletes: Vec<String>, inserts: Vec<Insert>, writer: InsertWriter<'_>) -> Vec<String> {
    deletes.extend(inserts.into_iter().chain(writer.finish()).map(|insert| insert.statement));
    deletes
}

fn delete_by_key(table: &TableDefinition, rows: &RecordBatch) -> Result<Vec<String>> {
    let delete = |keys: &[Vec<String>]| {
        let keys: Vec<String> = keys.iter().map(|key| format!("({})", key.join(","))).collect();
        let columns = sql_text::names(&table.key);
        format!("DELETE FROM {} WHERE ({columns}) IN ({})", backticked(&table.name.table), keys.join(","))
    };
    Ok(literal_rows(&table.key_columns(), rows)?.chunks(KEYS_PER_DELETE).map(delete).collect())
}
