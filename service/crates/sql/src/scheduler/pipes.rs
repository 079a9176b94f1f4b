//! Gives a pipe a turn, in which it loads some of its new files.

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::request::SessionOptions;

use super::background::{background_headers, commit_with_retries};
use crate::catalog::lookup::object_key;
use crate::catalog::pipe::Pipe;
use crate::statements::environment::Environment;
use crate::statements::script::{Script, SessionSource};
use crate::statements::stages::{Load, PipeProgress};
use crate::statements::statement::Statement;

/// Loads a few of the new files, and says whether there may be more. What keeps the pipe from loading is stored with
/// it, and is no error here.
pub async fn take_turn(pipe: &Pipe, environment: &Environment, state: &SessionState) -> Result<bool> {
    let progress = match load(pipe, environment, state).await {
        Ok(report) => PipeProgress::from_report(&report),
        Err(error) => PipeProgress { may_have_more: false, problem: Some(error.message) },
    };
    if progress.problem != pipe.problem {
        if let Some(problem) = &progress.problem {
            tracing::warn!(pipe = ?pipe.name.to_string(), ?problem, "a pipe cannot load");
        }
        commit_with_retries(&environment.engine, &|transaction| {
            store_problem(transaction, pipe, progress.problem.clone())
        })
        .await?;
    }
    Ok(progress.may_have_more)
}

async fn load(pipe: &Pipe, environment: &Environment, state: &SessionState) -> Result<RecordBatch> {
    let sessions = SessionSource { options: &SessionOptions::default(), headers: &background_headers() };
    let statements = [Statement::Change(Box::new(Load::turn_of_pipe(pipe)?))];
    let mut answer = Script::new(environment, state, sessions, pipe.database.clone()).run(&statements).await?;
    answer.batches.try_next().await?.ok_or_else(|| Error::internal("a load said nothing"))
}

/// Does nothing if the pipe has been dropped or replaced since its turn began.
fn store_problem(transaction: &mut Transaction, pipe: &Pipe, problem: Option<String>) -> Result<()> {
    let key = object_key(&pipe.name);
    match transaction.get::<Pipe>(&key)? {
        Some(stored) if stored.created == pipe.created => transaction.put(&key, &Pipe { problem, ..stored }),
        _ => Ok(()),
    }
}
