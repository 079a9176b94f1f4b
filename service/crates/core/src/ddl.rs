//! Schema changes, reduced to what bears on past rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;
use crate::conversion::{OldColumn, TypeChange};
use crate::declaration::Declaration;
use crate::instant::Instant;
use crate::name::{TableName, same_name};
use crate::position::Coordinate;

/// The name that stands for all tables of a database. No table can have it.
pub const EVERY_TABLE: &str = "";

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
    /// Only DDL gives a declaration, and logs of formats 1 and 2 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<Arc<Declaration>>,
}

impl Column {
    /// A column of which only the name and the type are known.
    pub fn new(name: impl Into<String>, column_type: ColumnType, digits: Option<u8>) -> Self {
        Self { name: name.into(), column_type, digits, fill: Fill::Null, declared: None }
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UniqueKey {
    /// The name is empty where a statement leaves it to MySQL.
    pub name: String,
    pub columns: Vec<String>,
}

/// A column that MySQL computes from others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GeneratedColumn {
    pub name: String,
    /// Every name in its expression, which includes those of the columns that it is computed from.
    pub inputs: Vec<String>,
}

/// The constraints that one statement declared or dropped. A table's own are the sum of these over its log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ConstraintChanges {
    /// The table whose constraints `CREATE TABLE ... LIKE` copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub like: Option<TableName>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adds_primary_key: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drops_primary_key: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unique_keys: Vec<UniqueKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<GeneratedColumn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_indexes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_foreign_keys: Vec<String>,
    /// The old and new names of indexes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renamed_indexes: Vec<ColumnRename>,
}

impl ConstraintChanges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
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
    /// The columns of the primary key, or of a unique key that stands in for one.
    pub key: Vec<String>,
    /// The columns that the statement renamed.
    pub renamed: Vec<ColumnRename>,
    /// The columns that the statement dropped. One of them that is still in `columns` was added anew.
    pub dropped: Vec<String>,
    /// The columns that an `ALTER` added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<String>,
    /// The columns that `MODIFY` or `CHANGE` declared anew, by their new names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modified: Vec<String>,
    /// The character set of `CONVERT TO`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted_to: Option<String>,
    /// The collation that the statement makes the table's default, spelled as in [`Declaration::collation`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// Whether the engine that the statement names stores the rows that it logs, as `BLACKHOLE` does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_stores_rows: Option<bool>,
    /// Whether the statement was a `CREATE TABLE IF NOT EXISTS`, which may have done nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_conditional: bool,
    /// Whether `key` is empty because the table has none, and not because that went unrecorded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_keyless: bool,
    #[serde(default, skip_serializing_if = "ConstraintChanges::is_empty")]
    pub constraints: ConstraintChanges,
    #[serde(default, skip_serializing_if = "KeptStatement::is_missing")]
    pub statement: KeptStatement,
}

/// A statement as MySQL logged it, or the `CREATE TABLE` that it showed for a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatementText {
    pub text: String,
    /// The database of a table whose name has none.
    pub database: String,
    /// Whether double quotes are known to enclose names, and not strings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ansi_quotes: bool,
    /// The session's time zone, where the statement is known to depend on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

impl StatementText {
    /// A statement of a session with MySQL's default settings.
    pub fn new(text: impl Into<String>, database: impl Into<String>) -> Self {
        Self { text: text.into(), database: database.into(), has_ansi_quotes: false, time_zone: None }
    }
}

/// The statement that led to a definition. Logs before format 4 did not keep it.
///
/// All values compare and hash as equal, so that a redelivery is known for one whether or not its first copy has the text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeptStatement(pub Option<Arc<StatementText>>);

impl KeptStatement {
    fn is_missing(&self) -> bool {
        self.0.is_none()
    }
}

impl From<StatementText> for KeptStatement {
    fn from(text: StatementText) -> Self {
        Self(Some(Arc::new(text)))
    }
}

impl PartialEq for KeptStatement {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for KeptStatement {}

impl Hash for KeptStatement {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Definition {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    /// The name that a column had before the statement. `None` if the statement freed the name by a drop or a rename,
    /// and then made a new column with it.
    pub fn name_before<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if let Some(rename) = self.renamed.iter().find(|rename| same_name(&rename.new, name)) {
            return Some(&rename.old);
        }
        let was_renamed_away = self.renamed.iter().any(|rename| same_name(&rename.old, name));
        if has_name(&self.dropped, name) || was_renamed_away {
            return None;
        }
        Some(name)
    }

    /// The name that a column has after the statement. `None` if the statement dropped it.
    pub fn name_after<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if has_name(&self.dropped, name) {
            return None;
        }
        Some(self.renamed.iter().find(|rename| same_name(&rename.old, name)).map_or(name, |rename| &rename.new))
    }

    /// What the statement did to the values of `column`, which was `old` before. `None` if it left the column alone.
    pub fn type_change(&self, old: OldColumn<'_>, column: &Column) -> Option<TypeChange> {
        if !has_name(&self.modified, &column.name) {
            return Some(TypeChange::of_charset(old, column.column_type, self.converted_to.as_deref()?));
        }
        let is_generated = self.constraints.generated.iter().any(|generated| same_name(&generated.name, &column.name));
        match &column.declared {
            Some(declared) if !is_generated => Some(TypeChange::of(old, declared)),
            _ => Some(TypeChange::Unknown),
        }
    }
}

/// Whether `names` has this name, in any letter case.
pub fn has_name(names: &[String], name: &str) -> bool {
    names.iter().any(|other| same_name(other, name))
}

/// Whether two keys have the same columns, in any order.
pub fn same_columns(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|name| has_name(right, name))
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
    /// Constraints changed, in a statement that came with no definition.
    Constrain(ConstraintChanges),
    /// The statement may have changed rows in an unknown way. The text names the statement or its clause.
    NotUnderstood(String),
}

/// One schema change of one table. The drop of a whole database has the table name [`EVERY_TABLE`].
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
            Action::Truncate | Action::Drop | Action::Constrain(_) | Action::NotUnderstood(_) => None,
        }
    }

    pub fn definition_mut(&mut self) -> Option<&mut Definition> {
        match &mut self.action {
            Action::Found(definition) | Action::Create(definition) | Action::Alter(definition) => Some(definition),
            Action::Replace(definition) | Action::RenamedFrom(_, definition) => definition.as_mut(),
            Action::Truncate | Action::Drop | Action::Constrain(_) | Action::NotUnderstood(_) => None,
        }
    }

    pub fn constraint_changes(&self) -> Option<&ConstraintChanges> {
        match &self.action {
            Action::Constrain(changes) => Some(changes),
            _ => Some(&self.definition()?.constraints),
        }
    }
}
