//! A parsed statement.

pub mod reading;
pub mod session_settings;

use datafusion::sql::sqlparser::ast;

use self::reading::Reading;
use self::session_settings::SessionChange;
use super::change::Change;
use super::listing::Listing;
use super::objects::procedures::call::Call;

pub enum Statement {
    /// A query, or EXPLAIN of one.
    Query(Box<ast::Statement>),
    Listing(Listing),
    Reading(Box<dyn Reading>),
    Change(Box<dyn Change>),
    Call(Call),
    /// The text of a block that has variables or control flow.
    Block(String),
    Begin,
    Commit,
    Rollback,
    Session(SessionChange),
}

impl Statement {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Query(_) | Self::Listing(_) | Self::Reading(_))
    }

    pub fn is_call_or_block(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Block(_))
    }
}

/// Whether the last BEGIN among some statements has no COMMIT or ROLLBACK after it.
pub fn leaves_transaction_open(statements: &[Statement]) -> bool {
    let mut latest_first = statements.iter().rev();
    let last = latest_first.find(|one| matches!(one, Statement::Begin | Statement::Commit | Statement::Rollback));
    matches!(last, Some(Statement::Begin))
}
