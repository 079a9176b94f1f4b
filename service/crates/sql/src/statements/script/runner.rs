//! Runs single statements for one session: it holds the settings and the open transaction between them.

use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Origins, Receipt, Session, When};
use snapflight_engine::request::{Headers, SessionOptions};

use crate::catalog::lookup::key_of;
use crate::catalog::temporary_space::with_temporary_tables;
use crate::query::lineage::Lineage;
use crate::query::resolver::{Resolver, TracedAnswer};
use crate::query::scope::{Purpose, QueryScope};
use crate::statements::change::{Change, status};
use crate::statements::context::{ScriptInputs, StatementContext};
use crate::statements::stages::evaluate_pipe_status;
use crate::statements::statement::Statement;
use crate::statements::statement::session_settings::{SessionChange, SessionSettings};
use crate::statements::tables::{claim_temporary_space, release_temporary_space};
use crate::syntax::walk::copy_statement;

/// How often a transaction that lies wholly within a script is run again after it lost to another.
pub const MAX_RETRIES: u32 = 12;

/// How a script makes a session. It makes a new one for each transaction, so that each sees those before it.
#[derive(Clone, Copy)]
pub struct SessionSource<'a> {
    pub options: &'a SessionOptions,
    pub headers: &'a Headers,
}

/// Is called just before a statement's commit, with the number of rows that it has changed if it counts them. What it
/// adds to the transaction commits too, and an error of its own prevents the commit.
pub type BeforeCommit<'a> = &'a (dyn Fn(&mut Transaction, Option<u64>) -> Result<()> + Sync);

pub struct Outcome {
    pub answer: Answer,
    /// Only INSERT, UPDATE, DELETE and MERGE count these.
    pub rows_changed: Option<u64>,
}

pub struct Runner<'a> {
    pub inputs: ScriptInputs<'a>,
    sessions: SessionSource<'a>,
    pub settings: SessionSettings,
    /// The transaction from BEGIN until COMMIT or ROLLBACK.
    pub open: Option<Transaction>,
    /// The id of the session that the temporary tables belong to.
    pub session_id: String,
    /// While a block's statement runs, the origins of the variables whose values stand in its text.
    pub variable_origins: Origins,
    /// In a dry run, the session that has the definitions so far. Nothing is then committed, and no row is read.
    dry_run: Option<Session>,
}

impl<'a> Runner<'a> {
    pub fn new(inputs: ScriptInputs<'a>, sessions: SessionSource<'a>, database: Option<String>) -> Self {
        let settings = SessionSettings { database, time_zone: None };
        let session_id = uuid::Uuid::new_v4().to_string();
        Self { inputs, sessions, settings, open: None, session_id, variable_origins: Origins::new(), dry_run: None }
    }

    /// A runner that only plans, and starts from what this one would see now.
    pub async fn for_dry_run(&self) -> Result<Self> {
        let dry_run = Some(self.session().await?.for_dry_run());
        Ok(Self { dry_run, settings: self.settings.clone(), ..Self::new(self.inputs, self.sessions, None) })
    }

    /// Runs any statement but a call or a block.
    pub async fn run(&mut self, statement: &Statement, before_commit: BeforeCommit<'_>) -> Result<Outcome> {
        let answer = match statement {
            Statement::Change(change) => return self.run_change(change.as_ref(), before_commit).await,
            Statement::Query(query) => self.query(copy_statement(query), Purpose::Read).await?,
            Statement::Listing(listing) => {
                listing.answer(&self.inputs.environment.engine, &self.session_with_own_writes().await?).await?
            }
            Statement::Reading(reading) => reading.answer(self.inputs, &self.session_with_own_writes().await?).await?,
            other => {
                let report = self.run_control(other, before_commit).await?;
                Answer::of_batch(status(report)?, Receipt::new(&self.session().await?))
            }
        };
        Ok(Outcome { answer, rows_changed: None })
    }

    /// Runs a statement on the session or its transaction, and says what it has done.
    async fn run_control(&mut self, statement: &Statement, before_commit: BeforeCommit<'_>) -> Result<&'static str> {
        Ok(match statement {
            Statement::Session(SessionChange::TimeZone(_)) if self.open.is_some() => {
                return Err(Error::invalid("a transaction has one time zone; set it before BEGIN"));
            }
            Statement::Session(change) => {
                change.apply_to(&mut self.settings);
                "done"
            }
            Statement::Begin if self.open.is_some() => "a transaction is open already",
            Statement::Begin => {
                self.open = Some(Transaction::begin(self.session().await?)?);
                "began"
            }
            Statement::Commit => {
                let mut transaction = self.take_open_transaction()?;
                before_commit(&mut transaction, None)?;
                self.commit(transaction).await?;
                "committed"
            }
            Statement::Rollback => {
                self.take_open_transaction()?;
                "rolled back"
            }
            _ => return Err(Error::internal("a call was taken for a single statement")),
        })
    }

    /// Answers a query, and consumes no stream. For [`Purpose::Write`] it has Snowflake's meaning whatever it reads.
    pub async fn query(&mut self, mut query: ast::Statement, purpose: Purpose) -> Result<Answer> {
        self.resolver(&mut query, purpose).await?.answer(query).await
    }

    /// Answers a query whose values go into a block's variables.
    pub async fn traced_query(&mut self, mut query: ast::Statement) -> Result<TracedAnswer> {
        let lineage = Lineage::with_variables(self.variable_origins.clone());
        self.resolver(&mut query, Purpose::Write).await?.traced_answer(query, lineage).await
    }

    async fn resolver(&mut self, query: &mut ast::Statement, purpose: Purpose) -> Result<Resolver<'a>> {
        let mut scope = QueryScope::new(self.session_with_own_writes().await?, self.inputs.state, When::Now);
        scope.parameters = self.inputs.parameters;
        scope.purpose = purpose;
        if let Some(open) = &self.open {
            scope.stream_session = open.base().clone();
        }
        evaluate_pipe_status(self.inputs, &scope, query).await?;
        Ok(Resolver::new(scope))
    }

