//! Puts an unnest in the place of each subquery that stands for a FLATTEN. DataFusion cannot run a lateral join.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, ScalarValue, UnnestOptions, plan_err};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, cast, lit};

use super::elements::elements_function;
use crate::syntax::flatten::{COLUMNS, MARKER};

/// The names of the columns that are added to a FLATTEN's input on the way.
const ELEMENTS: &str = "#elements";
const SEQUENCE: &str = "#sequence";
/// The position of OUTER among the marker's arguments.
const OUTER: usize = 2;

pub fn plan_flatten(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|step| {
        let planned = match &step {
            LogicalPlan::Join(join) => plan_lateral(join)?,
            LogicalPlan::Projection(projection) => match marker_arguments(&step) {
                Some(arguments) if !arguments.iter().any(Expr::contains_outer) => {
                    let rows = unnested(LogicalPlan::clone(&projection.input), arguments.to_vec())?;
                    Some(rows.project(COLUMNS.map(|name| output(name).alias(name)))?.build()?)
                }
                _ => None,
            },
            _ => None,
        };
        Ok(planned.map_or_else(|| Transformed::no(step), Transformed::yes))
    })
    .data()
}

/// The arguments of the FLATTEN that a step stands for, if it does.
fn marker_arguments(step: &LogicalPlan) -> Option<&[Expr]> {
    let LogicalPlan::Projection(projection) = step else { return None };
    let [_, _, _, _, Expr::Alias(value), _] = &projection.expr[..] else { return None };
    match &*value.expr {
        Expr::ScalarFunction(call) if call.name() == MARKER => Some(&call.args),
        _ => None,
    }
}

/// The plan of a join whose right side is a FLATTEN of something on its left.
fn plan_lateral(join: &Join) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::SubqueryAlias(aliased) = &*join.right else { return Ok(None) };
    let LogicalPlan::Subquery(lateral) = &*aliased.input else { return Ok(None) };
    let Some(arguments) = marker_arguments(&lateral.subquery) else { return Ok(None) };
    let mut arguments = arguments.iter().cloned().map(without_outer_references).collect::<Result<Vec<_>>>()?;

    let condition = join.filter.clone().filter(|it| !matches!(it, Expr::Literal(ScalarValue::Boolean(Some(true)), _)));
    match join.join_type {
        JoinType::Inner if join.on.is_empty() => {}
        JoinType::Left if join.on.is_empty() && condition.is_none() && arguments.len() > OUTER => {
            arguments[OUTER] = lit(true);
        }
        _ => return plan_err!("FLATTEN follows a comma or an inner join; for an outer join, give it OUTER => TRUE"),
    }
    let of_left = join.left.schema().columns().into_iter().map(Expr::Column);
    let own = COLUMNS.map(|name| output(name).alias_qualified(Some(aliased.alias.clone()), name));
    let rows = unnested(Arc::unwrap_or_clone(Arc::clone(&join.left)), arguments)?.project(of_left.chain(own))?;
    match condition {
        Some(condition) => rows.filter(condition)?.build().map(Some),
        None => rows.build().map(Some),
    }
}

fn without_outer_references(argument: Expr) -> Result<Expr> {
    let to_column = |part| match part {
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
        other => Ok(Transformed::no(other)),
    };
    argument.transform(to_column).data()
}

/// Each row of `input` once for each of its elements, with the columns that [`output`] reads.
fn unnested(input: LogicalPlan, arguments: Vec<Expr>) -> Result<LogicalPlanBuilder> {
    let kept = input.schema().columns().into_iter().map(Expr::Column);
    let added = [Expr::Column(Column::from_name(SEQUENCE)), elements_function().call(arguments).alias(ELEMENTS)];
    LogicalPlanBuilder::from(input)
        .window([row_number().alias(SEQUENCE)])?
        .project(kept.chain(added))?
        .unnest_column_with_options(Column::from_name(ELEMENTS), UnnestOptions::new().with_preserve_nulls(false))?
        .unnest_column(Column::from_name(ELEMENTS))
}

fn output(name: &str) -> Expr {
    if name == "seq" {
        return cast(Expr::Column(Column::from_name(SEQUENCE)), DataType::Int64);
    }
    Expr::Column(Column::from_name(format!("{ELEMENTS}.{name}")))
}
