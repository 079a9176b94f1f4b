//! Subqueries in expressions. Each stands for columns that a join adds to the rows of the query that it is in.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::Column;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, FetchType, JoinType, LogicalPlan, Operator, SkipType, lit, when};
use snapflight_core::{Error, Result};

use super::context::Context;
use super::decorrelation::{Decorrelated, decorrelate, outer_references};
use super::nodes::{self, Computed, replace};
use super::relation::{NamedValue, Relation};
use crate::errors::from_datafusion;
use crate::operators::comparison::compare_rows;
use crate::operators::constant::null_of;
use crate::operators::conversion::{as_shown, to_text};
use crate::operators::kernel::checked;
use crate::types::{Kind, SqlType, Typed};

/// A subquery that is still to be joined.
pub struct Subquery {
    /// The outer query's values that it is compared with. The plan refers to their columns as to any outer one.
    pub operands: Vec<Computed>,
    /// It has at most one row for each outer row.
    plan: LogicalPlan,
    results: Vec<Column>,
}

impl Subquery {
    /// The outer query's columns that it needs, apart from those in the operands' expressions.
    pub fn references(&self) -> Result<Vec<Column>> {
        outer_references(&self.plan)
    }
}

/// The subqueries of one `SELECT`, or of one of its clauses, in the order in which they were met.
#[derive(Default)]
pub struct Subqueries(pub Vec<Subquery>);

impl Subqueries {
    /// The values of the one row of a subquery. They are null if it has none, and it is an error if it has several.
    pub fn row(&mut self, context: &Context<'_>, rows: Relation) -> Result<Vec<Typed>> {
        let mut values = Vec::new();
        let mut computed = Vec::new();
        for NamedValue { value, .. } in rows.values {
            let has_labels = matches!(value.kind(), Kind::Enum(_) | Kind::Set(_));
            let value = if has_labels { to_text(value, context.calls())? } else { value };
            let column = context.new_column("subquery");
            values.push(Typed::new(Expr::Column(column.clone()), value.sql_type));
            computed.push(Computed { expr: value.expr, column });
        }
        if rows.has_one_row_at_most {
            let results = computed.iter().map(|value| value.column.clone()).collect();
            let plan = nodes::project(rows.plan, computed.into_iter().map(Computed::aliased).collect())?;
            self.0.push(Subquery { operands: Vec::new(), plan, results });
            return Ok(values);
        }
        let row_count = context.new_column("rows");
        computed.iter_mut().for_each(|value| value.expr = first_value(std::mem::take(&mut value.expr), Vec::new()));
        computed.push(Computed { expr: count(lit(1_i64)), column: row_count.clone() });
        self.push_totals(rows.plan, computed, Vec::new())?;
        for value in &mut values {
            let has_several = Expr::Column(row_count.clone()).gt(lit(1_i64));
            let complaint = "a subquery that stands for one value gives more than one row";
            value.expr = checked(std::mem::take(&mut value.expr), has_several, complaint);
        }
        Ok(values)
    }

    pub fn exists(&mut self, context: &Context<'_>, rows: Relation) -> Result<Expr> {
        self.has_rows(context, without_bearing_on_existence(rows.plan), Vec::new())
    }

    /// `left operator ANY (rows)`. It is null if no row meets the comparison, and for some the outcome is unknown.
    pub fn any(&mut self, context: &Context<'_>, left: Vec<Typed>, operator: Operator, rows: Relation) -> Result<Expr> {
        let Comparison { operands, condition } = Comparison::new(context, left, operator, &rows)?;
        let matching = nodes::filter(rows.plan.clone(), [condition.clone()])?;
        let is_met = self.has_rows(context, matching, operands.clone())?;
        let is_unknown = match (&operands[..], &rows.values[..]) {
            // This needs no comparison of each pair of rows.
            ([operand], [right]) if operator == Operator::Eq => {
                let (all, not_null) = (context.new_column("rows"), context.new_column("values"));
                let counts = vec![
                    Computed { expr: count(lit(1_i64)), column: all.clone() },
                    Computed { expr: count(right.value.expr.clone()), column: not_null.clone() },
                ];
                self.push_totals(rows.plan, counts, Vec::new())?;
                let has_null = Expr::Column(all.clone()).gt(Expr::Column(not_null));
                has_null.or(operand.expr.clone().is_null().and(Expr::Column(all).gt(lit(0_i64))))
            }
            _ => self.has_rows(context, nodes::filter(rows.plan, [condition.is_null()])?, operands)?,
        };
        let unknown = null_of(SqlType::boolean()).expr;
        when(is_met, lit(true)).when(is_unknown, unknown).otherwise(lit(false)).map_err(from_datafusion)
    }

    fn has_rows(&mut self, context: &Context<'_>, plan: LogicalPlan, operands: Vec<Computed>) -> Result<Expr> {
        let column = context.new_column("rows");
        self.push_totals(plan, vec![Computed { expr: count(lit(1_i64)), column: column.clone() }], operands)?;
        Ok(Expr::Column(column).gt(lit(0_i64)))
    }

