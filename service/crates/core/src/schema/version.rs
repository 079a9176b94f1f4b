//! A table's columns between two schema changes.

use std::sync::Arc;

use crate::column_type::ColumnType;
use crate::declaration::Declaration;
use crate::instant::Instant;
use crate::name::position_of;
use crate::position::Position;

/// A column as one version of the schema names and types it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VersionColumn {
    pub name: String,
    /// The index of the schema field that holds the column's values.
    pub field_id: usize,
    /// The type in this version. The field's type may be wider.
    pub column_type: ColumnType,
    /// The number of digits after the point of a decimal or a time, where it is known.
    pub digits: Option<u8>,
    /// Only DDL gives a declaration.
    pub declared: Option<Arc<Declaration>>,
}

/// The position and the source time of the schema change that began a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VersionStart {
    pub position: Position,
    pub time: Instant,
}

/// The columns that are in force from one schema change to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaVersion {
    /// The first version has no start.
    pub begins: Option<VersionStart>,
    pub columns: Vec<VersionColumn>,
}

impl SchemaVersion {
    /// The column of this name, in any letter case. An exact match wins.
    pub fn find(&self, name: &str) -> Option<&VersionColumn> {
        let index = position_of(name, self.columns.iter().map(|column| column.name.as_str()))?;
        Some(&self.columns[index])
    }

    /// The column whose values the field with this id holds.
    pub fn column_of_field(&self, field_id: usize) -> Option<&VersionColumn> {
        self.columns.iter().find(|column| column.field_id == field_id)
    }
}
