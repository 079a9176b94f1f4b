//! A table as `SHOW CREATE TABLE` gives it.

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use snapflight_core::ddl::{Column, Definition, StatementText};
use snapflight_core::{Error, Result, TableName};

use super::connection::mysql_failure;
use super::server::{Server, field};
use super::shape::Shape;
use crate::source::ddl::{Statement, TokenCursor};

/// MySQL's codes for an unknown database and an unknown table.
const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];

pub struct ShownTable {
    pub(super) shape: Shape,
    pub(super) definition: Definition,
    /// The primary key, or else a unique key of `NOT NULL` columns. A table with neither is a bag of rows.
    pub(super) key: Vec<Column>,
    /// Whether its engine can show all rows as they were at one moment.
    pub(super) has_snapshots: bool,
}

impl ShownTable {
    /// `None` if the server has no such table. The statement waits for any DDL on the table to end.
    pub async fn fetch(server: &mut Server, table: &TableName) -> Result<Option<Self>> {
        let statement = format!("SHOW CREATE TABLE {}", table.backticked());
        let shown: Option<Row> = match server.connection.query_first(statement).await {
            Err(mysql_async::Error::Server(refusal)) if NO_SUCH_TABLE.contains(&refusal.code) => None,
            outcome => outcome.map_err(mysql_failure)?,
        };
        // The answer for a view has other columns.
        let Some(text) = shown.and_then(|row| field::<Vec<u8>>(&row, "Create Table").ok()) else { return Ok(None) };
        Self::parse(String::from_utf8_lossy(&text).into_owned(), table).map(Some)
    }

    fn parse(text: String, table: &TableName) -> Result<Self> {
        let statement = Statement::read(TokenCursor::new(&text), &table.database);
        if statement.clauses.engine_stores_rows == Some(false) {
            return Err(Error::invalid("its engine is not known to store the rows that it logs"));
        }
        let shape = Shape::created(&statement.clauses, None)
            .ok_or_else(|| Error::invalid("one of its columns has a type or an attribute that is not supported"))?;
        let has_snapshots = text.contains(" ENGINE=InnoDB ");
        let text = StatementText::new(text, &table.database);
        let definition = shape.definition(&statement, text);
        let unique_keys = definition.constraints.unique_keys.iter().map(|key| &key.columns);
        let keys = [&definition.key].into_iter().chain(unique_keys).filter(|names| !names.is_empty());
        let key = keys.into_iter().find_map(|names| not_null_columns(&definition, names)).unwrap_or_default();
        Ok(Self { shape, definition, key, has_snapshots })
    }

    pub fn is_bag(&self) -> bool {
        self.key.is_empty()
    }

    /// Whether its rows can change with no event of its own.
    pub(super) fn follows_parents(&self) -> bool {
        self.definition.constraints.foreign_keys.iter().any(|key| key.changes_children())
    }
}

fn not_null_columns(definition: &Definition, names: &[String]) -> Option<Vec<Column>> {
    let is_not_null = |column: &&Column| column.declared.as_ref().is_some_and(|declared| declared.not_null);
    names.iter().map(|name| definition.column(name).filter(is_not_null).cloned()).collect()
}
