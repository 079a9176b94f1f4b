//! The transaction that a statement writes to, and the queries that it runs there.

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::sql::sqlparser::ast::Statement;
use futures::future::BoxFuture;
use snapflight_core::{Instant, Result};
use snapflight_engine::managed::{Stages, Transaction};
use snapflight_engine::read::{Receipt, Session, When};

use super::environment::Environment;
use crate::catalog::lookup::object_key;
use crate::query::lineage::Lineage;
use crate::query::providers::NamedTable;
use crate::query::resolver::{Resolver, TracedAnswer};
use crate::query::scope::{Purpose, QueryScope};
use crate::syntax::parameters::Parameters;

/// What is the same for all statements of a script.
#[derive(Clone, Copy)]
pub struct ScriptInputs<'a> {
    pub environment: &'a Environment,
    /// The state that queries run in, whose pool limits their memory.
    pub state: &'a SessionState,
    pub parameters: &'a Parameters,
}

/// What a statement that changes something has to work with.
pub struct StatementContext<'a> {
    pub inputs: ScriptInputs<'a>,
    pub transaction: Transaction,
    /// The database of bare names.
    pub database: Option<String>,
    /// What `now()` is throughout the statement.
    pub now: Instant,
    /// The receipts of the statement's queries so far, merged.
    pub receipt: Receipt,
    /// The lineage of the tables that the statement supplies to its own queries.
    pub supplied_lineage: Lineage,
}

impl<'a> StatementContext<'a> {
    pub fn new(inputs: ScriptInputs<'a>, transaction: Transaction, database: Option<String>) -> Self {
        let now = inputs.environment.engine.clock().now();
        Self {
            inputs,
            receipt: Receipt::new(transaction.base()),
            transaction,
            database,
            now,
            supplied_lineage: Lineage::default(),
        }
    }

    /// A session that shows what the transaction has written so far.
    pub fn session(&mut self) -> Result<Session> {
        Ok(self.transaction.view()?.in_database(self.database.as_deref()))
    }

    /// The scope of a query that sees what the transaction has written so far.
    pub fn query_scope(&mut self) -> Result<QueryScope<'a>> {
        Ok(QueryScope {
            session: self.session()?,
            stream_session: self.transaction.base().clone(),
            state: self.inputs.state,
            now: self.now,
            default_time: When::Now,
            excluded_transaction: None,
            parameters: self.inputs.parameters,
            purpose: Purpose::Write,
            threads_if_large: None,
        })
    }

    /// Runs a query. The streams that it names are consumed, whether or not any of their rows is used.
    pub fn query(&mut self, query: Statement) -> BoxFuture<'_, Result<TracedAnswer>> {
        self.query_over(query, &[])
    }

    /// Runs a query that may also read some tables of the statement's own.
    pub fn query_over<'s>(
        &'s mut self,
        query: Statement,
        tables: &'s [NamedTable],
    ) -> BoxFuture<'s, Result<TracedAnswer>> {
        Box::pin(async move {
            let mut resolver = Resolver::new(self.query_scope()?);
            for table in tables {
                resolver.supply(table.clone());
            }
            let mut rows = resolver.traced_answer(query, self.supplied_lineage.clone()).await?;
            if self.is_dry_run() {
                rows.answer.batches = Box::pin(futures::stream::empty());
                return Ok(rows);
            }
            for stream in resolver.consumed_streams() {
                self.transaction.put(&object_key(&stream.name), stream)?;
            }
            self.receipt.merge(&rows.answer.receipt);
            Ok(rows)
        })
    }

    /// Whether the statement is only being planned. Its queries then give no rows, and it must touch no file.
    pub fn is_dry_run(&self) -> bool {
        self.transaction.base().is_dry_run()
    }

    pub fn stages(&self) -> &'a Stages {
        self.inputs.environment.engine.stages()
    }

    /// The bytes that the statement's queries may hold, if there is a limit.
    pub fn memory_limit(&self) -> Option<usize> {
        match self.inputs.state.runtime_env().memory_pool.memory_limit() {
            MemoryLimit::Finite(bytes) => Some(bytes),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        }
    }
}
