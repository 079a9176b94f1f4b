//! Runs statements one after another, each as its own transaction unless one is open.

mod dry_run;
mod interpreter;
mod runner;

use std::ops::Range;

use arrow::array::AsArray;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Receipt};

use self::dry_run::{DryRun, findings_as_rows};
use self::interpreter::{Checkpoint, Interpreter};
use self::runner::{MAX_RETRIES, Runner, back_off};
pub use self::runner::{SessionSource, run_to_end};
use super::change::{StoredBody, status};
pub use super::context::ScriptInputs;
use super::environment::Environment;
use super::objects::procedures::call_stack::CallStack;
use super::statement::Statement;
use super::statement::session_settings::SessionSettings;
pub use super::tables::release_temporary_space;
use crate::catalog::task_runs::CallProgress;
use crate::syntax::parameters::Parameters;

/// What one commit is of.
pub struct Progress {
    /// The indexes of the script's statements.
    pub statements: Range<usize>,
    /// Where the commit leaves a call that has more to do. That call is the only one of `statements`.
    pub call: Option<CallProgress>,
}

/// Is called just before each commit. What it adds to the transaction commits too, and an error of its own prevents
/// the commit.
pub type CommitHook<'a> = &'a (dyn Fn(&mut Transaction, Progress) -> Result<()> + Sync);

/// Where a script goes back to when its present transaction loses a conflict.
struct RestartPoint {
    statement: usize,
    settings: SessionSettings,
}

pub struct Script<'a> {
    runner: Runner<'a>,
    before_commit: Option<CommitHook<'a>>,
    /// Whether the session's temporary tables end with the script.
    is_whole_session: bool,
}

impl<'a> Script<'a> {
    pub fn new(
        environment: &'a Environment,
        state: &'a SessionState,
        sessions: SessionSource<'a>,
        database: Option<String>,
    ) -> Self {
        let inputs = ScriptInputs { environment, state, parameters: Parameters::NONE };
        Self { runner: Runner::new(inputs, sessions, database), before_commit: None, is_whole_session: true }
    }

    pub fn with_parameters(mut self, parameters: &'a Parameters) -> Self {
        self.runner.inputs.parameters = parameters;
        self
    }

    pub fn with_commit_hook(self, hook: CommitHook<'a>) -> Self {
        Self { before_commit: Some(hook), ..self }
    }

    /// Makes the script a part of a longer session, whose temporary tables outlast it.
    pub fn in_session(mut self, id: &str) -> Self {
        self.runner.session_id = id.to_owned();
        Self { is_whole_session: false, ..self }
    }

    /// Goes on with a transaction that an earlier request left open.
    pub fn within(mut self, transaction: Transaction) -> Self {
        self.runner.open = Some(transaction);
        self
    }

    pub fn into_open_transaction(self) -> Option<Transaction> {
        self.runner.open
    }

    /// Runs all statements, and answers as the last does.
    pub fn run<'s>(&'s mut self, statements: &'s [Statement]) -> BoxFuture<'s, Result<Answer>> {
        self.resume(statements, 0, None)
    }

    /// Runs nothing, and answers with a row for each statement of `text` that would fail.
    pub fn check<'s>(&'s self, text: &'s str) -> BoxFuture<'s, Result<Answer>> {
        Box::pin(async move {
            let findings = DryRun::new(&self.runner).await?.check_script(text).await;
            Ok(Answer::of_batch(findings_as_rows(&findings)?, Receipt::new(&self.runner.session().await?)))
        })
    }

