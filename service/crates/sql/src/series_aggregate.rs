//! An aggregate over a series reads each version of a row once, not once for each instant.
//!
//! The versions are aggregated by the query's groups and by the range of instants at which they are visible. Those
//! partial results are spread over their instants, and combined. That holds for count, sum, avg, min and max, under
//! any filter and any grouping that does not mix `snapshot_timestamp` with a column.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{MemTable, provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_fn::{coalesce, nullif};
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, cast, ident, lit, when,
};
use snapflight_core::column_type::timestamp_type;
use snapflight_engine::read::{COPIES, SNAPSHOT_TIMESTAMP, VISIBLE};

use crate::provider::Snapshots;

const INSTANT: &str = "instant";

/// Takes an optimized plan, in which filters have reached the scans.
pub fn rewrite(state: &SessionState, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| match &plan {
        LogicalPlan::Aggregate(aggregate) if let Some(faster) = over_versions(state, aggregate)? => {
            Ok(Transformed::yes(faster))
        }
        _ => Ok(Transformed::no(plan)),
    })
}

/// Restates expressions on the bare columns of the scan that lies below aliases and projections.
fn onto_scan(exprs: Vec<Expr>, input: &LogicalPlan) -> Result<Option<(Vec<Expr>, &TableScan)>> {
    let (below, definitions): (_, Vec<Expr>) = match input {
        LogicalPlan::TableScan(scan) => return Ok(Some((exprs.into_iter().map(unnormalize_col).collect(), scan))),
        LogicalPlan::SubqueryAlias(alias) => {
            (&alias.input, alias.input.schema().columns().into_iter().map(Expr::Column).collect())
        }
        LogicalPlan::Projection(projection) => (&projection.input, projection.expr.clone()),
        _ => return Ok(None),
    };
    let inline = |expr: Expr| match &expr {
        Expr::Column(column) => Ok(Transformed::yes(definitions[input.schema().index_of_column(column)?].clone())),
        _ => Ok(Transformed::no(expr)),
    };
    let inlined = exprs.into_iter().map(|expr| Ok(expr.transform_up(inline)?.data.unalias_nested().data));
    onto_scan(inlined.collect::<Result<_>>()?, below)
}

fn uses_stamp(expr: &Expr) -> bool {
    expr.column_refs().iter().any(|column| column.name == SNAPSHOT_TIMESTAMP)
}

/// The aggregates of the two stages.
#[derive(Default)]
struct Stages {
    partial: Vec<Expr>,
    combined: Vec<Expr>,
    /// Whether a value is summed, for which each copy of a row has to come by itself.
    has_sums: bool,
}

impl Stages {
    fn add(&mut self, partial: Expr, combine: fn(Expr) -> Expr) -> Expr {
        let (first, second) = (format!("partial {}", self.partial.len()), format!("combined {}", self.partial.len()));
        self.partial.push(partial.alias(&first));
        self.combined.push(combine(ident(first)).alias(&second));
        ident(second)
    }

    /// The aggregate's value in terms of the second stage, if it can be had in two.
    fn split(&mut self, aggregate: &Expr, result: &DataType) -> Result<Option<Expr>> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate else { return Ok(None) };
        let [argument] = &params.args[..] else { return Ok(None) };
        if params.distinct || !params.order_by.is_empty() || uses_stamp(aggregate) || aggregate.is_volatile() {
            return Ok(None);
        }
        let filtered = |partial: Expr| match &params.filter {
            Some(filter) => partial.filter((**filter).clone()).build(),
            None => Ok(partial),
        };
        let of = |function: fn(Expr) -> Expr| filtered(function(argument.clone()));
        let copies = when(argument.clone().is_not_null(), ident(COPIES)).otherwise(lit(0_i64))?;
        self.has_sums |= matches!(func.name(), "sum" | "avg");
        let value = match (func.name(), result) {
            ("count", _) => coalesce(vec![self.add(filtered(sum(copies))?, sum), lit(0_i64)]),
            ("sum", _) => self.add(of(sum)?, sum),
            ("min", _) => self.add(of(min)?, min),
            ("max", _) => self.add(of(max)?, max),
            ("avg", DataType::Float64 | DataType::Decimal128(..)) => {
                self.add(of(sum)?, sum) / nullif(self.add(of(count)?, sum), lit(0_i64))
            }
            _ => return Ok(None),
        };
        Ok(Some(cast(value, result.clone())))
    }
}

fn over_versions(state: &SessionState, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let all = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).map(|expr| expr.clone().unalias_nested().data);
    let Some((all, scan)) = onto_scan(all.collect(), &aggregate.input)? else { return Ok(None) };
    let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(series) = provider.downcast_ref::<Snapshots>() else { return Ok(None) };
    let (groups, aggregates) = all.split_at(aggregate.group_expr.len());
    let is_plain = |group: &Expr| {
        !matches!(group, Expr::GroupingSet(_))
            && !group.is_volatile()
            && (!uses_stamp(group) || group.column_refs().len() == 1)
    };
    if !series.stamped || series.plan.instants().count() < 2 || scan.fetch.is_some() || !groups.iter().all(is_plain) {
        return Ok(None);
    }

    let (mut partial_groups, mut final_groups, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for (index, group) in groups.iter().enumerate() {
        let name = format!("group {index}");
        if uses_stamp(group) {
            final_groups.push(group.clone().alias(&name));
        } else {
            partial_groups.push(group.clone().alias(&name));
            final_groups.push(ident(&name));
        }
        outputs.push(ident(name));
    }
    let mut stages = Stages::default();
    for (expr, field) in aggregates.iter().zip(&aggregate.schema.fields()[groups.len()..]) {
        let Some(value) = stages.split(expr, field.data_type())? else { return Ok(None) };
        outputs.push(value);
    }
    let columns: BTreeSet<&Column> =
        all.iter().flat_map(Expr::column_refs).filter(|column| column.name != SNAPSHOT_TIMESTAMP).collect();
    let names = columns.into_iter().map(|column| column.name.clone()).collect();
    let Some(versions) = series.versions(state, names, &scan.filters, !stages.has_sums)? else { return Ok(None) };

    partial_groups.push(ident(VISIBLE));
    let partial = LogicalPlanBuilder::scan("row versions", provider_as_source(Arc::new(versions)), None)?
        .aggregate(partial_groups, stages.partial)?;
    let (first, end) = (ident(VISIBLE) / lit(1_i64 << 32), ident(VISIBLE) % lit(1_i64 << 32));
    let visible = [first.lt_eq(ident(INSTANT)), ident(INSTANT).lt(end)];
    let named = outputs
        .into_iter()
        .zip(aggregate.schema.iter())
        .map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name()));
    let spread = instants(series)?.join_on(partial.build()?, JoinType::Inner, visible)?;
    spread.aggregate(final_groups, stages.combined)?.project(named)?.build().map(Some)
}

fn instants(series: &Snapshots) -> Result<LogicalPlanBuilder> {
    let stamps = TimestampMicrosecondArray::from_iter_values(series.plan.instants().map(|instant| instant.0))
        .with_data_type(timestamp_type());
    let indexes = Arc::new(Int64Array::from_iter_values(0..stamps.len() as i64)) as ArrayRef;
    let batch = RecordBatch::try_from_iter([(INSTANT, indexes), (SNAPSHOT_TIMESTAMP, Arc::new(stamps))])?;
    LogicalPlanBuilder::scan(
        "instants",
        provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)),
        None,
    )
}
