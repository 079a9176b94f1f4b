//! Turns a plan that refers to an outer row into one that gives its rows for all outer rows at once.
//!
//! The distinct values of the outer columns that it uses are its domain. The domain is joined in below the lowest
//! reference, and carried up: each group, window and `LIMIT` then holds for one of its rows. This is the method of
//! Neumann and Kemper's "Unnesting Arbitrary Queries". DataFusion's own rules do it only for some shapes.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::GroupingSet;
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, SkipType, lit,
};
use snapflight_core::{Error, Result};

use super::context::Context;
use super::nodes::{self, Computed, replace, unsupported};
use super::plan_size;
use super::windows::row_number;
use crate::errors::from_datafusion;
use crate::operators::keys::row_key;

/// A plan with no reference to the outer rows, and what joins it to them.
pub struct Decorrelated {
    pub plan: LogicalPlan,
    pub condition: Option<Expr>,
}

/// References to queries further out stay as they are.
pub fn decorrelate(context: &Context<'_>, outer: &LogicalPlan, plan: LogicalPlan) -> Result<Decorrelated> {
    let mut columns = outer_references(&plan)?;
    columns.retain(|column| outer.schema().has_column(column));
    if columns.is_empty() {
        return Ok(Decorrelated { plan, condition: None });
    }
    check_can_run_twice(context, outer)?;
    let domain = Domain { context, outer, columns };
    let bound = domain.bind(plan)?;
    plan_size::check(&bound.plan)?;
    Ok(Decorrelated { condition: Some(are_same(&domain.columns, &bound.columns)), plan: bound.plan })
}

/// The columns of enclosing queries that a plan uses, each once.
pub fn outer_references(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    let mut note = |expr: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = expr
            && !columns.contains(column)
        {
            columns.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note))).map_err(from_datafusion)?;
    Ok(columns)
}