    /// Runs the statements that follow the first `committed`. Of those first ones, only USE and ALTER SESSION take
    /// effect again. With a `call`, the next statement is one that goes on from there.
    pub fn resume<'s>(
        &'s mut self,
        statements: &'s [Statement],
        committed: usize,
        call: Option<CallProgress>,
    ) -> BoxFuture<'s, Result<Answer>> {
        Box::pin(async move {
            let mut receipt = Receipt::new(&self.runner.session().await?);
            let last = self.run_each(statements, committed, call, &mut receipt).await;
            if self.is_whole_session
                && let Err(error) = self.runner.drop_temporary_tables().await
            {
                tracing::warn!(%error, "a script's temporary tables stay until they expire");
            }
            receipt.log_versions = self.runner.session().await?.log_versions();
            match last? {
                Some(answer) => Ok(Answer::new(&answer.schema, receipt, answer.batches)),
                None => Ok(Answer::of_batch(status("there was nothing to run")?, receipt)),
            }
        })
    }

    /// Returns the answer of the last statement that ran, and merges the receipts of all into `receipt`.
    async fn run_each(
        &mut self,
        statements: &[Statement],
        committed: usize,
        mut call: Option<CallProgress>,
        receipt: &mut Receipt,
    ) -> Result<Option<Answer>> {
        let mut last_answer: Option<Answer> = None;
        // There is none while the open transaction is one that began in another request.
        let mut restart: Option<RestartPoint> = None;
        let mut retries = 0;
        let mut index = 0;
        while let Some(statement) = statements.get(index) {
            if index < committed && !matches!(statement, Statement::Session(_)) {
                index += 1;
                continue;
            }
            if let Some(answer) = last_answer.take() {
                run_to_end(answer).await?;
            }
            if self.runner.open.is_none() {
                // Outside a transaction, a call commits as it goes and repeats what conflicts by itself.
                let is_repeatable = !statement.is_call_or_block();
                restart =
                    is_repeatable.then(|| RestartPoint { statement: index, settings: self.runner.settings.clone() });
            }
            let uncommitted = restart.as_ref().map_or(index, |restart| restart.statement)..index + 1;
            let outcome = if statement.is_call_or_block() {
                Box::pin(self.run_call(statement, index, call.take_if(|_| index == committed))).await
            } else {
                self.run_one(statement, uncommitted, index + 1 == statements.len()).await
            };
            match outcome {
                Ok(answer) => {
                    receipt.merge(&answer.receipt);
                    last_answer = Some(answer);
                    index += 1;
                    if self.runner.open.is_none() {
                        retries = 0;
                    }
                }
                Err(error)
                    if error.kind == ErrorKind::Conflict
                        && retries < MAX_RETRIES
                        && let Some(restart) = &restart =>
                {
                    index = restart.statement;
                    self.runner.settings = restart.settings.clone();
                    self.runner.open = None;
                    retries += 1;
                    back_off(retries).await;
                }
                Err(error) if statements.len() > 1 => return Err(error.within(format_args!("statement {}", index + 1))),
                Err(error) => return Err(error),
            }
        }
        Ok(last_answer)
    }

    /// `uncommitted` holds the indexes of the statements that a commit now would be of.
    async fn run_one(&mut self, statement: &Statement, uncommitted: Range<usize>, is_last: bool) -> Result<Answer> {
        let hook = self.before_commit;
        let before_commit = |transaction: &mut Transaction, _: Option<u64>| {
            hook.map_or(Ok(()), |hook| hook(transaction, Progress { statements: uncommitted.clone(), call: None }))
        };
        let answer = self.runner.run(statement, &before_commit).await?.answer;
        match statement {
            // Only the last statement's answer is seen.
            Statement::Change(change) if is_last && let Some(StoredBody::Task(body)) = change.stored_body() => {
                Box::pin(self.with_warning_of_missing_objects(answer, body)).await
            }
            _ => Ok(answer),
        }
    }

    /// Adds to the report of a new task what its body names that does not exist.
    async fn with_warning_of_missing_objects(&self, mut answer: Answer, body: &str) -> Result<Answer> {
        let report = answer.batches.try_next().await?.ok_or_else(|| Error::internal("a definition said nothing"))?;
        let mut text = report.column(0).as_string::<i32>().value(0).to_owned();
        let findings = DryRun::new(&self.runner).await?.check_script(body).await;
        if let Some(missing) = findings.iter().find(|finding| finding.error.kind == ErrorKind::NotFound) {
            text += &format!("; warning: it would fail now: {}", missing.error);
        }
        Ok(Answer::of_batch(status(text)?, answer.receipt))
    }

    async fn run_call(&mut self, statement: &Statement, index: usize, stored: Option<CallProgress>) -> Result<Answer> {
        let stack = match (stored, statement) {
            (Some(stored), _) => serde_json::from_value(stored.stack).map_err(Error::internal)?,
            (None, Statement::Call(call)) => Interpreter::stack_of_call(&mut self.runner, call).await?,
            (None, Statement::Block(body)) => Interpreter::stack_of_block(&self.runner, body),
            (None, _) => return Err(Error::internal("a single statement was taken for a call")),
        };
        let hook = self.before_commit;
        let store = |transaction: &mut Transaction, stack: &CallStack| {
            let call =
                CallProgress { commits: stack.commits, stack: serde_json::to_value(stack).map_err(Error::internal)? };
            hook.map_or(Ok(()), |hook| hook(transaction, Progress { statements: index..index + 1, call: Some(call) }))
        };
        let checkpoint: Option<Checkpoint<'_>> = if hook.is_some() { Some(&store) } else { None };
        Interpreter::new(&mut self.runner, stack, checkpoint).await?.run().await
    }
}
