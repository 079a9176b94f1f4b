//! Builds the nodes of a plan. Their columns are resolved already, so DataFusion's builder has nothing to add.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, NullEquality};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, Sort,
    SortExpr, Union, lit,
};
use snapflight_core::{Error, Result};

use crate::errors::from_datafusion;

/// An expression, and the column that is to hold its value.
#[derive(Clone)]
pub struct Computed {
    pub expr: Expr,
    pub column: Column,
}

impl Computed {
    pub fn aliased(self) -> Expr {
        match &self.expr {
            Expr::Column(same) if *same == self.column => self.expr,
            _ => self.expr.alias_qualified(self.column.relation, self.column.name),
        }
    }
}

pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is not supported"))
}

pub fn one_row() -> Result<LogicalPlan> {
    LogicalPlanBuilder::empty(true).build().map_err(from_datafusion)
}

pub fn filter(input: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let Some(predicate) = conjunction(conditions) else { return Ok(input) };
    Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter).map_err(from_datafusion)
}

pub fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection).map_err(from_datafusion)
}

/// Adds columns to those that a plan has.
pub fn extend(input: LogicalPlan, added: Vec<Computed>) -> Result<LogicalPlan> {
    if added.is_empty() {
        return Ok(input);
    }
    let kept = input.schema().columns().into_iter().map(Expr::Column);
    project(input, kept.chain(added.into_iter().map(Computed::aliased)).collect())
}

pub fn join(left: LogicalPlan, join_type: JoinType, right: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let condition = conjunction(conditions).or_else(|| (join_type != JoinType::Inner).then(|| lit(true)));
    let (left, right) = (Arc::new(left), Arc::new(right));
    let nulls = NullEquality::NullEqualsNothing;
    let join = Join::try_new(left, right, Vec::new(), condition, join_type, JoinConstraint::On, nulls, false);
    join.map(LogicalPlan::Join).map_err(from_datafusion)
}

pub fn aggregate(input: LogicalPlan, groups: Vec<Expr>, aggregates: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), groups, aggregates).map(LogicalPlan::Aggregate).map_err(from_datafusion)
}

pub fn windows(input: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::window_plan(input, calls).map_err(from_datafusion)
}

pub fn sort(input: LogicalPlan, keys: Vec<SortExpr>) -> LogicalPlan {
    if keys.is_empty() { input } else { LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(input), fetch: None }) }
}

pub fn limit(input: LogicalPlan, skip: usize, fetch: Option<usize>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(input).limit(skip, fetch).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
}

/// The inputs have the same names and types.
pub fn union(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let inputs = inputs.into_iter().map(Arc::new).collect();
    Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union).map_err(from_datafusion)
}

/// Replaces the outermost parts of an expression for which `replacement` gives one.
pub fn replace(expr: &mut Expr, replacement: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Result<()> {
    let replaced = std::mem::take(expr).transform_down(|part| {
        Ok(match replacement(&part) {
            Some(other) => Transformed::new(other, true, datafusion::common::tree_node::TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    *expr = replaced.data().map_err(from_datafusion)?;
    Ok(())
}
