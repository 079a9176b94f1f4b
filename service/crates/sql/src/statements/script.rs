//! Runs statements one after another, each as its own transaction unless one is open.

use std::ops::Range;
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Receipt, Session, When};
use snapflight_engine::request::{Headers, SessionOptions};

use super::change::{Change, status};
use super::context::{ScriptInputs, StatementContext};
use super::environment::Environment;
use super::statement::Statement;
use crate::catalog::lookup::key_of;
use crate::query::resolver::Resolver;
use crate::query::scope::QueryScope;
use crate::syntax::parameters::Parameters;
use crate::syntax::walk::copy_statement;

/// How often a transaction that lies wholly within a script is run again after it lost to another.
const MAX_RETRIES: u32 = 12;

/// Is called just before each commit, with the indexes of the statements that commit. What it adds to the transaction
/// commits with them, and an error of its own prevents the commit.
pub type CommitHook<'a> = &'a (dyn Fn(&mut Transaction, Range<usize>) -> Result<()> + Sync);

/// How a script makes a session. It makes a new one for each transaction, so that each sees those before it.
#[derive(Clone, Copy)]
pub struct SessionSource<'a> {
    pub options: &'a SessionOptions,
    pub headers: &'a Headers,
}

/// Where a script goes back to when its present transaction loses a conflict.
struct RestartPoint {
    statement: usize,
    database: Option<String>,
}

pub struct Script<'a> {
    inputs: ScriptInputs<'a>,
    sessions: SessionSource<'a>,
    before_commit: Option<CommitHook<'a>>,
    /// The database of bare names, which USE changes.
    database: Option<String>,
    /// The transaction from BEGIN until COMMIT or ROLLBACK.
    open: Option<Transaction>,
}

impl<'a> Script<'a> {
    pub fn new(
        environment: &'a Environment,
        state: &'a SessionState,
        sessions: SessionSource<'a>,
        database: Option<String>,
    ) -> Self {
        let inputs = ScriptInputs { environment, state, parameters: Parameters::NONE };
        Self { inputs, sessions, before_commit: None, database, open: None }
    }

    pub fn with_parameters(mut self, parameters: &'a Parameters) -> Self {
        self.inputs.parameters = parameters;
        self
    }

    pub fn with_commit_hook(self, hook: CommitHook<'a>) -> Self {
        Self { before_commit: Some(hook), ..self }
    }

    /// Goes on with a transaction that an earlier request left open.
    pub fn within(self, transaction: Transaction) -> Self {
        Self { open: Some(transaction), ..self }
    }

    pub fn into_open_transaction(self) -> Option<Transaction> {
        self.open
    }

    /// Runs all statements, and answers as the last does.
    pub fn run<'s>(&'s mut self, statements: &'s [Statement]) -> BoxFuture<'s, Result<Answer>> {
        self.resume(statements, 0)
    }

