//! Everything that a query can call: DataFusion's functions, and ours in the place of those of the same names.

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use snapflight_core::{Error, Result};

use super::operators::MySqlOperators;
use super::{dates, json_path, md5};

/// Builds a state that has all functions and operators.
pub fn build_with_functions(builder: SessionStateBuilder) -> Result<SessionState> {
    let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(MySqlOperators)];
    planners.extend(SessionStateDefaults::default_expr_planners());
    let mut state = builder
        .with_expr_planners(planners)
        .with_scalar_functions(SessionStateDefaults::default_scalar_functions())
        .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .build();
    for function in dates::functions().chain([json_path::function(), md5::function()]) {
        state.register_udf(Arc::new(function)).map_err(Error::internal)?;
    }
    Ok(state)
}
