//! RENAME TO and SWAP WITH. In one commit, each table is dropped and its rows are written under the new name. The
//! past of a name thus stays with that name.

use std::sync::Arc;

use snapflight_core::{Error, ErrorKind, Result, TableName};
use snapflight_engine::managed::{MANAGED_SOURCE, Retention, StatementReads, TEMPORARY_DATABASE_PREFIX};
use snapflight_engine::read::Table;

use super::definition::select_all;
use super::storage::{TableShape, define_table, remove_table};
use super::target::TargetTable;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::lookup::{full_name, temporary_name};
use crate::query::resolver::TracedAnswer;
use crate::statements::context::StatementContext;
use crate::statements::objects::{TABLE_KIND, check_no_other_kind_has_name};
use crate::syntax::name::Name;

/// All that a table takes with it to another name.
struct Contents {
    shape: TableShape,
    rows: TracedAnswer,
    retention: Option<Retention>,
    loaded_files: Vec<LoadedFile>,
}

impl Contents {
    async fn of(context: &mut StatementContext<'_>, table: &Table) -> Result<Self> {
        // The name is a whole one, to which the session's database must give no other meaning.
        let session = context.session()?.in_database(None);
        if session.table(&table.name.to_string())?.name != table.name {
            return Err(Error::invalid(format!("a temporary table hides {}; drop that first", table.label)));
        }
        let database = context.database.take();
        let whole_name = Name::new(vec![table.name.database.clone(), table.name.table.clone()]);
        let rows = context.query(select_all(&whole_name).to_query()?).await;
        context.database = database;

        let transaction = &mut context.transaction;
        transaction.rely_on_rows_of(&table.name);
        Ok(Self {
            shape: TableShape::of(transaction, table)?,
            rows: rows?,
            retention: transaction.get(&Retention::name(MANAGED_SOURCE, &table.name))?,
            loaded_files: session.documents().list(&LoadedFile::key_prefix(&table.name))?,
        })
    }

    fn define_as(&self, context: &mut StatementContext<'_>, name: &TableName) -> Result<()> {
        let transaction = &mut context.transaction;
        define_table(transaction, name, self.shape.clone())?;
        if let Some(retention) = &self.retention {
            transaction.put(&Retention::name(MANAGED_SOURCE, name), retention)?;
        }
        for file in &self.loaded_files {
            transaction.put(&LoadedFile::key(name, &file.url), &LoadedFile { table: name.clone(), ..file.clone() })?;
        }
        Ok(())
    }

    async fn write_rows_to(self, context: &mut StatementContext<'_>, name: &TableName) -> Result<()> {
        let mut target = TargetTable::open_exactly(context, name).await?;
        target.insert_all(None, self.rows).await?;
        target.finish(&mut context.transaction, StatementReads::OnlyOtherTables).await.map(drop)
    }
}

fn is_temporary(table: &Table) -> bool {
    table.name.database.starts_with(TEMPORARY_DATABASE_PREFIX)
}

pub async fn rename(context: &mut StatementContext<'_>, table: Arc<Table>, new_name: &Name) -> Result<()> {
    check_no_other_kind_has_name(context, new_name, TABLE_KIND)?;
    let session = context.session()?;
    let name = match temporary_name(&session, new_name) {
        Some(name) if is_temporary(&table) => name,
        _ => full_name(&session, new_name),
    };
    if session.managed_table(&name).is_some() {
        return Err(ErrorKind::Exists.error(format!("table {new_name} exists; drop it, or use SWAP WITH")));
    }
    let contents = Contents::of(context, &table).await?;
    remove_table(&mut context.transaction, &table)?;
    contents.define_as(context, &name)?;
    contents.write_rows_to(context, &name).await
}

pub async fn swap(context: &mut StatementContext<'_>, first: Arc<Table>, second: Arc<Table>) -> Result<()> {
    if first.name == second.name || is_temporary(&first) != is_temporary(&second) {
        return Err(Error::invalid("SWAP WITH takes two tables, of which both or neither are temporary"));
    }
    let of_first = Contents::of(context, &first).await?;
    let of_second = Contents::of(context, &second).await?;
    remove_table(&mut context.transaction, &first)?;
    remove_table(&mut context.transaction, &second)?;
    of_first.define_as(context, &second.name)?;
    of_second.define_as(context, &first.name)?;
    of_first.write_rows_to(context, &second.name).await?;
    of_second.write_rows_to(context, &first.name).await
}
