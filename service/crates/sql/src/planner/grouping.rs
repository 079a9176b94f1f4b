//! Puts rows into groups, for `GROUP BY` and `DISTINCT`, and restates over the groups what is computed from them.
//!
//! A column that is grouped by, or that has one value in each group, has the same name above the groups as below.

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_aggregate::expr_fn::{count, first_value, max, min, sum};
use datafusion::logical_expr::expr::GroupingSet;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, cast, ident, lit, when};
use snapflight_core::{Error, Result};

use super::context::Context;
use super::nodes::{self, Computed, replace};
use super::relation::{RowOrder, ascending};
use crate::errors::from_datafusion;
use crate::operators::conversion::Class;
use crate::operators::keys::{group_key, ordered_row_key, packed_behind, sort_key, unpacked};
use crate::operators::own_values::once_stored;
use crate::operators::single_value::single_value;
use crate::types::{Kind, Typed};

/// DataFusion numbers the sets with a bit for each key, and a subquery's domain needs some too.
const MOST_KEYS_OF_SETS: usize = 32;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Typed>,
    /// For `ROLLUP` and its kin, the indexes of the keys of each set. The keys are in the order of their first use.
    pub sets: Option<Vec<Vec<usize>>>,
    pub aggregates: Vec<Computed>,
    /// Each key that `GROUPING` asks about, with the column that says whether a row is a total over it.
    pub groupings: Vec<Computed>,
    /// The columns that may differ within a group, and then have the value of its first row.
    pub arbitrary: Vec<Column>,
    /// The columns that subqueries refer to from above the groups.
    pub referenced: Vec<Column>,
}

pub struct Groups {
    pub plan: LogicalPlan,
    pub order: RowOrder,
}

struct Key {
    value: Typed,
    /// The column that holds the value above the groups.
    output: Column,
}

/// `consumers` are expressions over the input's rows and the aggregates' columns. They come out over the groups.
pub fn group(
    context: &Context<'_>,
    mut input: LogicalPlan,
    order: &RowOrder,
    mut grouping: Grouping,
    mut consumers: Vec<&mut Expr>,
) -> Result<Groups> {
    let mut keys: Vec<Key> = Vec::new();
    for value in std::mem::take(&mut grouping.keys) {
        let output = value.expr.try_as_col().cloned().unwrap_or_else(|| context.new_column("group"));
        if grouping.sets.is_some() || keys.iter().all(|key| key.value.expr != value.expr) {
            keys.push(Key { value, output });
        }
    }
    let mut needed = std::mem::take(&mut grouping.referenced);
    for consumer in &mut consumers {
        replace(consumer, &mut |part| match keys
            .iter()
            .find(|key| key.value.expr == *part && !matches!(part, Expr::Literal(..)))
        {
            Some(key) => Some(Expr::Column(key.output.clone())),
            None => keys.iter().find_map(|key| once_stored(&key.value, part)),
        })?;
        let mut used: Vec<&Column> = consumer.column_refs().into_iter().collect();
        used.sort();
        needed.extend(used.into_iter().cloned());
    }
    let mut dependent: Vec<Column> = Vec::new();
    for column in needed.iter().filter(|column| input.schema().has_column(column)) {
        if keys.iter().all(|key| key.output != *column) && !dependent.contains(column) {
            dependent.push(column.clone());
        }
    }

    let mut step = Step { context, outputs: Vec::new(), aggregates: Vec::new() };
    let mut position = (!order.is_over_series).then(|| ordered_row_key(&order.keys));
    let has_text_key = keys.iter().any(|key| is_spelled_variously(&key.value));
    if has_text_key && dependent.is_empty() && grouping.sets.is_none() && can_merge_early(&input, &grouping.aggregates)?
    {
        input =
            step.merge_equal_rows(input, &mut keys, order, &mut position, std::mem::take(&mut grouping.aggregates))?;
    }
    for Computed { expr, column } in grouping.aggregates.drain(..) {
        step.outputs.push(Expr::Column(column.clone()));
        step.aggregates.push(expr.alias(column.name));
    }
    for column in dependent {
        let value = Expr::Column(column.clone());
        let name = column.name.split('@').next().unwrap_or_default();
        let is_arbitrary = grouping.arbitrary.contains(&column);
        let expr = if is_arbitrary { first_value(value, order.after(Vec::new())) } else { single_value(value, name) };
        let expr = step.add_aggregate(expr);
        step.outputs.push(Computed { expr, column }.aliased());
    }
    step.finish(input, keys, &grouping, &needed, position.as_ref())
}

