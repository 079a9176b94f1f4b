//! `WHERE`, `ORDER BY` and `LIMIT`.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, SortExpr};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, LimitClause, OrderByExpr, UnaryOperator};
use snapflight_core::{Error, Result};

use super::binder::{Binder, ordered_by, position_of};
use super::nodes::{self, Computed, unsupported};
use super::relation::{NamedValue, Relation, RowOrder, Sorting};
use super::scope::{Scope, find};
use super::subqueries::{Comparison, filter_by_existence};
use crate::operators::constant::value_of;
use crate::types::Typed;

/// No table has this many rows, and DataFusion can add two such counts.
const ALL_ROWS: u64 = 1 << 60;

/// A subquery that has to have a row, or none, for a row to pass.
struct Existence {
    join_type: JoinType,
    subquery: LogicalPlan,
    /// The outer values that `IN` compares, which the subquery refers to by their columns.
    operands: Vec<Computed>,
}

pub fn filter_rows(scope: Scope<'_>, mut input: Relation, condition: &ast::Expr) -> Result<Relation> {
    let context = scope.context;
    let mut binder = Binder::new(scope, &input.values, &input.order);
    let mut plain = Vec::new();
    let mut with_subqueries = Vec::new();
    let mut existences = Vec::new();
    for part in conjuncts(condition) {
        let subqueries_before = binder.subqueries.0.len();
        if let Some(existence) = existence(scope, &mut binder, &input.values, part)? {
            existences.push(existence);
            continue;
        }
        let condition = binder.condition(part)?;
        let has_subquery = binder.subqueries.0.len() > subqueries_before;
        if has_subquery { &mut with_subqueries } else { &mut plain }.push(condition);
    }
    let subqueries = binder.into_subqueries("WHERE")?;
    input
        .order
        .keys
        .retain(|key| !plain.iter().flat_map(split_conjunction).any(|condition| fixes(condition, &key.expr)));

    // The plain conditions come first, so that a subquery is computed only for the rows that pass them.
    let mut plan = nodes::filter(subqueries.join_to(context, nodes::filter(input.plan, plain)?)?, with_subqueries)?;
    for Existence { join_type, subquery, operands } in existences {
        plan = filter_by_existence(context, nodes::extend(plan, operands)?, join_type, subquery)?;
    }
    Ok(Relation { plan, ..input })
}

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    let mut parts = Vec::new();
    let mut pending = vec![condition];
    while let Some(part) = pending.pop() {
        match part {
            ast::Expr::Nested(inner) => pending.push(inner),
            ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, &**left]),
            other => parts.push(other),
        }
    }
    parts
}

/// Whether all rows that meet a condition have the same value of a key.
fn fixes(condition: &Expr, key: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if **left == *key && value_of(right).is_some())
}

/// The conditions that a semi-join or an anti-join can test.
fn existence(
    scope: Scope<'_>,
    binder: &mut Binder<'_>,
    values: &[NamedValue],
    mut condition: &ast::Expr,
) -> Result<Option<Existence>> {
    let mut is_negated = false;
    loop {
        match condition {
            ast::Expr::Nested(inner) => condition = inner,
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => {
                condition = expr;
                is_negated = !is_negated;
            }
            ast::Expr::Exists { subquery, negated } => {
                let join_type = if is_negated == *negated { JoinType::LeftSemi } else { JoinType::LeftAnti };
                let subquery = scope.plan_subquery(subquery, values)?.plan;
                return Ok(Some(Existence { join_type, subquery, operands: Vec::new() }));
            }
            ast::Expr::InSubquery { expr, subquery, negated } if is_negated == *negated => {
                let left = binder.row(expr)?;
                let rows = binder.subquery(subquery)?;
                let Comparison { operands, condition } = Comparison::new(scope.context, left, Operator::Eq, &rows)?;
                let subquery = nodes::filter(rows.plan, [condition])?;
                return Ok(Some(Existence { join_type: JoinType::LeftSemi, subquery, operands }));
            }
            _ => return Ok(None),
        }
    }
}