    /// Runs the statements that follow the first `committed`. Of those first ones, only USE takes effect again.
    pub fn resume<'s>(&'s mut self, statements: &'s [Statement], committed: usize) -> BoxFuture<'s, Result<Answer>> {
        Box::pin(async move {
            let mut receipt = Receipt::new(&self.session().await?);
            let last = self.run_each(statements, committed, &mut receipt).await?;
            receipt.log_versions = self.session().await?.log_versions();
            match last {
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
        receipt: &mut Receipt,
    ) -> Result<Option<Answer>> {
        let mut last_answer: Option<Answer> = None;
        // There is none while the open transaction is one that began in another request.
        let mut restart: Option<RestartPoint> = None;
        let mut retries = 0;
        let mut index = 0;
        while let Some(statement) = statements.get(index) {
            if index < committed && !matches!(statement, Statement::UseDatabase(_) | Statement::UseOther) {
                index += 1;
                continue;
            }
            if let Some(answer) = last_answer.take() {
                run_to_end(answer).await?;
            }
            if self.open.is_none() {
                restart = Some(RestartPoint { statement: index, database: self.database.clone() });
            }
            let first_uncommitted = restart.as_ref().map_or(index, |restart| restart.statement);
            match self.run_one(statement, first_uncommitted..index + 1).await {
                Ok(answer) => {
                    receipt.merge(&answer.receipt);
                    last_answer = Some(answer);
                    index += 1;
                    if self.open.is_none() {
                        retries = 0;
                    }
                }
                Err(error)
                    if error.kind == ErrorKind::Conflict
                        && retries < MAX_RETRIES
                        && let Some(restart) = &restart =>
                {
                    index = restart.statement;
                    self.database.clone_from(&restart.database);
                    self.open = None;
                    retries += 1;
                    tokio::time::sleep(random_backoff(retries)).await;
                }
                Err(error) if statements.len() > 1 => return Err(error.within(format_args!("statement {}", index + 1))),
                Err(error) => return Err(error),
            }
        }
        Ok(last_answer)
    }

    /// `uncommitted` holds the indexes of the statements that a commit now would be of.
    async fn run_one(&mut self, statement: &Statement, uncommitted: Range<usize>) -> Result<Answer> {
        let report = match statement {
            Statement::Change(change) => return self.run_change(change.as_ref(), uncommitted).await,
            Statement::Query(query) => return self.run_query(query).await,
            Statement::Listing(listing) => {
                let session = self.session_with_own_writes().await?;
                return listing.answer(&self.inputs.environment.engine, &session).await;
            }
            Statement::UseDatabase(database) => {
                self.database = Some(database.clone());
                "done"
            }
            Statement::UseOther => "done",
            Statement::Begin if self.open.is_some() => "a transaction is open already",
            Statement::Begin => {
                self.open = Some(Transaction::begin(self.session().await?)?);
                "began"
            }
            Statement::Commit => {
                let transaction = self.take_open_transaction()?;
                self.commit(transaction, uncommitted).await?;
                "committed"
            }
            Statement::Rollback => {
                self.take_open_transaction()?;
                "rolled back"
            }
        };
        Ok(Answer::of_batch(status(report)?, Receipt::new(&self.session().await?)))
    }

    async fn run_query(&mut self, query: &ast::Statement) -> Result<Answer> {
        let mut scope = QueryScope::new(self.session_with_own_writes().await?, self.inputs.state, When::Now);
        scope.parameters = self.inputs.parameters;
        if let Some(open) = &self.open {
            scope.stream_session = open.base().clone();
        }
        Resolver::new(scope).answer(copy_statement(query)).await
    }

    async fn run_change(&mut self, change: &dyn Change, uncommitted: Range<usize>) -> Result<Answer> {
        if self.open.is_some() && change.is_definition() {
            return Err(Error::invalid("a definition cannot be part of a transaction; commit or roll back first"));
        }
        let _write_lock = match change.target() {
            Some(table) if self.open.is_none() => {
                let key = key_of(&self.session().await?, table);
                Some(self.inputs.environment.write_locks.lock(key).await)
            }
            _ => None,
        };
        let transaction = match &self.open {
            // The statement works on a copy, so that it leaves nothing in the open transaction if it fails.
            Some(open) => open.clone(),
            None => Transaction::begin(self.session().await?)?,
        };

        let mut context = StatementContext::new(self.inputs, transaction, self.database.clone());
        let report = change.apply(&mut context).await?;
        match &mut self.open {
            Some(open) => *open = context.transaction,
            None => self.commit(context.transaction, uncommitted).await?,
        }
        Ok(Answer::of_batch(report, context.receipt))
    }

    /// A caller that forgot to name its transaction must not believe that it has ended, so having none is an error.
    fn take_open_transaction(&mut self) -> Result<Transaction> {
        let none = || Error::invalid("no transaction is open, so each earlier statement has committed by itself");
        self.open.take().ok_or_else(none)
    }

    async fn commit(&self, mut transaction: Transaction, statements: Range<usize>) -> Result<()> {
        if let Some(hook) = self.before_commit {
            hook(&mut transaction, statements)?;
        }
        transaction.commit().await
    }

    /// A new session, which sees all that has committed.
    async fn session(&self) -> Result<Session> {
        let session = self.inputs.environment.engine.session(self.sessions.options, self.sessions.headers).await?;
        Ok(session.in_database(self.database.as_deref()))
    }

    /// The session of the open transaction with what it has written, or else a new one.
    async fn session_with_own_writes(&mut self) -> Result<Session> {
        match &mut self.open {
            Some(open) => Ok(open.view()?.in_database(self.database.as_deref())),
            None => self.session().await,
        }
    }
}

/// Reads and drops all rows of an answer, since a query may fail at any of them.
pub async fn run_to_end(mut answer: Answer) -> Result<()> {
    while answer.batches.try_next().await?.is_some() {}
    Ok(())
}

/// A random pause whose limit doubles with each retry, from half a millisecond to a second.
fn random_backoff(retries: u32) -> Duration {
    let random_byte = uuid::Uuid::new_v4().as_bytes()[0];
    Duration::from_micros(u64::from(random_byte) << retries)
}