    async fn run_change(&mut self, change: &dyn Change, before_commit: BeforeCommit<'_>) -> Result<Outcome> {
        if self.open.is_some() && change.is_definition() {
            return Err(Error::invalid("a definition cannot be part of a transaction; commit or roll back first"));
        }
        if change.needs_temporary_space() {
            self.change_temporary_space(claim_temporary_space).await?;
        }
        let _write_lock = match change.target() {
            Some(table) if self.open.is_none() && self.dry_run.is_none() => {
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

        let mut context = StatementContext::new(self.inputs, transaction, self.settings.database.clone());
        context.supplied_lineage = Lineage::with_variables(self.variable_origins.clone());
        let report = change.apply(&mut context).await?;
        let rows_changed = rows_changed(&report);
        match &mut self.open {
            Some(open) => *open = context.transaction,
            None => {
                before_commit(&mut context.transaction, rows_changed)?;
                self.commit(context.transaction).await?;
            }
        }
        Ok(Outcome { answer: Answer::of_batch(report, context.receipt), rows_changed })
    }

    /// Drops the session's temporary tables, if it has any.
    pub async fn drop_temporary_tables(&mut self) -> Result<()> {
        if self.session().await?.temporary_database().is_none() {
            return Ok(());
        }
        self.change_temporary_space(release_temporary_space).await
    }

    /// Of the sessions that ask for one space at once, one gets it. The others therefore try until they have theirs.
    async fn change_temporary_space(&mut self, change: fn(&mut Transaction, &str) -> Result<()>) -> Result<()> {
        loop {
            let mut transaction = Transaction::begin(self.session().await?)?;
            change(&mut transaction, &self.session_id)?;
            match self.commit(transaction).await {
                Err(error) if error.kind == ErrorKind::Conflict => {}
                outcome => return outcome,
            }
        }
    }

    /// A caller that forgot to name its transaction must not believe that it has ended, so having none is an error.
    fn take_open_transaction(&mut self) -> Result<Transaction> {
        let none = || Error::invalid("no transaction is open, so each earlier statement has committed by itself");
        self.open.take().ok_or_else(none)
    }

    async fn commit(&mut self, transaction: Transaction) -> Result<()> {
        match &mut self.dry_run {
            Some(session) => *session = transaction.as_if_committed()?,
            None => transaction.commit().await?,
        }
        Ok(())
    }

    /// A new session, which sees all that has committed.
    pub async fn session(&self) -> Result<Session> {
        let engine = &self.inputs.environment.engine;
        let SessionSource { options, headers } = self.sessions;
        let session = match (&self.dry_run, &self.settings.time_zone) {
            (Some(session), _) => session.clone(),
            (None, None) => engine.session(options, headers).await?,
            (None, zone) => {
                engine.session(&SessionOptions { time_zone: zone.clone(), ..options.clone() }, headers).await?
            }
        };
        with_temporary_tables(&session.in_database(self.settings.database.as_deref()), &self.session_id)
    }

    /// The session of the open transaction with what it has written, or else a new one.
    async fn session_with_own_writes(&mut self) -> Result<Session> {
        match &mut self.open {
            Some(open) => Ok(open.view()?.in_database(self.settings.database.as_deref())),
            None => self.session().await,
        }
    }
}

/// The sum of a report's counts of inserted, updated and deleted rows, if it has any.
fn rows_changed(report: &RecordBatch) -> Option<u64> {
    let columns = report.schema_ref().fields().iter().zip(report.columns());
    let counts = columns.filter(|(field, _)| field.name().starts_with("number of rows"));
    let counts = counts.filter_map(|(_, count)| cast(count, &DataType::UInt64).ok());
    counts.map(|count| count.as_primitive::<UInt64Type>().value(0)).reduce(u64::saturating_add)
}

/// Reads and drops all rows of an answer, since a query may fail at any of them.
pub async fn run_to_end(mut answer: Answer) -> Result<()> {
    while answer.batches.try_next().await?.is_some() {}
    Ok(())
}

/// A random pause whose limit doubles with each retry, from half a millisecond to a second.
pub async fn back_off(retries: u32) {
    let random_byte = uuid::Uuid::new_v4().as_bytes()[0];
    tokio::time::sleep(Duration::from_micros(u64::from(random_byte) << retries)).await;
}