/// Whether values that fall into one group may differ in their bytes.
fn is_spelled_variously(key: &Typed) -> bool {
    matches!(key.kind(), Kind::Text(collated) if !collated.collation.is_bytewise()) || Class::of(key) == Class::Json
}

/// Whether the rows are those of one table, which may be many, and each aggregate can be made from partial ones.
fn can_merge_early(input: &LogicalPlan, aggregates: &[Computed]) -> Result<bool> {
    let has_other_steps = input.exists(|node| Ok(matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_))));
    Ok(!has_other_steps.map_err(from_datafusion)? && aggregates.iter().all(|partial| combiner(&partial.expr).is_some()))
}

/// The aggregate that makes a result from the results of `partial` for parts of a group.
fn combiner(partial: &Expr) -> Option<fn(Expr) -> Expr> {
    let Expr::AggregateFunction(call) = partial else { return None };
    match call.func.name() {
        _ if call.params.distinct => None,
        "count" | "sum" => Some(sum),
        "min" => Some(min),
        "max" => Some(max),
        _ => None,
    }
}

/// The aggregate and the projection above it, as they are put together.
struct Step<'a> {
    context: &'a Context<'a>,
    aggregates: Vec<Expr>,
    outputs: Vec<Expr>,
}

impl Step<'_> {
    fn add_aggregate(&mut self, aggregate: Expr) -> Expr {
        let name = self.context.new_name("value");
        self.aggregates.push(aggregate.alias(&name));
        ident(name)
    }

    /// Groups the rows by the keys' bytes first, so that a collation key is made for each spelling and not each row.
    fn merge_equal_rows(
        &mut self,
        input: LogicalPlan,
        keys: &mut [Key],
        order: &RowOrder,
        position: &mut Option<Expr>,
        aggregates: Vec<Computed>,
    ) -> Result<LogicalPlan> {
        let mut partials = Vec::new();
        for Computed { expr, column } in aggregates {
            let combine = combiner(&expr).ok_or_else(|| Error::internal("an aggregate has no partial form"))?;
            let data_type = expr.get_type(input.schema()).map_err(from_datafusion)?;
            let partial = self.context.new_name("partial");
            partials.push(expr.alias(&partial));
            let combined = cast(self.add_aggregate(combine(ident(partial))), data_type);
            self.outputs.push(combined.alias(column.name));
        }
        if let Some(position) = position {
            let name = self.context.new_name("first");
            let (least, first) = match &order.keys[..] {
                [only] if only.asc => (only.expr.clone(), ordered_row_key(&[ascending(ident(&name))])),
                _ => (position.clone(), ident(&name)),
            };
            partials.push(min(least).alias(name));
            *position = first;
        }
        let mut computed = Vec::new();
        for key in keys.iter_mut().filter(|key| key.value.expr.try_as_col().is_none()) {
            let column = self.context.new_column("spelling");
            computed
                .push(Computed { expr: std::mem::replace(&mut key.value.expr, Expr::Column(column.clone())), column });
        }
        let groups = keys.iter().map(|key| key.value.expr.clone()).collect();
        nodes::aggregate(nodes::extend(input, computed)?, groups, partials)
    }

    /// Of the spellings in a group, MySQL shows the one that it meets first. `position` orders the rows by their key.
    fn spelling(&mut self, text: Expr, position: Option<&Expr>) -> Expr {
        match position {
            Some(position) => unpacked(self.add_aggregate(min(packed_behind(position.clone(), text)))),
            None => self.add_aggregate(min(text)),
        }
    }

    fn finish(
        mut self,
        input: LogicalPlan,
        keys: Vec<Key>,
        grouping: &Grouping,
        needed: &[Column],
        position: Option<&Expr>,
    ) -> Result<Groups> {
        let calls = self.context.calls();
        let has_sets = grouping.sets.is_some();
        if has_sets && keys.len() > MOST_KEYS_OF_SETS {
            return Err(Error::invalid(format!("ROLLUP takes up to {MOST_KEYS_OF_SETS} expressions")));
        }
        let mut computed = Vec::new();
        let mut groups = Vec::new();
        let mut order = Vec::new();
        let mut groupings = grouping.groupings.clone();
        for (index, Key { value, output }) in keys.iter().enumerate() {
            let key = group_key(value.clone(), calls)?;
            let group = if key.try_as_col().is_some() && !has_sets {
                key
            } else {
                let column = self.context.new_column("key");
                computed.push(Computed { expr: key, column: column.clone() });
                Expr::Column(column)
            };
            let is_total = has_sets.then(|| self.is_total_over(keys.len() - 1 - index));
            // A quotient is grouped by as it is shown, and goes back into the type that its consumers expect.
            let is_rounded = Class::of(value) == Class::Decimal && group != value.expr;
            let mut shown = if is_rounded { cast(group.clone(), value.data_type().clone()) } else { group.clone() };
            if is_spelled_variously(value) && needed.contains(output) {
                shown = self.spelling(value.expr.clone(), position);
                if let Some(is_total) = &is_total {
                    shown = when(!is_total.clone(), shown).end().map_err(from_datafusion)?;
                }
            }
            if needed.contains(output) && group.try_as_col() != Some(output) {
                self.outputs.push(shown.alias_qualified(output.relation.clone(), &output.name));
            }
            if let Some(is_total) = is_total {
                let column = self.context.new_column("total");
                for asked in groupings.extract_if(.., |asked| asked.expr == value.expr) {
                    self.outputs.push(is_total.clone().alias(asked.column.name));
                }
                self.outputs.push(is_total.alias(&column.name));
                order.push(Expr::Column(column));
            }
            let has_labels = matches!(value.kind(), Kind::Enum(_) | Kind::Set(_));
            order.push(if has_labels {
                sort_key(Typed::new(group.clone(), value.sql_type.clone()), calls)?
            } else {
                group.clone()
            });
            self.outputs.push(group.clone());
            groups.push(group);
        }
        if !groupings.is_empty() {
            return Err(Error::invalid("GROUPING takes only expressions of a GROUP BY ... WITH ROLLUP"));
        }

        let mut has_rows = None;
        if let Some(sets) = &grouping.sets {
            let sets = sets.iter().map(|set| set.iter().map(|index| groups[*index].clone()).collect()).collect();
            groups = vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))];
            // With no rows, MySQL gives no grand total either.
            has_rows = Some(self.add_aggregate(count(lit(1_i64))).gt(lit(0_i64)));
        }
        let mut plan = nodes::aggregate(nodes::extend(input, computed)?, groups, self.aggregates)?;
        plan = nodes::filter(plan, has_rows)?;
        if self.outputs.iter().any(|output| output.try_as_col().is_none()) {
            plan = nodes::project(plan, self.outputs)?;
        }
        Ok(Groups { plan, order: RowOrder::open(order) })
    }

    /// DataFusion sets a bit for each key that a row's set lacks, with that of the last key as the lowest.
    fn is_total_over(&self, bit: usize) -> Expr {
        (cast(ident(Aggregate::INTERNAL_GROUPING_ID), DataType::UInt64) & lit(1_u64 << bit)).not_eq(lit(0_u64))
    }
}
