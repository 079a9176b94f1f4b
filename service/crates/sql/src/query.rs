//! The way in: a request's SQL, be it one query or a script.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Receipt, Session};
use snapflight_engine::request::{Headers, Json, Request};

use crate::mysql::Operators;
use crate::resolver::{CATALOG, Resolver, SCHEMA};
use crate::script::{Kept, Script, Turns};
use crate::statement::{self, Statement};
use crate::{Warehouse, dates, json_path, parameters, snowflake};

pub struct Sql {
    /// Functions, options and the memory pool. It has no tables.
    pub(crate) base: SessionState,
    pub(crate) memory: usize,
    pub(crate) warehouses: Vec<Warehouse>,
    pub(crate) turns: Turns,
    kept: Kept,
}

impl Sql {
    /// `memory` is for the sorts, joins and aggregates of all queries together.
    pub fn new(memory: u64, warehouses: Vec<Warehouse>) -> Result<Self> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, SCHEMA)
            .with_create_default_catalog_and_schema(false)
            .with_batch_size(16_384)
            .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
            .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
            .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
            .set_str("datafusion.sql_parser.default_null_ordering", "nulls_min")
            .set_str("datafusion.execution.time_zone", "UTC");
        let runtime =
            RuntimeEnvBuilder::new().with_memory_limit(memory as usize, 1.0).build_arc().map_err(Error::internal)?;
        let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(Operators)];
        planners.extend(SessionStateDefaults::default_expr_planners());
        let builder =
            SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_expr_planners(planners);
        let mut base = builder
            .with_scalar_functions(SessionStateDefaults::default_scalar_functions())
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions())
            .build();
        let mut own = dates::functions().chain([json_path::function(), snowflake::md5()]);
        own.try_for_each(|function| base.register_udf(function).map(drop)).map_err(Error::internal)?;
        Ok(Self { base, memory: memory as usize, warehouses, turns: Turns::default(), kept: Kept::default() })
    }

    /// Answers a request that has `sql`. A script makes a session of its own for each transaction.
    pub fn answer<'a>(
        &'a self,
        session: &'a Session,
        request: &'a Request,
        headers: &'a Headers,
    ) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let statements = statement::parse(request.sql.as_deref().unwrap_or_default())?;
            let parameters = request.parameters.as_deref().unwrap_or_default();
            let is_within = request.transaction.as_ref().is_some_and(|id| !id.is_empty());
            let answer = match statements.iter().all(Statement::only_reads) && !is_within {
                true => self.read(session, request, statements, Some(parameters)).await,
                false => Box::pin(self.run(session, (request, headers), &statements, parameters)).await,
            };
            Ok(answer?.limited(request.limit))
        })
    }

    /// The columns of a query whose parameters are not known yet. Anything else has none until it is run.
    pub fn describe<'a>(&'a self, session: &'a Session, request: &'a Request) -> BoxFuture<'a, Result<Arc<Schema>>> {
        Box::pin(async move {
            match statement::parse(request.sql.as_deref().unwrap_or_default())? {
                all if all.iter().all(Statement::only_reads) => {
                    Ok(self.read(session, request, all, None).await?.schema)
                }
                _ => Ok(Arc::new(Schema::empty())),
            }
        })
    }

    async fn read(
        &self,
        session: &Session,
        request: &Request,
        mut statements: Vec<Statement>,
        given: Option<&[Json]>,
    ) -> Result<Answer> {
        let query = match (statements.len(), statements.pop()) {
            (1, Some(Statement::Query(query))) => query,
            (1, Some(Statement::Listing(listing))) => return listing.answer(session).await,
            (count, _) => return Err(Error::invalid(format!("send one query, not {count}"))),
        };
        let parameters = parameters::values(request.sql.as_deref().unwrap_or_default(), given, &session.scope().zone)?;
        let resolver = Resolver::new(session.clone(), &self.base, session.when(request).await?);
        Resolver { describing: given.is_none(), parameters: &parameters, ..resolver }.answer(*query).await
    }

    async fn run(
        &self,
        session: &Session,
        (request, headers): (&Request, &Headers),
        statements: &[Statement],
        given: &[Json],
    ) -> Result<Answer> {
        session.scope().audit.iter().for_each(|audit| audit.describe("run statements that write".to_owned()));
        Transaction::begin(session.clone())?;
        if request.read_only == Some(true) {
            return Err(
                ErrorKind::Denied.error("the request is read_only, and this is no query; in Python, use execute")
            );
        }
        if request.wait.is_some() || request.before_transaction.is_some() || request.log_versions.is_some() {
            return Err(Error::invalid("wait, before_transaction and log_versions are for a lone query"));
        }
        if matches!(statements.last(), Some(Statement::Use(Some(_)))) {
            return Err(Error::invalid("USE holds to the end of its request; for later ones, set their database"));
        }
        let within = request.transaction.as_deref().filter(|id| !id.is_empty());
        let last_turn = statements.iter().rfind(|one| one.is_of_transaction());
        if matches!(last_turn, Some(Statement::Begin)) && request.transaction.is_none() {
            return Err(Error::invalid(
                r#"BEGIN has no COMMIT; send both in one script, or set "transaction": "" to keep it open"#,
            ));
        }
        let parameters =
            parameters::values(request.sql.as_deref().unwrap_or_default(), Some(given), &session.scope().zone)?;
        let mut script =
            Script::new(self, &self.base, session.engine(), (request, headers), session.scope().database.clone());
        (script.parameters, script.open) = (&parameters, within.map(|id| self.kept.take(id)).transpose()?);
        let outcome = script.run(statements, 0).await;
        let Some(open) = script.open.filter(|_| outcome.is_ok() || within.is_some()) else { return outcome };
        let id = within.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned);
        self.kept.keep(&id, open)?;
        outcome.map(|answer| {
            Answer::new(&answer.schema, Receipt { transaction: Some(id), ..answer.receipt }, answer.batches)
        })
    }
}
