//! Evaluates a task's WHEN. It may ask about streams, and reads no table.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::DataType;
use futures::future::BoxFuture;
use snapflight_core::Result;
use snapflight_core::literal::Literal;
use snapflight_engine::managed::Stream;
use snapflight_engine::read::{Session, When};

use super::constants::Formula;
use super::scope::QueryScope;
use super::stream_functions;
use crate::catalog::task::Task;
use crate::syntax::expressions::cast;
use crate::syntax::snippet::Snippet;

/// Whether a task's WHEN is true, or it has none.
pub fn holds<'a>(task: &'a Task, session: &'a Session, state: &'a SessionState) -> BoxFuture<'a, Result<bool>> {
    Box::pin(async move {
        let Some(condition) = &task.condition else { return Ok(true) };
        is_true(&scope_of(task, session, state), condition).await.map_err(|error| error.within("WHEN"))
    })
}

/// The streams that a task's WHEN asks about.
pub fn watched_streams(task: &Task, session: &Session, state: &SessionState) -> Result<Vec<Stream>> {
    let Some(condition) = &task.condition else { return Ok(Vec::new()) };
    let mut condition = Snippet::stored(condition)?.to_expression()?;
    stream_functions::streams_named(&scope_of(task, session, state), &mut condition)
}

fn scope_of<'a>(task: &Task, session: &Session, state: &'a SessionState) -> QueryScope<'a> {
    QueryScope::new(session.in_database(task.database.as_deref()), state, When::Now)
}

async fn is_true(scope: &QueryScope<'_>, condition: &str) -> Result<bool> {
    let mut condition = Snippet::stored(condition)?.to_expression()?;
    stream_functions::evaluate_calls(scope, &mut condition).await?;
    let values = Formula::compile(scope, cast(condition, DataType::Boolean))?.values(1)?;
    Ok(Literal::from_array(&values)? == [Literal::Text("true".into())])
}
