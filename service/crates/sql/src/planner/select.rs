//! One `SELECT`. All of its clauses are bound first, and then computed in SQL's order.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, GroupByExpr, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};
use snapflight_core::{Error, Result};

use super::binder::Binder;
use super::clauses::{filter_rows, output_or_expression, sort_keys};
use super::computed::LaterColumns;
use super::context::Context;
use super::from::plan_tables;
use super::group_by::GroupKeys;
use super::grouping::{Grouping, Groups, group};
use super::nodes::{self, Computed, replace, unsupported};
use super::relation::{NamedValue, Relation, RowOrder, Sorting};
use super::scope::Scope;
use super::subqueries::Subqueries;
use super::windows::{break_ties, row_number};
use crate::operators::conversion::{bounded, to_text};
use crate::operators::keys::group_key;
use crate::syntax::table_references::last_part;
use crate::types::{Kind, Typed};

/// The clauses of a `SELECT` that come after `WHERE`, as expressions over its rows and over later columns.
struct Bound {
    outputs: Vec<NamedValue>,
    keys: Vec<Typed>,
    sets: Option<Vec<Vec<usize>>>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    distinct_on: Vec<Expr>,
    order_by: Vec<SortExpr>,
    later: LaterColumns,
    subqueries: Subqueries,
}

pub fn plan_select(scope: Scope<'_>, select: &Select, order_by: &[OrderByExpr]) -> Result<Relation> {
    check_supported(select)?;
    let context = scope.context;
    let mut input = plan_tables(scope, &select.from)?;
    if let Some(condition) = &select.selection {
        input = filter_rows(scope, input, condition)?;
    }
    let mut bound = bind(scope, &input, select, order_by)?;
    let Relation { mut plan, mut order, mut has_one_row_at_most, .. } = input;

    let is_aggregated =
        !bound.keys.is_empty() || !bound.later.aggregates.is_empty() || !bound.later.groupings.is_empty();
    let has_windows = !bound.later.windows.is_empty();
    let is_distinct = matches!(select.distinct, Some(Distinct::Distinct));
    if is_aggregated {
        let has_sets = bound.sets.is_some();
        has_one_row_at_most = bound.keys.is_empty();
        Groups { plan, order } = bound.group_rows(context, plan, &order)?;
        order.sorting = if has_sets { Sorting::Wanted } else { Sorting::Open };
    }
    plan = bound.subqueries.take_needed(&bound.having).join_to(context, plan)?;
    plan = nodes::filter(plan, bound.having.take())?;
    plan = bound.add_windows(context, plan, &order)?;
    plan = nodes::filter(std::mem::take(&mut bound.subqueries).join_to(context, plan)?, bound.qualify.take())?;
    plan = bound.settle_chance(context, plan)?;
    if is_distinct {
        Groups { plan, order } = distinct(context, plan, &order, &mut bound.outputs, &mut bound.order_by)?;
    }
    if !bound.order_by.is_empty() {
        order = RowOrder { keys: order.after(bound.order_by), sorting: Sorting::Wanted, ..order };
    }
    if !bound.distinct_on.is_empty() {
        let column = context.new_column("position");
        let numbering = Computed { expr: row_number(bound.distinct_on, order.keys.clone()), column: column.clone() };
        plan = nodes::filter(nodes::windows(plan, vec![numbering.aliased()])?, [Expr::Column(column).eq(lit(1_u64))])?;
    }
    let is_stored = is_aggregated || has_windows || is_distinct || select.from.is_empty();
    Ok(Relation { plan, values: bound.outputs, order, has_one_row_at_most, is_stored })
}

/// Leaves one of each set of rows whose values are equal.
pub fn distinct(
    context: &Context<'_>,
    plan: LogicalPlan,
    order: &RowOrder,
    values: &mut [NamedValue],
    order_by: &mut [SortExpr],
) -> Result<Groups> {
    values.iter().flat_map(|value| &value.assumption).for_each(|assumption| context.assume(assumption));
    let keys = values.iter().map(|output| output.value.clone()).collect();
    let consumers =
        values.iter_mut().map(|output| &mut output.value.expr).chain(order_by.iter_mut().map(|key| &mut key.expr));
    group(context, plan, order, Grouping { keys, ..Grouping::default() }, consumers.collect())
}

fn check_supported(select: &Select) -> Result<()> {
    let has_other_clause = select.top.is_some()
        || select.prewhere.is_some()
        || !select.lateral_views.is_empty()
        || !select.connect_by.is_empty()
        || !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty());
    if select.into.is_some() {
        return Err(unsupported("SELECT ... INTO"));
    }
    if has_other_clause {
        return Err(unsupported("TOP, PREWHERE, LATERAL VIEW, CONNECT BY, CLUSTER BY, DISTRIBUTE BY or SORT BY"));
    }
    Ok(())
}

