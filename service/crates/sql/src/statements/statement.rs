//! A parsed statement.

use datafusion::sql::sqlparser::ast;

use super::change::Change;
use super::listing::Listing;

pub enum Statement {
    /// A query, or EXPLAIN of one.
    Query(Box<ast::Statement>),
    Listing(Listing),
    Change(Box<dyn Change>),
    Begin,
    Commit,
    Rollback,
    UseDatabase(String),
    /// USE WAREHOUSE or USE ROLE, which are accepted and do nothing.
    UseOther,
}

impl Statement {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Query(_) | Self::Listing(_))
    }
}

/// Whether the last BEGIN among some statements has no COMMIT or ROLLBACK after it.
pub fn leaves_transaction_open(statements: &[Statement]) -> bool {
    let mut latest_first = statements.iter().rev();
    let last = latest_first.find(|one| matches!(one, Statement::Begin | Statement::Commit | Statement::Rollback));
    matches!(last, Some(Statement::Begin))
}
