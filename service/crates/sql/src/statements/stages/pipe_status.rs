//! SYSTEM$PIPE_STATUS. It lists the pipe's folder, so it is answered before its query is planned.

use datafusion::sql::sqlparser::ast::{Expr, Statement};
use futures::future::BoxFuture;
use serde_json::json;
use snapflight_core::Result;
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Session, When};

use super::load::Load;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::lookup::require;
use crate::catalog::pipe::Pipe;
use crate::query::constants;
use crate::query::resolver::Resolver;
use crate::query::scope::QueryScope;
use crate::statements::context::{ScriptInputs, StatementContext};
use crate::statements::statement::reading::Reading;
use crate::syntax::expressions::{arguments, positional, text};
use crate::syntax::name::Name;
use crate::syntax::walk::{Tree, copy_statement};

pub const PIPE_STATUS: &str = "system$pipe_status";

/// A query that calls the function.
pub struct PipeStatusQuery(pub Box<Statement>);

impl Reading for PipeStatusQuery {
    fn answer<'a>(&'a self, inputs: ScriptInputs<'a>, session: &'a Session) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let mut scope = QueryScope::new(session.clone(), inputs.state, When::Now);
            scope.parameters = inputs.parameters;
            let mut query = copy_statement(&self.0);
            evaluate_pipe_status(inputs, &scope, &mut query).await?;
            Resolver::new(scope).answer(query).await
        })
    }
}

/// Puts its value in the place of each call.
pub async fn evaluate_pipe_status(
    inputs: ScriptInputs<'_>,
    scope: &QueryScope<'_>,
    query: &mut Statement,
) -> Result<()> {
    let mut names = Vec::new();
    query.edit_expressions(&mut |expr| {
        if let Some(argument) = argument_of_call(expr) {
            names.push(Name::from_text(&constants::text(scope, argument)?.unwrap_or_default()));
        }
        Ok(())
    })?;
    let mut values = Vec::new();
    for name in names {
        scope.session.scope().require_admin("see the status of a pipe")?;
        values.push(status(inputs, &scope.session, &require(&scope.session, &name)?).await?);
    }
    let mut values = values.into_iter();
    query.edit_expressions(&mut |expr| {
        if argument_of_call(expr).is_some()
            && let Some(value) = values.next()
        {
            *expr = text(&value);
        }
        Ok(())
    })
}

fn argument_of_call(expr: &Expr) -> Option<&Expr> {
    let Expr::Function(call) = expr else { return None };
    let [argument] = arguments(call) else { return None };
    if call.name.to_string().eq_ignore_ascii_case(PIPE_STATUS) { positional(argument) } else { None }
}

/// The JSON that describes a pipe, with Snowflake's names.
async fn status(inputs: ScriptInputs<'_>, session: &Session, pipe: &Pipe) -> Result<String> {
    // The transaction only reads, and is never committed.
    let mut context = StatementContext::new(inputs, Transaction::begin(session.clone())?, pipe.database.clone());
    let plan = match Load::of_pipe(pipe)?.plan(&mut context).await {
        Ok(plan) => plan,
        Err(error) => {
            let state = if pipe.is_paused { "PAUSED" } else { "STALLED_EXECUTION_ERROR" };
            return Ok(json!({"executionState": state, "pendingFileCount": 0, "error": error.message}).to_string());
        }
    };
    let state = if pipe.is_paused { "PAUSED" } else { "RUNNING" };
    let mut status = json!({"executionState": state, "pendingFileCount": plan.new_files.len()});
    let loads: Vec<LoadedFile> = session.documents().list(&LoadedFile::key_prefix(&plan.table))?;
    let of_pipe = loads.iter().filter(|file| file.error.is_none());
    let of_pipe = of_pipe.filter_map(|file| Some((file.at, plan.location.path_of(&file.url)?)));
    if let Some((at, path)) = of_pipe.max() {
        status["lastIngestedTimestamp"] = at.to_string().into();
        status["lastIngestedFilePath"] = path.into();
    }
    if let Some(problem) = &pipe.problem {
        status["error"] = problem.as_str().into();
    }
    Ok(status.to_string())
}
