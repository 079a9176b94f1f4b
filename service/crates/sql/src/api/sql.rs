//! Answers the requests that hold SQL or name a stream.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Receipt, Session, When, find_transaction};
use snapflight_engine::request::{Headers, SessionOptions, SqlRequest, StreamRequest, TransactionUse};
use snapflight_engine::{Engine, Threads};

use super::consumers::{Follower, Landings, StreamReader, commit_token};
use super::open_transactions::OpenTransactions;
use super::stream_token::StreamToken;
use crate::catalog::stream::{has_data, require_stream};
use crate::catalog::temporary_space::with_temporary_tables;
use crate::query::resolver::Resolver;
use crate::query::scope::{Purpose, QueryScope};
use crate::query::state::{SharedState, new_state};
use crate::statements::dispatch::parse_script;
use crate::statements::environment::{Environment, Warehouse, WriteLocks};
use crate::statements::script::{Script, ScriptInputs, SessionSource};
use crate::statements::statement::session_settings::SessionChange;
use crate::statements::statement::{Statement, leaves_transaction_open};
use crate::syntax::parameters::Parameters;

/// SQL for one server. Its futures are boxed, because proving a syntax tree `Send` is slow, and each caller would
/// otherwise do it again.
pub struct Sql {
    state: SharedState,
    memory_bytes: usize,
    environment: Environment,
    open_transactions: OpenTransactions,
    /// The threads that callers' large queries run on, one for each core.
    query_threads: Arc<Threads>,
}

impl Sql {
    /// `memory` is the bytes for the sorts, joins and aggregates of all queries together.
    pub fn new(engine: Arc<Engine>, memory: u64, warehouses: Vec<Warehouse>) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            query_threads: Arc::new(Threads::for_bulk_work("query", cores)?),
            state: SharedState::new(new_state(memory as usize)?),
            memory_bytes: memory as usize,
            environment: Environment { engine, warehouses, write_locks: WriteLocks::default() },
            open_transactions: OpenTransactions::default(),
        })
    }

    /// The state that callers' queries run in.
    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.environment.engine
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Answers a query or a script. A script makes a session of its own for each transaction, from `options` and
    /// `headers`.
    pub fn answer<'a>(
        &'a self,
        session: &'a Session,
        request: &'a SqlRequest,
        options: &'a SessionOptions,
        headers: &'a Headers,
    ) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            if request.check {
                session.scope().require_admin("check a script")?;
                let sessions = SessionSource { options, headers };
                let script =
                    Script::new(&self.environment, self.state.get(), sessions, session.scope().database.clone());
                return script.check(&request.sql).await;
            }
            let statements = parse_script(&request.sql)?;
            let is_lone_read = statements.iter().all(Statement::only_reads) && request.transaction.open_id().is_none();
            let answer = if is_lone_read {
                self.read(session, request, statements, Purpose::Read).await?
            } else {
                self.run_script(session, request, SessionSource { options, headers }, &statements).await?
            };
            Ok(answer.limited(request.limit))
        })
    }

    /// The columns of a query whose parameters are not known yet. Anything else has none until it is run.
    pub fn describe<'a>(&'a self, session: &'a Session, request: &'a SqlRequest) -> BoxFuture<'a, Result<SchemaRef>> {
        Box::pin(async move {
            let statements = if request.check { Vec::new() } else { parse_script(&request.sql)? };
            if request.check || !statements.iter().all(Statement::only_reads) {
                return Ok(Arc::new(Schema::empty()));
            }
            Ok(self.read(session, request, statements, Purpose::Describe).await?.schema)
        })
    }

    /// Whether the request's stream may have rows.
    pub fn stream_has_data<'a>(
        &'a self,
        session: &'a Session,
        request: &'a StreamRequest,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { has_data(session, &require_stream(session, &request.stream)?).await })
    }

    /// The rows of the request's stream, which does not move. The receipt has the token that would move it.
    pub fn read_stream<'a>(
        &'a self,
        session: &'a Session,
        request: &'a StreamRequest,
    ) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            StreamReader::new(require_stream(session, &request.stream)?).read(session, self.state.get()).await
        })
    }

    /// The columns of the request's stream, and its rows as they land. Each set of rows follows on the one before,
    /// whether or not that has been committed. They end only with an error.
    pub fn follow_stream<'a>(
        &'a self,
        session: Session,
        request: &'a StreamRequest,
        options: SessionOptions,
        headers: Headers,
    ) -> BoxFuture<'a, Result<(SchemaRef, Landings)>> {
        Box::pin(async move {
            if session.scope().pin.is_some() || options.log_versions.is_some() {
                return Err(Error::invalid("under a pin nothing lands; follow the stream without it"));
            }
            let mut reader = StreamReader::new(require_stream(&session, &request.stream)?);
            let first = reader.read(&session, self.state.get()).await?;
            let schema = Arc::new(Schema::new(first.schema.fields().clone()));
            let engine = Arc::clone(&self.environment.engine);
            let follower = Follower { reader, state: self.state.clone(), engine, options, headers };
            Ok((schema, follower.follow(first)))
        })
    }

    /// Moves a stream past the rows of a token, unless another reader has moved it. A repeat changes nothing.
    pub fn commit_stream<'a>(&'a self, session: &'a Session, token: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let token = StreamToken::decode(token)?;
            let _write_lock = self.environment.write_locks.lock(token.stream_key().to_owned()).await;
            commit_token(session, &token).await
        })
    }

    /// Answers statements that only read, of which there must be one.
    async fn read(
        &self,
        session: &Session,
        request: &SqlRequest,
        mut statements: Vec<Statement>,
        purpose: Purpose,
    ) -> Result<Answer> {
        let session = match &request.session {
            Some(id) => &with_temporary_tables(session, id)?,
            None => session,
        };
        let count = statements.len();
        let query = match statements.pop() {
            Some(Statement::Query(query)) if count == 1 => query,
            Some(Statement::Listing(listing)) if count == 1 => {
                return listing.answer(&self.environment.engine, session).await;
            }
            Some(Statement::Reading(reading)) if count == 1 => {
                let parameters = &parameters_of(session, request)?;
                let inputs = ScriptInputs { environment: &self.environment, state: self.state.get(), parameters };
                return reading.answer(inputs, session).await;
            }
            _ => return Err(Error::invalid(format!("send one query, not {count}"))),
        };
        let parameters = if purpose == Purpose::Describe {
            Parameters::unknown(&request.sql)?
        } else {
            parameters_of(session, request)?
        };
        let excluded_transaction = match &request.before_transaction {
            Some(id) => Some(find_transaction(session, id).await?),
            None => session.scope().frozen_present(),
        };
        let default_time = excluded_transaction.map_or(When::Now, |transaction| When::One(transaction.before));
        let scope = QueryScope::new(session.clone(), self.state.get(), default_time);
        let threads_if_large = Some(&self.query_threads);
        Resolver::new(QueryScope { excluded_transaction, parameters: &parameters, purpose, threads_if_large, ..scope })
            .answer(*query)
            .await
    }

    async fn run_script(
        &self,
        session: &Session,
        request: &SqlRequest,
        sessions: SessionSource<'_>,
        statements: &[Statement],
    ) -> Result<Answer> {
        if let Some(audit) = &session.scope().audit {
            audit.describe("run statements that write".to_owned());
        }
        check_may_run_script(session, request, sessions.options, statements)?;
        let parameters = parameters_of(session, request)?;

        let database = session.scope().database.clone();
        let mut script =
            Script::new(&self.environment, self.state.get(), sessions, database).with_parameters(&parameters);
        if let Some(id) = &request.session {
            script = script.in_session(id);
        }
        let known_id = request.transaction.open_id();
        if let Some(id) = known_id {
            script = script.within(self.open_transactions.take(id)?);
        }
        let outcome = script.run(statements).await;

        let Some(transaction) = script.into_open_transaction() else { return outcome };
        // An error cannot tell the caller the id of a new transaction, so that one is rolled back.
        if outcome.is_err() && known_id.is_none() {
            return outcome;
        }
        let id = known_id.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned);
        self.open_transactions.keep(&id, transaction)?;
        let answer = outcome?;
        Ok(Answer::new(&answer.schema, Receipt { transaction: Some(id), ..answer.receipt }, answer.batches))
    }
}

