//! A table's columns over the instants of a read: each name once, with the widest type that it has.

use snapflight_core::column_type::ColumnType;
use snapflight_core::name::{position_of, unknown};
use snapflight_core::{Error, ErrorKind, Result};

use super::epoch::SchemaEpoch;
use crate::catalog::{ROW_NUMBER, Table};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OutputColumn {
    pub name: String,
    pub column_type: ColumnType,
}

impl OutputColumn {
    fn widen_to_hold(&mut self, table: &Table, name: &str, other: ColumnType) -> Result<()> {
        let Some(wider) = self.column_type.widen(other) else {
            let change = format!("changes from {} to {}", self.column_type.data_type(), other.data_type());
            let message = format!("{}: column {name:?} {change} within the range; split the range", table.label);
            return Err(Error::invalid(message));
        };
        self.column_type = wider;
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct OutputSchema {
    pub columns: Vec<OutputColumn>,
    /// The names of the key's columns in the last epoch.
    pub key: Vec<String>,
}

impl OutputSchema {
    pub(super) fn of<'a>(table: &Table, epochs: impl IntoIterator<Item = &'a SchemaEpoch>) -> Result<Self> {
        let mut schema = Self::default();
        for epoch in epochs {
            for column in epoch.columns.iter() {
                let column_type = column.column_type;
                match schema.position(&column.name) {
                    Some(known) => schema.columns[known].widen_to_hold(table, &column.name, column_type)?,
                    None => schema.columns.push(OutputColumn { name: column.name.clone(), column_type }),
                }
            }
            schema.key = epoch.key_names();
        }
        Ok(schema)
    }

    /// The positions of the columns that a read gets if it names none. A managed table's row number is left out.
    pub fn default_positions(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.columns.len()).filter(|position| self.columns[*position].name != ROW_NUMBER)
    }

    pub fn default_names(&self) -> Vec<String> {
        self.default_positions().map(|position| self.columns[position].name.clone()).collect()
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        position_of(name, self.names())
    }

    /// Gives the position of a column, or an error that names the nearest one.
    pub fn require(&self, table: &Table, name: &str) -> Result<usize> {
        let missing = || unknown(ErrorKind::NotFound, "column", name, self.names()).within(&table.label);
        self.position(name).ok_or_else(missing)
    }

    pub fn require_all(&self, table: &Table, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.require(table, name)).collect()
    }

    /// Gives the positions of the named columns, or the default ones if none are named.
    pub fn select(&self, table: &Table, names: Option<&[String]>) -> Result<Vec<usize>> {
        match names {
            Some(names) => self.require_all(table, names),
            None => Ok(self.default_positions().collect()),
        }
    }

    pub fn require_key(&self, table: &Table) -> Result<()> {
        if self.key.is_empty() {
            return Err(ErrorKind::Unsettled.error(table.missing_key().to_string()).within(&table.label));
        }
        Ok(())
    }

    pub fn key_types(&self, table: &Table) -> Result<Vec<ColumnType>> {
        let positions = self.require_all(table, &self.key)?;
        Ok(positions.into_iter().map(|position| self.columns[position].column_type).collect())
    }
}