/// The domain is computed apart from the outer rows, so both must come out the same.
fn check_can_run_twice(context: &Context<'_>, outer: &LogicalPlan) -> Result<()> {
    let outcome = outer.apply(|node| {
        if matches!(node, LogicalPlan::Limit(limit) if !matches!(*limit.input, LogicalPlan::Sort(_))) {
            context.repeats_unordered_limit.set(true);
        }
        node.apply_expressions(|expr| {
            Ok(if expr.is_volatile() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    });
    if outcome.map_err(from_datafusion)? == TreeNodeRecursion::Stop {
        return Err(unsupported("a subquery that refers to rows chosen by chance"));
    }
    Ok(())
}

fn are_same(left: &[Column], right: &[Column]) -> Expr {
    row_key(as_exprs(left)).eq(row_key(as_exprs(right)))
}

fn as_exprs(columns: &[Column]) -> Vec<Expr> {
    columns.iter().cloned().map(Expr::Column).collect()
}

struct Domain<'a> {
    context: &'a Context<'a>,
    outer: &'a LogicalPlan,
    columns: Vec<Column>,
}

/// A plan with a column for each of the domain's.
struct Bound {
    plan: LogicalPlan,
    columns: Vec<Column>,
}

impl Domain<'_> {
    fn rows(&self) -> Result<Bound> {
        let distinct = nodes::aggregate(self.outer.clone(), as_exprs(&self.columns), Vec::new())?;
        let columns = self.new_columns();
        Ok(Bound { plan: nodes::project(distinct, renamed(&self.columns, &columns))?, columns })
    }

    fn new_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|_| self.context.new_column("outer")).collect()
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> Result<bool> {
        Ok(outer_references(plan)?.iter().any(|column| self.columns.contains(column)))
    }

    /// Puts the columns of a bound plan in the place of the references.
    fn resolved(&self, mut exprs: Vec<Expr>, bound: &[Column]) -> Result<Vec<Expr>> {
        for expr in &mut exprs {
            replace(expr, &mut |part| {
                let Expr::OuterReferenceColumn(_, column) = part else { return None };
                Some(Expr::Column(bound[self.columns.iter().position(|own| own == column)?].clone()))
            })?;
        }
        Ok(exprs)
    }

    fn bind_shared(&self, plan: Arc<LogicalPlan>) -> Result<Bound> {
        self.bind(Arc::unwrap_or_clone(plan))
    }

    fn bind(&self, plan: LogicalPlan) -> Result<Bound> {
        if !self.is_used_by(&plan)? {
            let Bound { plan: domain, columns } = self.rows()?;
            return Ok(Bound { plan: nodes::join(domain, JoinType::Inner, plan, Vec::new())?, columns });
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let Bound { plan, columns } = self.bind_shared(filter.input)?;
                Ok(Bound { plan: nodes::filter(plan, self.resolved(vec![filter.predicate], &columns)?)?, columns })
            }
            LogicalPlan::Projection(projection) => {
                let Bound { plan, columns } = self.bind_shared(projection.input)?;
                let exprs = [self.resolved(projection.expr, &columns)?, as_exprs(&columns)].concat();
                Ok(Bound { plan: nodes::project(plan, exprs)?, columns })
            }
            LogicalPlan::Window(window) => {
                let Bound { plan, columns } = self.bind_shared(window.input)?;
                let mut calls = self.resolved(window.window_expr, &columns)?;
                for call in &mut calls {
                    if let Expr::WindowFunction(call) = unaliased(call) {
                        call.params.partition_by.extend(as_exprs(&columns));
                    }
                }
                Ok(Bound { plan: nodes::windows(plan, calls)?, columns })
            }
            LogicalPlan::Unnest(unnest) => {
                let Bound { plan, columns } = self.bind_shared(unnest.input)?;
                let unnested =
                    LogicalPlanBuilder::from(plan).unnest_columns_with_options(unnest.exec_columns, unnest.options);
                Ok(Bound { plan: unnested.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?, columns })
            }
            LogicalPlan::Union(union) => {
                let columns = self.new_columns();
                let mut inputs = Vec::new();
                for input in union.inputs {
                    let own = as_exprs(&input.schema().columns());
                    let bound = self.bind_shared(input)?;
                    inputs.push(nodes::project(bound.plan, [own, renamed(&bound.columns, &columns)].concat())?);
                }
                Ok(Bound { plan: nodes::union(inputs)?, columns })
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => self.bind_totals(aggregate),
            LogicalPlan::Aggregate(aggregate) => self.bind_groups(aggregate),
            LogicalPlan::Join(join) => self.bind_join(join),
            LogicalPlan::Limit(limit) => self.bind_limit(limit),
            _ => Err(unsupported("a reference to an outer query from VALUES or from a recursive query")),
        }
    }

    fn bind_groups(&self, aggregate: Aggregate) -> Result<Bound> {
        let Bound { plan, columns } = self.bind_shared(aggregate.input)?;
        let mut groups = self.resolved(aggregate.group_expr, &columns)?;
        match &mut groups[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                sets.iter_mut().for_each(|set| *set = [as_exprs(&columns), std::mem::take(set)].concat());
            }
            _ => groups.extend(as_exprs(&columns)),
        }
        Ok(Bound { plan: nodes::aggregate(plan, groups, self.resolved(aggregate.aggr_expr, &columns)?)?, columns })
    }

    /// An aggregate with no groups has a row even for an outer row that nothing matches.
    fn bind_totals(&self, aggregate: Aggregate) -> Result<Bound> {
        let input = self.bind_shared(aggregate.input)?;
        let marker = self.context.new_column("matched");
        let marked = nodes::extend(input.plan, vec![Computed { expr: lit(true), column: marker.clone() }])?;
        let Bound { plan: domain, columns } = self.rows()?;
        let joined = nodes::join(domain, JoinType::Left, marked, vec![are_same(&columns, &input.columns)])?;

        let mut calls = self.resolved(aggregate.aggr_expr, &columns)?;
        for call in &mut calls {
            if let Expr::AggregateFunction(call) = unaliased(call) {
                let is_matched = Expr::Column(marker.clone()).is_not_null();
                let filter = call.params.filter.take().into_iter().fold(is_matched, |both, own| both.and(*own));
                call.params.filter = Some(Box::new(filter));
            }
        }
        Ok(Bound { plan: nodes::aggregate(joined, as_exprs(&columns), calls)?, columns })
    }

    fn bind_join(&self, join: Join) -> Result<Bound> {
        if join.join_type == JoinType::Full {
            return Err(unsupported("a reference to an outer query from a FULL JOIN"));
        }
        let Bound { plan: left, columns } = self.bind_shared(join.left)?;
        let mut conditions = self.resolved(join.filter.into_iter().collect(), &columns)?;
        let mut right = Arc::unwrap_or_clone(join.right);
        if self.is_used_by(&right)? {
            let bound = self.bind(right)?;
            conditions.push(are_same(&columns, &bound.columns));
            right = bound.plan;
        }
        let plan = nodes::join(left, join.join_type, right, conditions)?;
        plan_size::check(&plan)?;
        Ok(Bound { plan, columns })
    }

    fn bind_limit(&self, limit: Limit) -> Result<Bound> {
        let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
            (limit.get_skip_type(), limit.get_fetch_type())
        else {
            return Err(Error::internal("a LIMIT is no constant"));
        };
        let (input, mut keys) = match Arc::unwrap_or_clone(limit.input) {
            LogicalPlan::Sort(sort) => (Arc::unwrap_or_clone(sort.input), sort.expr),
            other => (other, Vec::new()),
        };
        let Bound { plan, columns } = self.bind(input)?;
        let resolved = self.resolved(keys.iter().map(|key| key.expr.clone()).collect(), &columns)?;
        keys.iter_mut().zip(resolved).for_each(|(key, expr)| key.expr = expr);

        let column = self.context.new_column("position");
        let numbering = Computed { expr: row_number(as_exprs(&columns), keys), column: column.clone() };
        let position = Expr::Column(column);
        let is_before_end = fetch.map(|fetch| position.clone().lt_eq(lit((skip + fetch) as u64)));
        let conditions = is_before_end.into_iter().chain([position.gt(lit(skip as u64))]);
        Ok(Bound { plan: nodes::filter(nodes::windows(plan, vec![numbering.aliased()])?, conditions)?, columns })
    }
}

fn renamed(old: &[Column], new: &[Column]) -> Vec<Expr> {
    old.iter().zip(new).map(|(old, new)| Expr::Column(old.clone()).alias(&new.name)).collect()
}

fn unaliased(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Alias(alias) => &mut alias.expr,
        other => other,
    }
}
