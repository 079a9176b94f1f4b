//! What can be told of SQL without running it.

use snapflight_engine::request::{Operation, Request};

use crate::statements::dispatch::parse_script;
use crate::statements::statement::Statement;
use crate::statements::statement::session_settings::SessionChange;

/// Whether a request can be sent again with no further effect. So can one whose SQL cannot be read.
pub fn is_repeatable(request: &Request) -> bool {
    let Operation::Sql(request) = &request.operation else { return true };
    if request.check {
        return true;
    }
    let statements = parse_script(&request.sql).unwrap_or_default();
    statements.iter().all(Statement::only_reads) && request.transaction.open_id().is_none()
}

/// Whether a script is a lone COMMIT or ROLLBACK.
pub fn ends_transaction(script: &str) -> bool {
    matches!(parse_script(script).as_deref(), Ok([Statement::Commit | Statement::Rollback]))
}

/// What a lone USE or ALTER SESSION changes. For any other script, `None`.
pub fn session_change(script: &str) -> Option<SessionChange> {
    match <[Statement; 1]>::try_from(parse_script(script).ok()?) {
        Ok([Statement::Session(change)]) => Some(change),
        _ => None,
    }
}

/// Gives a new id for a request's `session` if a script may create a temporary table, and so needs one.
pub fn session_for(script: &str) -> Option<String> {
    let may_create = parse_script(script).unwrap_or_default().iter().any(|statement| match statement {
        Statement::Change(change) => change.needs_temporary_space(),
        other => other.is_call_or_block(),
    });
    may_create.then(|| uuid::Uuid::new_v4().to_string())
}
