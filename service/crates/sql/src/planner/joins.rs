//! Joins two relations, with `ON`, `USING` or no condition.

use datafusion::logical_expr::{Expr, JoinType, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator};
use snapflight_core::{Error, Result};

use super::binder::Binder;
use super::decorrelation::{Decorrelated, decorrelate};
use super::nodes::{self, unsupported};
use super::relation::{NamedValue, Relation, RowOrder};
use super::scope::{Scope, find};
use super::subqueries::Subqueries;
use crate::operators::choice::coalesce;
use crate::operators::comparison::compare;
use crate::syntax::table_references::last_part;

#[derive(Clone, Copy)]
pub struct JoinClause<'a> {
    pub join_type: JoinType,
    pub constraint: &'a JoinConstraint,
}

impl<'a> JoinClause<'a> {
    /// What a comma between two tables stands for.
    pub const CROSS: JoinClause<'static> = JoinClause { join_type: JoinType::Inner, constraint: &JoinConstraint::None };

    pub fn of(operator: &'a JoinOperator) -> Result<Self> {
        use JoinOperator::{
            CrossJoin, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightOuter, StraightJoin,
        };
        let (join_type, constraint) = match operator {
            Join(constraint) | Inner(constraint) | CrossJoin(constraint) | StraightJoin(constraint) => {
                (JoinType::Inner, constraint)
            }
            Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
            Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
            FullOuter(constraint) => (JoinType::Full, constraint),
            LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
            LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
            _ => return Err(unsupported("this kind of join")),
        };
        Ok(Self { join_type, constraint })
    }
}

/// If `is_lateral`, the right side may refer to the columns of the left.
pub fn join(
    scope: Scope<'_>,
    mut left: Relation,
    clause: JoinClause<'_>,
    mut right: Relation,
    is_lateral: bool,
) -> Result<Relation> {
    let context = scope.context;
    let JoinClause { join_type, constraint } = clause;
    let mut conditions = Vec::new();
    if is_lateral {
        let Decorrelated { plan, condition } = decorrelate(context, &left.plan, right.plan)?;
        if condition.is_some() && matches!(join_type, JoinType::Right | JoinType::Full) {
            return Err(Error::invalid("LATERAL cannot refer to the left side of a RIGHT JOIN or a FULL JOIN"));
        }
        right.plan = plan;
        conditions.extend(condition);
    }
    let left_values = matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti).then(|| left.values.clone());
    let shared_names = shared_names(constraint, &left, &right);
    let mut values =
        merge_shared(scope, &shared_names, join_type, [&mut left.values, &mut right.values], &mut conditions)?;
    if join_type == JoinType::Right && !shared_names.is_empty() {
        // MySQL lists the columns of such a join as those of the LEFT JOIN that it stands for.
        values.append(&mut right.values);
    }
    values.append(&mut left.values);
    values.append(&mut right.values);

    let mut after_join = Subqueries::default();
    let mut late_condition = None;
    if let JoinConstraint::On(condition) = constraint {
        let (condition, subqueries) = bind_condition(scope, &values, condition)?;
        if join_type == JoinType::Inner && !subqueries.0.is_empty() {
            (after_join, late_condition) = (subqueries, Some(condition));
        } else {
            join_to_sides(scope, subqueries, &mut left, &mut right)?;
            conditions.push(condition);
        }
    }
    let is_over_series = left.order.is_over_series || right.order.is_over_series;
    let mut order = RowOrder { keys: left.order.keys, is_over_series, ..RowOrder::default() };
    if left_values.is_none() {
        order.keys.extend(right.order.keys);
    }
    // Columns are known by their names, so the sides can change places.
    let plan = match join_type {
        JoinType::Right => nodes::join(right.plan, JoinType::Left, left.plan, conditions)?,
        _ => nodes::join(left.plan, join_type, right.plan, conditions)?,
    };
    let plan = nodes::filter(after_join.join_to(context, plan)?, late_condition)?;
    Ok(Relation::new(plan, left_values.unwrap_or(values), order))
}

fn bind_condition(scope: Scope<'_>, values: &[NamedValue], condition: &ast::Expr) -> Result<(Expr, Subqueries)> {
    let no_order = RowOrder::default();
    let mut binder = Binder::new(scope, values, &no_order);
    Ok((binder.condition(condition)?, binder.into_subqueries("ON")?))
}

/// The condition of an outer join cannot be tested afterwards, so each subquery is joined to the side that it uses.
fn join_to_sides(scope: Scope<'_>, subqueries: Subqueries, left: &mut Relation, right: &mut Relation) -> Result<()> {
    for subquery in subqueries.0 {
        let mut used = subquery.references()?;
        used.extend(subquery.operands.iter().flat_map(|operand| operand.expr.column_refs()).cloned());
        let uses = |side: &Relation| used.iter().any(|column| side.plan.schema().has_column(column));
        let side = match (uses(left), uses(right)) {
            (true, true) => return Err(unsupported("a subquery that refers to both sides of an outer join in its ON")),
            (false, true) => &mut *right,
            (_, false) => &mut *left,
        };
        side.plan = Subqueries(vec![subquery]).join_to(scope.context, std::mem::take(&mut side.plan))?;
    }
    Ok(())
}

fn shared_names(constraint: &JoinConstraint, left: &Relation, right: &Relation) -> Vec<String> {
    match constraint {
        JoinConstraint::Using(names) => names.iter().map(|name| last_part(name).to_owned()).collect(),
        JoinConstraint::Natural => {
            let is_in_right =
                |name: &String| right.values.iter().any(|value| !value.needs_table && value.name == *name);
            left.values
                .iter()
                .filter(|value| !value.needs_table)
                .map(|value| value.name.clone())
                .filter(is_in_right)
                .collect()
        }
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
    }
}

/// Adds a condition for each column of `USING`, and returns the values that their bare names stand for from now on.
fn merge_shared(
    scope: Scope<'_>,
    names: &[String],
    join_type: JoinType,
    [left, right]: [&mut Vec<NamedValue>; 2],
    conditions: &mut Vec<Expr>,
) -> Result<Vec<NamedValue>> {
    let calls = scope.calls();
    // MySQL lists them in the order of the first table, whatever that of `USING`.
    let mut names: Vec<&String> = names.iter().collect();
    let first = if join_type == JoinType::Right { &*right } else { &*left };
    names.sort_by_key(|name| first.iter().position(|value| !value.needs_table && value.name == **name));
    let mut merged = Vec::new();
    for name in names {
        let missing = || Error::invalid(format!("column {name} of USING is not on both sides of the join"));
        let of_left = find(left, None, name)?.ok_or_else(missing)?.clone();
        let of_right = find(right, None, name)?.ok_or_else(missing)?.clone();
        of_left.assumption.iter().chain(&of_right.assumption).for_each(|assumption| scope.context.assume(assumption));
        conditions.push(compare(of_left.value.clone(), Operator::Eq, of_right.value.clone(), calls)?);
        let value = match join_type {
            JoinType::Right => of_right.value,
            JoinType::Full => coalesce(vec![of_left.value, of_right.value], calls)?,
            _ => of_left.value,
        };
        merged.push(NamedValue::new(name.clone(), value));
        left.iter_mut()
            .chain(right.iter_mut())
            .filter(|value| value.name == *name)
            .for_each(|value| value.needs_table = true);
    }
    Ok(merged)
}