    fn push_totals(&mut self, rows: LogicalPlan, aggregates: Vec<Computed>, operands: Vec<Computed>) -> Result<()> {
        let results = aggregates.iter().map(|aggregate| aggregate.column.clone()).collect();
        let plan = nodes::aggregate(rows, Vec::new(), aggregates.into_iter().map(Computed::aliased).collect())?;
        self.0.push(Subquery { operands, plan, results });
        Ok(())
    }

    /// Takes out the subqueries that some expressions need, and those that their operands need in turn.
    pub fn take_needed<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Self {
        if self.0.is_empty() {
            return Self::default();
        }
        let mut needed: Vec<Column> = exprs.into_iter().flat_map(Expr::column_refs).cloned().collect();
        let mut taken = Vec::new();
        for index in (0..self.0.len()).rev() {
            if self.0[index].results.iter().any(|result| needed.contains(result)) {
                let subquery = self.0.remove(index);
                needed.extend(subquery.operands.iter().flat_map(|operand| operand.expr.column_refs()).cloned());
                taken.insert(0, subquery);
            }
        }
        Self(taken)
    }

    /// Adds the results of all of them to some rows.
    pub fn join_to(self, context: &Context<'_>, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        // A domain is taken from the rows as they were before these joins where it can be, or each would double them.
        let before_joins = plan.clone();
        for Subquery { operands, plan: inner, .. } in self.0 {
            let mut needed = operands.iter().flat_map(|operand| operand.expr.column_refs());
            let needs_results = needed.any(|column| !before_joins.schema().has_column(column));
            let with_operands = |rows: LogicalPlan| {
                let missing = operands.iter().filter(|operand| !rows.schema().has_column(&operand.column));
                let missing = missing.cloned().collect();
                nodes::extend(rows, missing)
            };
            plan = with_operands(plan)?;
            let outer = if needs_results { plan.clone() } else { with_operands(before_joins.clone())? };
            let Decorrelated { plan: inner, condition } = decorrelate(context, &outer, inner)?;
            plan = nodes::join(plan, JoinType::Left, inner, condition.into_iter().collect())?;
        }
        Ok(plan)
    }
}

/// The comparison of some outer values with the row of a subquery, as a condition within the subquery.
pub struct Comparison {
    pub operands: Vec<Computed>,
    pub condition: Expr,
}

impl Comparison {
    pub fn new(context: &Context<'_>, left: Vec<Typed>, operator: Operator, rows: &Relation) -> Result<Self> {
        if left.len() != rows.values.len() {
            let (wanted, given) = (left.len(), rows.values.len());
            return Err(Error::invalid(format!("the subquery must give {wanted} columns, and gives {given}")));
        }
        let mut operands = Vec::new();
        let mut references = Vec::new();
        for Typed { expr, sql_type, .. } in left {
            let column = context.new_column("operand");
            let field = Arc::new(Field::new(&column.name, sql_type.data_type.clone(), true));
            references.push(Typed::new(Expr::OuterReferenceColumn(field, column.clone()), sql_type));
            operands.push(Computed { expr, column });
        }
        let stored =
            |right: &NamedValue| if rows.is_stored { as_shown(right.value.clone()) } else { right.value.clone() };
        let condition = compare_rows(references, operator, rows.values.iter().map(stored).collect(), context.calls())?;
        Ok(Self { operands, condition })
    }
}

/// Keeps the rows for which a subquery has a row, or with [`JoinType::LeftAnti`] those for which it has none.
pub fn filter_by_existence(
    context: &Context<'_>,
    outer: LogicalPlan,
    join_type: JoinType,
    subquery: LogicalPlan,
) -> Result<LogicalPlan> {
    let subquery = without_bearing_on_existence(subquery);
    let mut conditions = Vec::new();
    let mut rest = &subquery;
    while let LogicalPlan::Filter(filter) = rest {
        conditions.extend(split_conjunction_owned(filter.predicate.clone()));
        rest = &filter.input;
    }
    if outer_references(rest)?.iter().any(|column| outer.schema().has_column(column)) {
        let Decorrelated { plan, condition } = decorrelate(context, &outer, subquery)?;
        return nodes::join(outer, join_type, plan, condition.into_iter().collect());
    }
    // Only the topmost conditions refer to the outer rows, so they can be those of the join.
    let (mut correlated, own): (Vec<Expr>, Vec<Expr>) = conditions.into_iter().partition(Expr::contains_outer);
    for condition in &mut correlated {
        replace(condition, &mut |part| match part {
            Expr::OuterReferenceColumn(_, column) if outer.schema().has_column(column) => {
                Some(Expr::Column(column.clone()))
            }
            _ => None,
        })?;
    }
    nodes::join(outer, join_type, nodes::filter(rest.clone(), own)?, correlated)
}

/// Takes off the top of a plan what cannot change whether it has rows.
fn without_bearing_on_existence(mut plan: LogicalPlan) -> LogicalPlan {
    loop {
        let input = match &plan {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Sort(sort) => &sort.input,
            LogicalPlan::Limit(limit)
                if matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                    && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(None | Some(1..)))) =>
            {
                &limit.input
            }
            _ => return plan,
        };
        plan = LogicalPlan::clone(input);
    }
}
