//! `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`, whose rows must first be given one type for each column.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::Values;
use snapflight_core::{Error, Result};

use super::binder::Binder;
use super::context::Context;
use super::grouping::Groups;
use super::nodes::{self, Computed, unsupported};
use super::relation::{NamedValue, Relation, RowOrder, ascending};
use super::scope::Scope;
use super::select::distinct;
use super::windows::row_number;
use crate::errors::from_datafusion;
use crate::operators::choice::{Unified, unify};
use crate::operators::conversion::as_shown;
use crate::operators::keys::{group_key, ordered_row_key, row_key};
use crate::types::{Coercibility, Collated, Kind, SqlType, Typed};

/// Rows of values in which each column has one type.
struct Table {
    rows: Vec<Vec<Expr>>,
    types: Vec<SqlType>,
}

impl Table {
    fn unify(context: &Context<'_>, rows: Vec<Vec<Typed>>) -> Result<Self> {
        let width = rows.first().map_or(0, Vec::len);
        if let Some(other) = rows.iter().find(|row| row.len() != width) {
            return Err(Error::invalid(format!("rows of {width} and of {} columns cannot be combined", other.len())));
        }
        let mut table = Self { rows: vec![Vec::new(); rows.len()], types: Vec::new() };
        let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
        for _ in 0..width {
            let column = rows.iter_mut().filter_map(Iterator::next).map(as_shown).collect();
            let Unified { values, mut sql_type } = unify(column, context.calls())?;
            // The result is a column of a table, whatever it was made from.
            if let Kind::Text(collated) = &mut sql_type.kind {
                Collated::for_comparison([*collated], context.calls().collation)?;
                collated.coercibility = Coercibility::Implicit;
            }
            table.rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
            table.types.push(sql_type);
        }
        Ok(table)
    }

    fn of_parts(context: &Context<'_>, parts: &[Relation]) -> Result<Self> {
        Self::unify(
            context,
            parts.iter().map(|part| part.values.iter().map(|named| named.value.clone()).collect()).collect(),
        )
    }
}

/// The rows of each part come after those of the one before.
pub fn union_all(context: &Context<'_>, parts: Vec<Relation>) -> Result<Relation> {
    let Table { rows, types } = Table::of_parts(context, &parts)?;
    let columns: Vec<Column> = types.iter().map(|_| context.new_column("value")).collect();
    let position = context.new_column("position");
    let mut values = Vec::new();
    for (index, (column, sql_type)) in columns.iter().zip(types).enumerate() {
        let assumption = parts.iter().find_map(|part| part.values[index].assumption.clone());
        let value = Typed::new(Expr::Column(column.clone()), sql_type);
        values.push(NamedValue { assumption, ..NamedValue::new(parts[0].values[index].name.clone(), value) });
    }
    let mut inputs = Vec::new();
    for (index, (part, row)) in parts.into_iter().zip(rows).enumerate() {
        let place = ordered_row_key(&[vec![ascending(lit(index as u32))], part.order.keys].concat());
        let exprs =
            row.into_iter().zip(&columns).chain([(place, &position)]).map(|(expr, column)| expr.alias(&column.name));
        inputs.push(nodes::project(part.plan, exprs.collect())?);
    }
    Ok(Relation::new(nodes::union(inputs)?, values, RowOrder::open([Expr::Column(position)])))
}

pub fn distinct_rows(context: &Context<'_>, mut rows: Relation) -> Result<Relation> {
    let Groups { plan, order } = distinct(context, rows.plan, &rows.order, &mut rows.values, &mut [])?;
    Ok(Relation::new(plan, rows.values, order))
}

/// `INTERSECT` with [`JoinType::LeftSemi`], and `EXCEPT` with [`JoinType::LeftAnti`].
pub fn compare_parts(
    context: &Context<'_>,
    parts: [Relation; 2],
    join_type: JoinType,
    keeps_repeats: bool,
) -> Result<Relation> {
    let Table { rows, types } = Table::of_parts(context, &parts)?;
    let [mut left, mut right] = parts;
    for (side, row) in [&mut left, &mut right].into_iter().zip(rows) {
        for ((named, expr), sql_type) in side.values.iter_mut().zip(row).zip(&types) {
            named.value = Typed::new(expr, sql_type.clone());
            named.assumption.iter().for_each(|assumption| context.assume(assumption));
        }
    }
    let left_key = key_of_rows(context, &mut left, keeps_repeats)?;
    let right_key = key_of_rows(context, &mut right, keeps_repeats)?;
    let plan = nodes::join(left.plan, join_type, right.plan, vec![left_key.eq(right_key)])?;
    let rows = Relation::new(plan, left.values, RowOrder { keys: left.order.keys, ..RowOrder::default() });
    if keeps_repeats { Ok(rows) } else { distinct_rows(context, rows) }
}

/// With `ALL`, the n-th copy of a row on one side meets only the n-th on the other.
fn key_of_rows(context: &Context<'_>, side: &mut Relation, numbers_repeats: bool) -> Result<Expr> {
    let keys = side.values.iter().map(|named| group_key(named.value.clone(), context.calls()));
    let mut keys = keys.collect::<Result<Vec<Expr>>>()?;
    if numbers_repeats {
        let column = context.new_column("copy");
        let numbering =
            Computed { expr: row_number(keys.clone(), side.order.after(Vec::new())), column: column.clone() };
        side.plan = nodes::windows(std::mem::take(&mut side.plan), vec![numbering.aliased()])?;
        keys.push(Expr::Column(column));
    }
    Ok(row_key(keys))
}

pub fn plan_values(scope: Scope<'_>, values: &Values) -> Result<Relation> {
    let context = scope.context;
    let no_order = RowOrder::default();
    let mut binder = Binder::new(scope, &[], &no_order);
    let mut bound = Vec::new();
    for row in &values.rows {
        bound.push(row.content.iter().map(|value| binder.bind(value)).collect::<Result<Vec<_>>>()?);
    }
    if !binder.into_subqueries("VALUES")?.0.is_empty() {
        return Err(unsupported("a subquery in VALUES"));
    }
    let Table { mut rows, types } = Table::unify(context, bound)?;
    rows.iter_mut().enumerate().for_each(|(index, row)| row.push(lit(index as u64)));
    let plan: LogicalPlan =
        LogicalPlanBuilder::values(rows).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
    let renamed =
        plan.schema().columns().into_iter().map(|column| Expr::Column(column).alias(context.new_name("value")));
    let renamed = renamed.collect();
    let plan = nodes::project(plan, renamed)?;

    let mut columns = plan.schema().columns().into_iter().map(Expr::Column);
    let mut named = Vec::new();
    for ((index, sql_type), column) in types.into_iter().enumerate().zip(&mut columns) {
        let name = if values.explicit_row { format!("column_{index}") } else { format!("column{}", index + 1) };
        named.push(NamedValue::new(name, Typed::new(column, sql_type)));
    }
    Ok(Relation::new(plan, named, RowOrder::open(columns)))
}
