//! Creates and removes a managed table, with all that is stored about it.

use snapflight_core::ddl::{Column, Definition};
use snapflight_core::{Error, Result, TableName};
use snapflight_engine::managed::{MANAGED_SOURCE, Retention, Transaction};
use snapflight_engine::read::{ColumnLineage, Table};

use crate::catalog::column_rules::ColumnRules;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::lookup::object_key;
use crate::catalog::temporary_space::TemporarySpace;

/// A table's columns and key, with their rules.
#[derive(Clone)]
pub struct TableShape {
    pub definition: Definition,
    pub rules: ColumnRules,
}

impl TableShape {
    /// The present shape of a managed table, without what tells of the statement that led to it.
    pub fn of(transaction: &mut Transaction, table: &Table) -> Result<Self> {
        let stored = table.managed_definition().ok_or_else(|| Error::internal("a table has no columns"))?;
        let columns = stored.columns.iter().map(|column| Column::new(&column.name, column.column_type, column.digits));
        Ok(Self {
            definition: Definition { columns: columns.collect(), key: stored.key.clone(), ..Definition::default() },
            rules: transaction.get(&object_key(&table.name))?.unwrap_or_default(),
        })
    }
}

/// Creates an empty table under a name that is free.
pub fn define_table(transaction: &mut Transaction, name: &TableName, shape: TableShape) -> Result<()> {
    if let Some(database) = transaction.base().temporary_database().map(str::to_owned)
        && name.database.starts_with(&database)
        && let Some(mut space) = transaction.get::<TemporarySpace>(&database)?
    {
        space.tables.retain(|other| other != name);
        space.tables.push(name.clone());
        space.renewed = transaction.base().clock().now();
        transaction.put(&database, &space)?;
    }
    transaction.define(name, Some(shape.definition))?;
    transaction.put(&object_key(name), &shape.rules)
}

/// Removes a managed table, with all that is stored about it but its lineage, which its past still needs.
pub fn remove_table(transaction: &mut Transaction, dropped: &Table) -> Result<()> {
    let table = &dropped.name;
    let lineage_name = ColumnLineage::document_name(table);
    if let Some(mut lineage) = transaction.get::<ColumnLineage>(&lineage_name)?
        && lineage.note_drop(dropped)
    {
        transaction.put(&lineage_name, &lineage)?;
    }
    transaction.remove::<ColumnRules>(&object_key(table));
    transaction.remove::<Retention>(&Retention::name(MANAGED_SOURCE, table));
    LoadedFile::forget_all(transaction, table);
    transaction.define(table, None)
}
