//! DataFusion's state: its options, functions and memory pool. It has no tables until a query is given its own.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, TaskContext};
use datafusion::prelude::SessionConfig;
use snapflight_core::{Error, Result};

use super::flatten::marker_function;
use super::plan_cache::PlanCache;
use super::providers::NamedTable;
use super::repeated_values::SharingPlanner;
use super::window_memory::MeterWindows;
use crate::functions::registry::build_with_functions;

const CATALOG: &str = "snapflight";
const SCHEMA: &str = "query";
const BATCH_ROWS: usize = 16_384;
/// A join hands up to this many keys of its smaller side to the scan of the other.
const JOIN_KEYS_AS_FILTER: usize = 2048;

/// A state that many can hold.
///
/// A `SessionState` can hold plans and syntax trees. It lies behind a trait object so that the compiler need not go
/// through all of their types to prove `Send` for each future that holds one of ours, in this crate and in its users.
#[derive(Clone)]
pub struct SharedState(Arc<dyn Borrow<SessionState> + Send + Sync>);

impl SharedState {
    pub fn new(state: SessionState) -> Self {
        Self(Arc::new(state))
    }

    pub fn get(&self) -> &SessionState {
        self.0.as_ref().borrow()
    }
}

/// `memory_bytes` is for the sorts, joins and aggregates of all queries together.
pub fn new_state(memory_bytes: usize) -> Result<SessionState> {
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_create_default_catalog_and_schema(false)
        .with_batch_size(BATCH_ROWS)
        .with_extension(Arc::new(PlanCache::new()))
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
        .set_str("datafusion.sql_parser.default_null_ordering", "nulls_min")
        .set_bool("datafusion.execution.use_row_number_estimates_to_optimize_partitioning", true)
        // The two planners differ on whether a CASE can be null, which matters to no aggregate.
        .set_bool("datafusion.execution.skip_physical_aggregate_schema_check", true)
        // The scans take the filters of joins alone, and not those of sorts and aggregates.
        .set_bool("datafusion.optimizer.enable_topk_dynamic_filter_pushdown", false)
        .set_bool("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", false)
        .set_usize("datafusion.optimizer.hash_join_inlist_pushdown_max_distinct_values", JOIN_KEYS_AS_FILTER)
        .set_str("datafusion.execution.time_zone", "UTC");
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).build_arc().map_err(Error::internal)?;
    let catalogs = catalogs().map_err(Error::internal)?;
    let builder = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_catalog_list(catalogs)
        .with_query_planner(Arc::new(SharingPlanner))
        .with_physical_optimizer_rule(Arc::new(MeterWindows));
    let mut state = build_with_functions(builder)?;
    state.register_udf(Arc::new(marker_function())).map_err(Error::internal)?;
    Ok(state)
}

/// Runs `planning` with the state's catalog holding some tables, and no others.
///
/// The tables belong to the calling task, because a copy of the state for each query would copy its every function.
pub async fn with_tables<T>(tables: Vec<NamedTable>, planning: impl Future<Output = T>) -> T {
    QUERY_TABLES.scope(tables, planning).await
}

/// What a query's operators run with. It has no functions, since a plan holds those that it calls.
pub fn task_context(state: &SessionState) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        None,
        String::new(),
        state.config().clone(),
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        Arc::clone(state.runtime_env()),
    ))
}

fn catalogs() -> datafusion::error::Result<Arc<dyn CatalogProviderList>> {
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(SCHEMA, Arc::new(QueryTables))?;
    let catalogs = MemoryCatalogProviderList::new();
    catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Ok(Arc::new(catalogs))
}

tokio::task_local! {
    static QUERY_TABLES: Vec<NamedTable>;
}

/// The one schema of the catalog. It has the tables of the query that the calling task is planning.
#[derive(Debug)]
struct QueryTables;

impl QueryTables {
    fn find(name: &str) -> Option<Arc<dyn TableProvider>> {
        let named = |tables: &Vec<NamedTable>| tables.iter().find(|table| table.name == name).cloned();
        Some(QUERY_TABLES.try_with(named).ok()??.provider)
    }
}

#[async_trait]
impl SchemaProvider for QueryTables {
    fn table_names(&self) -> Vec<String> {
        QUERY_TABLES.try_with(|tables| tables.iter().map(|table| table.name.clone()).collect()).unwrap_or_default()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        Ok(Self::find(name))
    }

    fn table_exist(&self, name: &str) -> bool {
        Self::find(name).is_some()
    }
}
