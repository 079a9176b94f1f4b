//! Runs one SQL statement.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider,
};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement as Planned;
use datafusion::sql::sqlparser::ast::{Expr, Statement, Value, ValueWithSpan, visit_expressions_mut};
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::read::{Answer, Receipt, Session, When};
use snapflight_engine::request::{Json, Request};

pub use crate::dialect::count_parameters;
use crate::errors::from_datafusion;
use crate::mysql::{Operators, Rewriter};
use crate::names::Spellings;
use crate::travel::{Mention, Resolver, take_mentions};
use crate::{dates, dialect, parameters, series_aggregate};

const CATALOG: &str = "snapflight";
const SCHEMA: &str = "query";

pub struct Sql {
    /// Functions, options and the memory pool. It has no tables.
    base: SessionState,
}

impl Sql {
    /// `memory` is for the sorts, joins and aggregates of all queries together.
    pub fn new(memory: u64) -> Result<Self> {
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
        dates::functions().try_for_each(|function| base.register_udf(function).map(drop)).map_err(Error::internal)?;
        Ok(Self { base })
    }

    /// Answers a request that has `sql`.
    pub async fn answer(&self, session: &Session, request: &Request) -> Result<Answer> {
        let parameters = request.parameters.as_deref().unwrap_or_default();
        Ok(self.run(session, request, Some(parameters)).await?.limited(request.limit))
    }

    /// The columns of a statement whose parameters are not known yet.
    pub async fn describe(&self, session: &Session, request: &Request) -> Result<Arc<Schema>> {
        Ok(self.run(session, request, None).await?.schema)
    }

    async fn run(&self, session: &Session, request: &Request, parameters: Option<&[Json]>) -> Result<Answer> {
        let sql = request.sql.as_deref().unwrap_or_default();
        let (mut statement, mut spellings) = (dialect::parse(sql)?, Spellings::default());
        match &mut statement {
            Statement::Query(query) => spellings.name_outputs(query),
            Statement::Explain { statement, .. } if matches!(**statement, Statement::Query(_)) => {}
            Statement::ShowTables { .. } => {
                return session.answer(&Request { tables: Some(true), ..Request::default() }).await;
            }
            Statement::ExplainTable { table_name, .. } => {
                let parts: Vec<&str> =
                    table_name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
                return session.answer(&Request { describe: Some(parts.join(".")), ..Request::default() }).await;
            }
            _ => {
                return Err(Error::invalid("only queries can be run: SELECT, WITH, EXPLAIN, SHOW TABLES and DESCRIBE"));
            }
        }
        bind(&mut statement, count_parameters(sql)?, parameters, &session.scope().zone)?;
        let plain = session.when(request).await?;
        let rewriter = Rewriter { now: now(session, &plain), zone: &session.scope().zone };
        let (receipt, describing) = (Receipt::new(session), parameters.is_none());
        let mut resolver =
            Resolver { session, state: &self.base, rewriter: &rewriter, plain, describing, spellings, receipt };

        let tables = Arc::new(MemorySchemaProvider::new());
        for mention in take_mentions(&mut statement, &self.base)? {
            tables
                .register_table(mention.registered.clone(), resolver.resolve(&mention).await?)
                .map_err(from_datafusion)?;
        }
        // A name that a WITH clause also defines is a table only where that definition is out of scope.
        let planned = Planned::Statement(Box::new(statement.clone()));
        for name in self.base.resolve_table_references(&planned).map_err(from_datafusion)? {
            let mention = Mention::bare(&name.table().to_lowercase());
            if !tables.table_exist(&mention.registered) && session.table(&mention.registered).is_ok() {
                tables
                    .register_table(mention.registered.clone(), resolver.resolve(&mention).await?)
                    .map_err(from_datafusion)?;
            }
        }
        let Resolver { mut spellings, receipt, .. } = resolver;
        spellings.lower(&mut statement);
        crate::using::qualify(&mut statement);
        rewriter.rewrite(&mut statement)?;
        self.execute(tables, statement, &spellings, receipt).await.map_err(from_datafusion)
    }

    async fn execute(
        &self,
        tables: Arc<dyn SchemaProvider>,
        statement: Statement,
        spellings: &Spellings,
        receipt: Receipt,
    ) -> datafusion::error::Result<Answer> {
        let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
        catalog.register_schema(SCHEMA, tables)?;
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
        let mut state = self.base.clone();
        state.register_catalog_list(Arc::new(catalogs));

        let logical = state.statement_to_plan(Planned::Statement(Box::new(statement))).await?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&logical)?;
        let rewritten = series_aggregate::rewrite(&state, state.optimize(&logical)?)?;
        let physical = match rewritten.transformed {
            true => state.create_physical_plan(&rewritten.data).await?,
            false => state.query_planner().create_physical_plan(&rewritten.data, &state).await?,
        };
        let field =
            |field: &Arc<Field>| Field::new(spellings.spelled(field.name()), on_the_wire(field.data_type()), true);
        let schema = Arc::new(Schema::new(physical.schema().fields().iter().map(field).collect::<Vec<_>>()));
        let outgoing = Arc::clone(&schema);
        let convert = move |batch: RecordBatch| {
            let columns =
                batch.columns().iter().zip(outgoing.fields()).map(|(column, field)| cast(column, field.data_type()));
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&outgoing), columns.collect::<Result<_, _>>()?, &options)?)
        };
        let batches = stream::once(async move { execute_stream(physical, state.task_ctx()) }).try_flatten();
        Ok(Answer::new(&schema, receipt, batches.map(move |batch| convert(batch.map_err(from_datafusion)?)).boxed()))
    }
}

/// A view array would carry the bytes of rows that were filtered out, and not every client reads dictionaries.
fn on_the_wire(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => on_the_wire(values),
        DataType::List(item) => {
            DataType::List(Arc::new((**item).clone().with_data_type(on_the_wire(item.data_type()))))
        }
        other => other.clone(),
    }
}

/// Under a pin the clock stands at the end of the pinned log, so that a rerun sees the same `now()`.
fn now(session: &Session, plain: &When) -> Instant {
    let scope = session.scope();
    let pinned = || scope.pin.as_ref().and_then(|_| session.tables().iter().map(|table| session.now(table)).max());
    let stated = if let When::One(moment) = plain { Some(moment.at) } else { scope.as_of };
    stated.or_else(pinned).unwrap_or_else(|| Instant::floor(jiff::Timestamp::now())).min(scope.ceiling)
}

/// With no `parameters`, each one is null.
fn bind(
    statement: &mut Statement,
    expected: usize,
    parameters: Option<&[Json]>,
    zone: &jiff::tz::TimeZone,
) -> Result<()> {
    let values = match parameters {
        None => vec![Expr::value(Value::Null); expected],
        Some(given) if given.len() == expected => {
            given.iter().map(|value| parameters::expression(value, zone)).collect::<Result<_>>()?
        }
        Some(given) => {
            return Err(Error::invalid(format!("the query has {expected} parameters, and {} were given", given.len())));
        }
    };
    let outcome = visit_expressions_mut(statement, |expr| {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) = expr {
            match dialect::parameter_number(mark).and_then(|number| values.get(number - 1)) {
                Some(value) => *expr = value.clone(),
                None => return ControlFlow::Break(Error::invalid(format!("{mark} is no parameter; write ? or $1"))),
            }
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}