/// A key of `ORDER BY` or `DISTINCT ON`. A position or a bare name is looked for in the select list first.
pub fn output_or_expression(scope: Scope<'_>, binder: &mut Binder<'_>, key: &ast::Expr) -> Result<Typed> {
    let mut bare = key;
    while let ast::Expr::Nested(inner) = bare {
        bare = inner;
    }
    let quoted_name = binder.quoted_name(bare);
    let output = match (position_of(key, binder.aliases.len())?, quoted_name.as_ref().unwrap_or(bare)) {
        (Some(index), _) => Some(&binder.aliases[index]),
        (None, ast::Expr::Identifier(name)) => find(binder.aliases, None, &name.value)?,
        _ => None,
    };
    let Some(output) = output else { return binder.bind(key) };
    output.assumption.iter().for_each(|assumption| scope.context.assume(assumption));
    scope.context.count_repeated(&output.value.expr)?;
    Ok(output.value.clone())
}

/// `prepare` is applied to each value before its sort key is made.
pub fn sort_keys(
    scope: Scope<'_>,
    binder: &mut Binder<'_>,
    keys: &[OrderByExpr],
    prepare: &dyn Fn(Typed) -> Result<Typed>,
) -> Result<Vec<SortExpr>> {
    let mut bound = Vec::new();
    for key in keys {
        let value = prepare(output_or_expression(scope, binder, &key.expr)?)?;
        bound.push(ordered_by(scope, value, key)?);
    }
    Ok(bound)
}

/// `ORDER BY` after a union, or after a query in parentheses.
pub fn order_results(scope: Scope<'_>, rows: Relation, keys: &[OrderByExpr]) -> Result<Relation> {
    if keys.is_empty() {
        return Ok(rows);
    }
    let mut binder = Binder::new(scope, &rows.values, &rows.order);
    binder.aliases = &rows.values;
    let keys = sort_keys(scope, &mut binder, keys, &Ok)?;
    let plan = binder.into_subqueries("the ORDER BY of a union")?.join_to(scope.context, rows.plan)?;
    let order = RowOrder { keys: rows.order.after(keys), sorting: Sorting::Wanted, ..rows.order };
    Ok(Relation { plan, order, ..rows })
}

pub fn limit_rows(scope: Scope<'_>, mut rows: Relation, query: &ast::Query) -> Result<Relation> {
    let (skip, mut fetch) = match &query.limit_clause {
        None => (None, None),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
        Some(LimitClause::LimitOffset { limit, offset, .. }) => {
            (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
        }
    };
    if let Some(clause) = &query.fetch {
        if clause.with_ties || clause.percent || clause.quantity.is_none() {
            return Err(unsupported(clause));
        }
        fetch = clause.quantity.as_ref();
    }
    let skip = row_count(scope, skip)?.unwrap_or(0);
    let fetch = row_count(scope, fetch)?.filter(|count| *count < ALL_ROWS as usize);
    if skip == 0 && fetch.is_none() {
        return Ok(rows);
    }
    // Pages that are asked for one by one must not overlap.
    if rows.order.sorting != Sorting::Open || scope.context.orders_every_limit || skip > 0 {
        rows = rows.sorted();
    }
    let has_one_row_at_most = rows.has_one_row_at_most || fetch.is_some_and(|count| count <= 1);
    Ok(Relation { plan: nodes::limit(rows.plan, skip, fetch)?, has_one_row_at_most, is_stored: true, ..rows })
}

/// A null, which an unknown parameter also is, stands for no limit.
fn row_count(scope: Scope<'_>, count: Option<&ast::Expr>) -> Result<Option<usize>> {
    let Some(count) = count else { return Ok(None) };
    let no_order = RowOrder::default();
    let value = value_of(&Binder::new(scope, &[], &no_order).bind(count)?.expr);
    match value.map(|value| value.cast_to(&arrow::datatypes::DataType::UInt64)) {
        Some(Ok(ScalarValue::UInt64(count))) => Ok(count.map(|count| count.min(ALL_ROWS) as usize)),
        _ => Err(Error::invalid(format!("LIMIT and OFFSET take a count of rows, and not {count}"))),
    }
}
