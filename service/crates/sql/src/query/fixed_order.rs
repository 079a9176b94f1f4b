//! Makes a plan of DataFusion's planner give the same rows in the same order each time, as a pin promises.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, Sort};

/// Wherever the query leaves an order open, the rows' own values decide it.
pub fn in_fixed_order(plan: LogicalPlan) -> Result<LogicalPlan> {
    if matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
        return Ok(plan);
    }
    with_fixed_limits(plan).map(sorted)
}

/// Has each `LIMIT` take the same rows each time.
pub fn with_fixed_limits(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| {
        Ok(match node {
            LogicalPlan::Sort(sort) => Transformed::yes(with_all_columns(sort)),
            LogicalPlan::Limit(limit) => {
                let input = Arc::new(sorted(Arc::unwrap_or_clone(limit.input)));
                Transformed::yes(LogicalPlan::Limit(Limit { input, ..limit }))
            }
            other => Transformed::no(other),
        })
    });
    plan.data()
}

fn sorted(plan: LogicalPlan) -> LogicalPlan {
    if is_sorted(&plan) || plan.schema().fields().is_empty() {
        return plan;
    }
    with_all_columns(Sort { expr: Vec::new(), input: Arc::new(plan), fetch: None })
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Projection(projection) => is_sorted(&projection.input),
        LogicalPlan::Limit(limit) => is_sorted(&limit.input),
        _ => false,
    }
}

fn with_all_columns(mut sort: Sort) -> LogicalPlan {
    for column in sort.input.schema().columns().into_iter().map(Expr::Column) {
        if sort.expr.iter().all(|key| key.expr != column) {
            sort.expr.push(column.sort(true, true));
        }
    }
    LogicalPlan::Sort(sort)
}
