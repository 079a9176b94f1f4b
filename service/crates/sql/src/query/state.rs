//! DataFusion's state: its options, functions and memory pool. It has no tables until a query is given its own.

use std::borrow::Borrow;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use snapflight_core::{Error, Result};

use super::providers::NamedTable;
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
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
        .set_str("datafusion.sql_parser.default_null_ordering", "nulls_min")
        .set_bool("datafusion.execution.use_row_number_estimates_to_optimize_partitioning", true)
        // The scans take the filters of joins alone, and not those of sorts and aggregates.
        .set_bool("datafusion.optimizer.enable_topk_dynamic_filter_pushdown", false)
        .set_bool("datafusion.optimizer.enable_aggregate_dynamic_filter_pushdown", false)
        .set_usize("datafusion.optimizer.hash_join_inlist_pushdown_max_distinct_values", JOIN_KEYS_AS_FILTER)
        .set_str("datafusion.execution.time_zone", "UTC");
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0).build_arc().map_err(Error::internal)?;
    build_with_functions(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime))
}

/// A copy of a state that knows some tables, and no others.
pub fn with_tables(state: &SessionState, tables: Vec<NamedTable>) -> datafusion::error::Result<SessionState> {
    let schema = MemorySchemaProvider::new();
    for table in tables {
        schema.register_table(table.name, table.provider)?;
    }
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(SCHEMA, Arc::new(schema))?;
    let catalogs = MemoryCatalogProviderList::new();
    catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(catalogs));
    Ok(state)
}
