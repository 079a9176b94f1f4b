//! The tables that stand for a read of the engine other than a snapshot: CHANGES, `history()` and a stream's rows.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use futures::future::BoxFuture;
use snapflight_core::instant::parse_zoned;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::read::{self, Answer, ChangesQuery, Delta, HistoryQuery, Offset, Table, When};
use snapflight_engine::request::{ChangeMode, GivenKey};

use super::constants;
use super::scope::QueryScope;
use super::time_travel::read_bound;
use crate::syntax::expressions::string_literal;
use crate::syntax::table_references::{Argument, Clause, TableReference};

/// Asks the engine anew at each call. It is called once for the columns and the receipt, and once for each scan.
pub type EngineRead = Box<dyn Fn() -> BoxFuture<'static, Result<Answer>> + Send + Sync>;

/// The parts of `CHANGES(INFORMATION => mode) AT(...) END(...)`.
pub struct ChangesClauses<'a> {
    pub changes: &'a Expr,
    pub at: &'a Expr,
    pub end: Option<&'a Expr>,
}

pub async fn changes(scope: &QueryScope<'_>, table: Arc<Table>, clauses: ChangesClauses<'_>) -> Result<EngineRead> {
    let mode = change_mode(clauses.changes)?;
    let present = if let When::One(bound) = scope.default_time { bound } else { scope.session.now(&table).into() };
    let from = read_bound(scope, clauses.at).await?.unwrap_or(present);
    let end = match clauses.end {
        Some(end) => read_bound(scope, end).await?,
        None => None,
    };
    // Changes that start after the present and name no end are none, and not an error.
    let default_end = if present.at < from.at { from } else { present };
    let to = end.unwrap_or(default_end);
    let query = ChangesQuery::new(from, to, mode);
    let ends_at_latest = end.is_none() && matches!(scope.default_time, When::Now);
    let session = if ends_at_latest { scope.session.reading_latest() } else { scope.session.clone() };
    Ok(Box::new(move || {
        let session = session.clone();
        let table = Arc::clone(&table);
        let query = query.clone();
        Box::pin(async move { read::changes(&session, &table, query).await })
    }))
}

fn change_mode(changes: &Expr) -> Result<ChangeMode> {
    match Clause::parse(changes)?.value.to_string().trim_matches('\'').to_lowercase().as_str() {
        "default" | "net" => Ok(ChangeMode::Net),
        "append_only" => Ok(ChangeMode::AppendOnly),
        "all" | "events" => Ok(ChangeMode::All),
        _ => Err(Error::invalid(format!("{changes}: INFORMATION is DEFAULT, APPEND_ONLY or 'ALL'"))),
    }
}

pub struct HistoryRead {
    pub table: Arc<Table>,
    pub read: EngineRead,
}

/// The read for `history('db.table', key, ... [, since => t] [, until => t])`, if the reference is that function.
pub fn history(
    scope: &QueryScope<'_>,
    reference: &TableReference,
    arguments: &[Argument<'_>],
) -> Result<Option<HistoryRead>> {
    let Some((first, others)) = arguments.split_first() else { return Ok(None) };
    if !reference.name.to_string().eq_ignore_ascii_case("history") {
        return Ok(None);
    }
    let Some(table_name) = string_literal(first.value) else { return Ok(None) };
    // With an instant first, it is the function of a table that is itself named history.
    if parse_zoned(table_name, scope.zone()).is_ok() {
        return Ok(None);
    }

    let table = scope.session.table(table_name)?;
    let mut key = Vec::new();
    let mut since = None;
    let mut until = match scope.default_time {
        When::One(bound) => Some(bound.base_instant().min(scope.session.scope().ceiling)),
        _ => None,
    };
    for argument in others {
        match argument.name.as_deref() {
            None => key.push(constants::literal(scope, argument.value)?),
            Some("since") => since = checked_instant(scope, argument.value)?,
            Some("until") => until = checked_instant(scope, argument.value)?.or(until),
            Some(other) => {
                return Err(Error::invalid(format!("history has no argument {other:?}; it has since and until")));
            }
        }
    }
    let query = HistoryQuery { key: GivenKey::InOrder(key), from: since, to: until, columns: None };
    let session = if until.is_none() { scope.session.reading_latest() } else { scope.session.clone() };
    let read_table = Arc::clone(&table);
    let read: EngineRead = Box::new(move || {
        let session = session.clone();
        let table = Arc::clone(&read_table);
        let query = query.clone();
        Box::pin(async move { read::history(&session, &table, query).await })
    });
    Ok(Some(HistoryRead { table, read }))
}

fn checked_instant(scope: &QueryScope<'_>, value: &Expr) -> Result<Option<Instant>> {
    let instant = constants::instant(scope, value)?;
    if let Some(instant) = instant {
        scope.check_before_transaction(instant.into())?;
    }
    Ok(instant)
}

/// The rows that lead from one offset of a table to another, with their METADATA$ columns.
pub fn delta(scope: &QueryScope<'_>, from: &Offset, to: &Offset, delta: Delta) -> EngineRead {
    let session = scope.session.clone();
    let offsets = Arc::new(from.clone()..to.clone());
    Box::new(move || {
        let session = session.clone();
        let offsets = Arc::clone(&offsets);
        Box::pin(async move { read::delta(&session, &offsets.start, &offsets.end, delta).await })
    })
}
