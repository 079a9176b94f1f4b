//! Column lineage: the columns that a managed table's values were computed from. A mask on one of them holds for the
//! managed column too, so that a copy shows no more than its reader could see at the source.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};

use super::session::Session;
use crate::catalog::Table;
use crate::log::Document;

/// A column of any table, under the names that it had when it was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnOrigin {
    pub source: String,
    pub table: TableName,
    /// The name is in lower case.
    pub column: String,
}

pub type Origins = BTreeSet<ColumnOrigin>;

/// The origins of a table's columns, by their names in lower case.
type OriginsByColumn = BTreeMap<String, Origins>;

/// The lineage of a table that had the same name, whose rows can still be read at the instants up to `until`.
#[derive(Serialize, Deserialize)]
struct DroppedTable {
    until: Instant,
    columns: OriginsByColumn,
}

/// The stored lineage of one managed table. It is committed with the rows that it describes.
#[derive(Default, Serialize, Deserialize)]
pub struct ColumnLineage {
    columns: OriginsByColumn,
    dropped: Vec<DroppedTable>,
}

impl Document for ColumnLineage {
    const KIND: &'static str = "lineage of table";
}

impl ColumnLineage {
    pub fn document_name(table: &TableName) -> String {
        table.to_string().to_lowercase()
    }

    /// A source's table has no lineage.
    pub fn of(session: &Session, table: &Table) -> Result<Self> {
        if !table.source.is_managed {
            return Ok(Self::default());
        }
        Ok(session.documents().get(&Self::document_name(&table.name))?.unwrap_or_default())
    }

    /// Gives a column of `table`, and all that its values at `since` or later were computed from.
    pub fn origins(&self, table: &Table, column: &str, since: Instant) -> Origins {
        let column = column.to_lowercase();
        let dropped = self.dropped.iter().filter(|dropped| since <= dropped.until).map(|dropped| &dropped.columns);
        let mut origins: Origins =
            dropped.chain([&self.columns]).filter_map(|columns| columns.get(&column)).flatten().cloned().collect();
        origins.insert(ColumnOrigin { source: table.source_name().to_owned(), table: table.name.clone(), column });
        origins
    }

    /// Notes that values of `column` were computed from `origins`. Returns whether any of them is new.
    pub fn add(&mut self, column: &str, origins: &Origins) -> bool {
        if origins.is_empty() {
            return false;
        }
        let known = self.columns.entry(column.to_lowercase()).or_default();
        let known_before = known.len();
        known.extend(origins.iter().cloned());
        known.len() > known_before
    }

    /// Notes that `table` is dropped, so that a later table of its name starts with no lineage. Returns whether that
    /// changed anything.
    pub fn note_drop(&mut self, table: &Table) -> bool {
        if self.columns.is_empty() {
            return false;
        }
        let columns = std::mem::take(&mut self.columns);
        match self.dropped.last_mut() {
            // A table that is replaced by the same query every day keeps one entry.
            Some(previous) if previous.columns == columns => previous.until = table.latest(),
            _ => self.dropped.push(DroppedTable { until: table.latest(), columns }),
        }
        true
    }
}
