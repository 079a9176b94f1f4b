//! What can be told of SQL without running it.

use snapflight_engine::request::{Operation, Request};

use crate::statements::dispatch::parse_script;
use crate::statements::statement::Statement;

/// Whether a request can be sent again with no further effect. So can one whose SQL cannot be read.
pub fn is_repeatable(request: &Request) -> bool {
    let Operation::Sql(request) = &request.operation else { return true };
    let statements = parse_script(&request.sql).unwrap_or_default();
    statements.iter().all(Statement::only_reads) && request.transaction.open_id().is_none()
}

/// Whether a script is a lone COMMIT or ROLLBACK.
pub fn ends_transaction(script: &str) -> bool {
    matches!(parse_script(script).as_deref(), Ok([Statement::Commit | Statement::Rollback]))
}

/// For a lone USE statement, the database that it names, if it names one. For any other script, `None`.
pub fn database_used(script: &str) -> Option<Option<String>> {
    match parse_script(script).as_deref() {
        Ok([Statement::UseDatabase(database)]) => Some(Some(database.clone())),
        Ok([Statement::UseOther]) => Some(None),
        _ => None,
    }
}
