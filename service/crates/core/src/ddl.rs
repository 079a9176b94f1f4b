//! Schema changes, reduced to what bears on past rows.

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;
use crate::position::Coordinate;
use crate::{Instant, TableName};

/// What the rows that existed before a column was added hold in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    Null,
    Value(String),
    /// MySQL computed a value for each row and logged none of them.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "kind")]
    pub column_type: ColumnType,
    /// Digits after the point, of a decimal or a time, where they are known.
    pub digits: Option<u8>,
    pub fill: Fill,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// (old name, new name).
    pub renamed: Vec<(String, String)>,
    /// Columns that the statement dropped. One of them that is still listed was added anew.
    pub dropped: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The connector's schema snapshot found the table so.
    Found(Definition),
    Create(Definition),
    Alter(Definition),
    Truncate,
    /// The table was dropped, or renamed away.
    Drop,
    /// Rows came or went with no row events, as when a partition is dropped.
    Replace(Option<Definition>),
    /// Another table took this one's name.
    RenamedFrom(TableName, Option<Definition>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ddl {
    pub table: TableName,
    pub coordinate: Coordinate,
    pub time: Instant,
    pub action: Action,
}

impl Ddl {
    pub fn definition(&self) -> Option<&Definition> {
        match &self.action {
            Action::Found(definition) | Action::Create(definition) | Action::Alter(definition) => Some(definition),
            Action::Replace(definition) | Action::RenamedFrom(_, definition) => definition.as_ref(),
            Action::Truncate | Action::Drop => None,
        }
    }
}