fn parameters_of(session: &Session, request: &SqlRequest) -> Result<Parameters> {
    Parameters::parse(&request.sql, request.parameters.as_deref().unwrap_or_default(), &session.scope().zone)
}

/// Refuses a script before any of it runs, if its session may not write or its request does not suit it.
fn check_may_run_script(
    session: &Session,
    request: &SqlRequest,
    options: &SessionOptions,
    statements: &[Statement],
) -> Result<()> {
    // A transaction begins only in a session that may write.
    Transaction::begin(session.clone())?;
    if request.read_only {
        return Err(ErrorKind::Denied.error("the request is read_only, and this is no query; in Python, use execute"));
    }
    if request.wait.is_some() || request.before_transaction.is_some() || options.log_versions.is_some() {
        return Err(Error::invalid("wait, before_transaction and log_versions are for a lone query"));
    }
    match statements.last() {
        Some(Statement::Session(SessionChange::Database(_) | SessionChange::Schema(_))) => {
            return Err(Error::invalid("USE holds to the end of its request; for later ones, set their database"));
        }
        Some(Statement::Session(SessionChange::TimeZone(Some(_)))) => {
            return Err(Error::invalid(
                "TIMEZONE holds to the end of its request; for later ones, set their time_zone",
            ));
        }
        _ => {}
    }
    if leaves_transaction_open(statements) && request.transaction == TransactionUse::SelfContained {
        return Err(Error::invalid(
            r#"BEGIN has no COMMIT; send both in one script, or set "transaction": "" to keep it open"#,
        ));
    }
    Ok(())
}
