//! Gives a session a space for temporary tables, and takes it back with all of them.

use arrow::array::RecordBatch;
use snapflight_core::Result;
use snapflight_engine::managed::{TEMPORARY_DATABASE_PREFIX, Transaction};

use super::storage::remove_table;
use crate::catalog::temporary_space::TemporarySpace;
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;

/// Gives `owner` the first space that is free, unless it has one. Those that have expired are freed first.
pub fn claim_temporary_space(transaction: &mut Transaction, owner: &str) -> Result<()> {
    if TemporarySpace::held_by(transaction.base(), owner)?.is_some() {
        return Ok(());
    }
    let now = transaction.base().clock().now();
    let spaces: Vec<TemporarySpace> = transaction.base().documents().list("")?;
    for expired in spaces.iter().filter(|space| space.has_expired(now)) {
        free(transaction, expired)?;
    }
    let mut number = 1;
    while transaction.peek::<TemporarySpace>(&database_name(number))?.is_some() {
        number += 1;
    }
    let database = database_name(number);
    let space = TemporarySpace { database, owner: owner.to_owned(), renewed: now, tables: Vec::new() };
    transaction.put(&space.database, &space)
}

/// Drops the temporary tables of `owner`, if it has any.
pub fn release_temporary_space(transaction: &mut Transaction, owner: &str) -> Result<()> {
    match TemporarySpace::held_by(transaction.base(), owner)? {
        Some(space) => free(transaction, &space),
        None => Ok(()),
    }
}

fn database_name(number: usize) -> String {
    format!("{TEMPORARY_DATABASE_PREFIX}{number}")
}

fn free(transaction: &mut Transaction, space: &TemporarySpace) -> Result<()> {
    for name in &space.tables {
        if let Some(table) = transaction.base().managed_table(name) {
            remove_table(transaction, &table)?;
        }
    }
    transaction.remove::<TemporarySpace>(&space.database);
    Ok(())
}

/// DISCARD TEMPORARY, with which a client ends a session that spans requests.
pub struct DiscardTemporary;

impl DiscardTemporary {
    fn discard(transaction: &mut Transaction) -> Result<RecordBatch> {
        if let Some(database) = transaction.base().temporary_database().map(str::to_owned)
            && let Some(space) = transaction.get::<TemporarySpace>(&database)?
        {
            free(transaction, &space)?;
        }
        status("dropped the session's temporary tables")
    }
}

impl Change for DiscardTemporary {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(Self::discard(&mut context.transaction)))
    }
}