fn bind(scope: Scope<'_>, input: &Relation, select: &Select, order_by: &[OrderByExpr]) -> Result<Bound> {
    let calls = scope.calls();
    let mut binder = Binder::new(scope, &input.values, &input.order);
    binder.named_windows = &select.named_window;
    binder.is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    binder.is_rolled_up = matches!(&select.group_by, GroupByExpr::Expressions(keys, modifiers)
        if !modifiers.is_empty() || matches!(keys[..], [ast::Expr::Rollup(_)]));
    let mut outputs = Vec::new();
    for item in &select.projection {
        outputs.extend(bind_item(scope, &mut binder, &input.values, item)?);
    }
    binder.aliases = &outputs;
    let GroupKeys { keys, sets } = GroupKeys::bind(scope, &mut binder, &select.group_by)?;
    binder.group_keys = Some(&keys);
    let having = select.having.as_ref().map(|condition| binder.condition(condition)).transpose()?;
    let qualify = select.qualify.as_ref().map(|condition| binder.condition(condition)).transpose()?;
    binder.group_keys = None;
    let mut distinct_on = Vec::new();
    if let Some(Distinct::On(exprs)) = &select.distinct {
        for expr in exprs {
            distinct_on.push(group_key(output_or_expression(scope, &mut binder, expr)?, calls)?);
        }
    }
    // Under ROLLUP, MySQL takes an ENUM for plain text.
    let is_label_in_rollup = |value: &Typed| sets.is_some() && matches!(value.kind(), Kind::Enum(_) | Kind::Set(_));
    let prepare = |value: Typed| if is_label_in_rollup(&value) { to_text(value, calls) } else { Ok(value) };
    let order_by = sort_keys(scope, &mut binder, order_by, &prepare)?;
    let Binder { later, subqueries, .. } = binder;
    Ok(Bound { outputs, keys, sets, having, qualify, distinct_on, order_by, later, subqueries })
}

fn bind_item(
    scope: Scope<'_>,
    binder: &mut Binder<'_>,
    input: &[NamedValue],
    item: &SelectItem,
) -> Result<Vec<NamedValue>> {
    let (mut expr, alias) = match item {
        SelectItem::UnnamedExpr(expr) => (expr, None),
        SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
        SelectItem::Wildcard(options) => return expand(input.iter().filter(|column| !column.needs_table), options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            return expand(input.iter().filter(|column| column.table.as_deref() == Some(last_part(table))), options);
        }
        other => return Err(unsupported(other)),
    };
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    let quoted_name = binder.quoted_name(expr);
    let expr = quoted_name.as_ref().unwrap_or(expr);
    if matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)) {
        let column = binder.name(expr)?;
        return Ok(vec![NamedValue { name: alias.unwrap_or(column.name), table: None, needs_table: false, ..column }]);
    }
    Ok(vec![NamedValue::new(alias.unwrap_or_else(|| expr.to_string()), bounded(binder.bind(expr)?, scope.calls())?)])
}

fn expand<'v>(
    columns: impl Iterator<Item = &'v NamedValue>,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<NamedValue>> {
    let mut values: Vec<NamedValue> =
        columns.map(|column| NamedValue { table: None, needs_table: false, ..column.clone() }).collect();
    let mut excluded: Vec<&str> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![last_part(name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(last_part).collect(),
        None => Vec::new(),
    };
    let excepted = options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
    excluded.extend(excepted.map(|name| name.value.as_str()));
    if let Some(missing) = excluded.iter().find(|name| values.iter().all(|value| value.name != **name)) {
        return Err(Error::invalid(format!("* has no column {missing} to leave out")));
    }
    values.retain(|value| !excluded.contains(&value.name.as_str()));
    if values.is_empty() {
        return Err(Error::invalid("* stands for no columns; check the name of its table"));
    }
    Ok(values)
}

impl Bound {
    fn group_rows(&mut self, context: &Context<'_>, rows: LogicalPlan, order: &RowOrder) -> Result<Groups> {
        let aggregated = self.later.aggregates.iter().map(|aggregate| &aggregate.expr);
        let below_groups = self.subqueries.take_needed(self.keys.iter().map(|key| &key.expr).chain(aggregated));
        let rows = below_groups.join_to(context, rows)?;
        let mut referenced = Vec::new();
        for subquery in &self.subqueries.0 {
            referenced.extend(subquery.references()?);
        }
        let grouping = Grouping {
            keys: std::mem::take(&mut self.keys),
            sets: self.sets.take(),
            aggregates: std::mem::take(&mut self.later.aggregates),
            groupings: std::mem::take(&mut self.later.groupings),
            arbitrary: std::mem::take(&mut self.later.arbitrary),
            referenced,
        };
        let operands = self.subqueries.0.iter_mut().flat_map(|subquery| &mut subquery.operands);
        let consumers = (self.outputs.iter_mut().map(|output| &mut output.value.expr))
            .chain(self.having.iter_mut().chain(&mut self.qualify).chain(&mut self.distinct_on))
            .chain(self.order_by.iter_mut().map(|key| &mut key.expr))
            .chain(self.later.windows.iter_mut().chain(operands).map(|computed| &mut computed.expr));
        group(context, rows, order, grouping, consumers.collect())
    }

    fn add_windows(&mut self, context: &Context<'_>, rows: LogicalPlan, order: &RowOrder) -> Result<LogicalPlan> {
        let mut calls = std::mem::take(&mut self.later.windows);
        let rows = self.subqueries.take_needed(calls.iter().map(|call| &call.expr)).join_to(context, rows)?;
        calls.iter_mut().for_each(|call| break_ties(&mut call.expr, order));
        nodes::windows(rows, calls.into_iter().map(Computed::aliased).collect())
    }

    /// Computes each value that depends on chance once, so that the rows are sorted by the value that they show.
    fn settle_chance(&mut self, context: &Context<'_>, rows: LogicalPlan) -> Result<LogicalPlan> {
        let mut computed = Vec::new();
        for output in self.outputs.iter_mut().filter(|output| output.value.expr.is_volatile()) {
            let column = context.new_column("chance");
            let expr = std::mem::replace(&mut output.value.expr, Expr::Column(column.clone()));
            for key in &mut self.order_by {
                replace(&mut key.expr, &mut |part| (*part == expr).then(|| Expr::Column(column.clone())))?;
            }
            computed.push(Computed { expr, column });
        }
        nodes::extend(rows, computed)
    }
}
