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

impl Column {
    /// A column of which only the name and the type are known.
    pub fn new(name: impl Into<String>, column_type: ColumnType, digits: Option<u8>) -> Self {
        Self { name: name.into(), column_type, digits, fill: Fill::Null }
    }
}

/// What a foreign key does to the rows that refer to a parent row when that is deleted, or its key changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    /// No child changes. This is also `NO ACTION`, and `SET DEFAULT`, which InnoDB does not carry out.
    #[default]
    Restrict,
    Cascade,
    SetNull,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ForeignKey {
    /// The name is empty where a statement leaves it to MySQL.
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    /// The parent's column for each of `columns`.
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

impl ForeignKey {
    /// Whether a change to a parent row can change child rows.
    pub fn changes_children(&self) -> bool {
        self.on_delete != ReferentialAction::Restrict || self.on_update != ReferentialAction::Restrict
    }
}

/// A column's old and new name. It is stored as the pair `[old, new]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct ColumnRename {
    pub old: String,
    pub new: String,
}

impl From<(String, String)> for ColumnRename {
    fn from((old, new): (String, String)) -> Self {
        Self { old, new }
    }
}

impl From<ColumnRename> for (String, String) {
    fn from(rename: ColumnRename) -> Self {
        (rename.old, rename.new)
    }
}

/// A table's columns and key after a statement, and how the statement led to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    pub columns: Vec<Column>,
    /// The names of the primary key's columns.
    pub key: Vec<String>,
    /// The columns that the statement renamed.
    pub renamed: Vec<ColumnRename>,
    /// The columns that the statement dropped. One of them that is still in `columns` was added anew.
    pub dropped: Vec<String>,
    /// The foreign keys that the statement declared: all of the table's for a `CREATE`, the added ones for an `ALTER`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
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
