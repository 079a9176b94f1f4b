//! What it takes to put one row back as it was before a transaction.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use arrow::array::AsArray;
use snapflight_core::name::backticked;
use snapflight_core::sql_text;
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::read::{ACTION, ROW_ID};
use snapflight_engine::request::Moment;

use crate::restore::{Past, literal_rows};

/// One SQL literal for each of a table's columns.
pub type Row = Vec<String>;

pub struct Reversal<'a> {
    pub table: &'a TableDefinition,
    /// The row's key, as a JSON array.
    pub row_id: String,
    /// The row that the transaction found, which is to come back.
    pub found: Option<Row>,
    /// The row that it left, which is to go.
    pub left: Option<Row>,
    pub has_changed_since: bool,
}

impl<'a> Reversal<'a> {
    /// One for each row of the table that the transaction changed, by itself or through a foreign key.
    pub async fn all_of(past: &Past, table: &'a TableDefinition, transaction: &str) -> Result<Vec<Self>> {
        let label = &table.label;
        ensure!(!table.key.is_empty(), "{label} has no key, so no statement can tell its rows apart");
        ensure!(
            !table.is_restricted,
            "masks or scopes may hide values of {label}, and the SQL would write what you see"
        );
        let before = Moment::BeforeTransaction(transaction).to_string();
        let after = Moment::AfterTransaction(transaction).to_string();
        let changes = past.changes(table, &before, Some(&after)).await?.rest().await?;
        let rows = literal_rows(&Vec::from_iter(&table.columns), &changes)?;

        let mut reversals: BTreeMap<&str, Self> = BTreeMap::new();
        for (index, row) in rows.into_iter().enumerate() {
            let row_id = changes[ROW_ID].as_string::<i32>().value(index);
            let new = || Self { table, row_id: row_id.to_owned(), found: None, left: None, has_changed_since: false };
            let reversal = reversals.entry(row_id).or_insert_with(new);
            match changes[ACTION].as_string::<i32>().value(index) {
                "DELETE" => reversal.found = Some(row),
                _ => reversal.left = Some(row),
            }
        }
        let mut later_changes = past.changes(table, &after, None).await?;
        while let Some(batch) = later_changes.next().await? {
            for row_id in batch[ROW_ID].as_string::<i32>().iter().flatten().collect::<HashSet<_>>() {
                reversals.get_mut(row_id).into_iter().for_each(|reversal| reversal.has_changed_since = true);
            }
        }
        Ok(reversals.into_values().collect())
    }

    /// The one statement that does it.
    pub fn statement(&self) -> Option<String> {
        match (&self.found, &self.left) {
            (Some(found), Some(left)) => Some(self.update(found, left)),
            _ => self.delete().or_else(|| self.insert()),
        }
    }

    pub fn delete(&self) -> Option<String> {
        let left = self.left.as_ref()?;
        Some(format!("DELETE FROM {} WHERE {}", self.table.name.backticked(), self.has_key_of(left)))
    }

    pub fn insert(&self) -> Option<String> {
        let stored = self.table.columns.iter().zip(self.found.as_ref()?).filter(|(column, _)| !column.is_generated);
        let (names, values): (Vec<_>, Vec<_>) = stored.map(|(column, value)| (column.name.clone(), &**value)).unzip();
        let table = self.table.name.backticked();
        Some(format!("INSERT INTO {table} ({}) VALUES ({})", sql_text::names(&names), values.join(", ")))
    }

    /// A time that is to stay is set to itself, or `ON UPDATE CURRENT_TIMESTAMP` would move it.
    fn update(&self, found: &Row, left: &Row) -> String {
        let mut assignments = Vec::new();
        for (index, column) in self.table.columns.iter().enumerate().filter(|(_, column)| !column.is_generated) {
            let name = backticked(&column.name);
            if found[index] != left[index] {
                assignments.push(format!("{name} = {}", found[index]));
            } else if column.is_timestamp {
                assignments.push(format!("{name} = {name}"));
            }
        }
        format!(
            "UPDATE {} SET {} WHERE {}",
            self.table.name.backticked(),
            assignments.join(", "),
            self.has_key_of(left)
        )
    }

    fn has_key_of(&self, row: &Row) -> String {
        let positions = self.table.key.iter().filter_map(|name| self.table.position_of(name));
        let equal = |position: usize| format!("{} = {}", backticked(&self.table.columns[position].name), row[position]);
        positions.map(equal).collect::<Vec<_>>().join(" AND ")
    }
}
