//! The functions and operators that are registered with DataFusion.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use snapflight_core::Result;
use strum::VariantArray;

use super::aggregates::joining::{self, Joining};
use super::late_binding::{self, Unwrapper};
use super::operators::MySqlOperators;
use super::{built_ins, json_path};

/// Builds a state that has all functions and operators.
pub fn build_with_functions(builder: SessionStateBuilder) -> Result<SessionState> {
    let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(Unwrapper), Arc::new(MySqlOperators)];
    planners.extend(SessionStateDefaults::default_expr_planners());
    Ok(builder
        .with_expr_planners(planners)
        .with_scalar_functions(scalar_functions())
        .with_aggregate_functions(aggregate_functions())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .build())
}

fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = vec![Arc::new(late_binding::wrapper()), Arc::new(json_path::function())];
    for function in SessionStateDefaults::default_scalar_functions() {
        if let Some(alias) = built_ins::SHADOWED.iter().find(|alias| alias[1..] == *function.name()) {
            functions.push(Arc::new(function.as_ref().clone().with_aliases([*alias])));
        } else if built_ins::has_scalar(function.name()) {
            functions.push(function);
        }
    }
    functions
}

fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let mut functions = SessionStateDefaults::default_aggregate_functions();
    functions.retain(|function| built_ins::has(function.name()));
    for joining in Joining::VARIANTS {
        functions.extend([false, true].map(|is_window| joining::function(*joining, is_window, None, DataType::Utf8)));
    }
    functions
}
