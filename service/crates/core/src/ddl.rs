//! Schema changes, reduced to what bears on past rows.

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;
use crate::instant::Instant;
use crate::name::TableName;
use crate::position::Coordinate;

/// What the rows that existed before a column was added hold in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    Null,
    /// The column's default, as MySQL prints it.
    Value(String),
    /// MySQL computed a value for each row and logged none of them.
    Unknown,
}

/// A column as a table's definition or an export describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "kind")]
    pub column_type: ColumnType,
    /// The number of digits after the point of a decimal or a time, where it is known.
    pub digits: Option<u8>,
    pub fill: Fill,
}

/// A table's columns and key after a statement, and how the statement led to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<Column>,
    /// The names of the primary key's columns.
    pub key: Vec<String>,
    /// The columns that the statement renamed, as (old name, new name).
    pub renamed: Vec<(String, String)>,
    /// The columns that the statement dropped. One of them that is still in `columns` was added anew.
    pub dropped: Vec<String>,
}

/// What a schema change did to its table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The connector's schema snapshot found the table with this definition. No statement ran.
    Found(Definition),
    Create(Definition),
    Alter(Definition),
    Truncate,
    /// The table was dropped, or renamed away.
    Drop,
    /// Rows came or went with no row events, as when a partition is dropped.
    Replace(Option<Definition>),
    /// The named table took this one's name.
    RenamedFrom(TableName, Option<Definition>),
}

/// One schema change of one table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ddl {
    pub table: TableName,
    pub coordinate: Coordinate,
    pub time: Instant,
    pub action: Action,
}

impl Ddl {
    /// The table's definition after the change, if the change gives one.
    pub fn definition(&self) -> Option<&Definition> {
        match &self.action {
            Action::Found(definition) | Action::Create(definition) | Action::Alter(definition) => Some(definition),
            Action::Replace(definition) | Action::RenamedFrom(_, definition) => definition.as_ref(),
            Action::Truncate | Action::Drop => None,
        }
    }
}
