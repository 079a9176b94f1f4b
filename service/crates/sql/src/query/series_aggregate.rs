//! Rewrites an aggregate over a series so that it reads each version of a row once, not once for each instant.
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
use snapflight_engine::read::{COPIES, EqualRows, SNAPSHOT_TIMESTAMP, VISIBLE};

use super::providers::{SnapshotKind, SnapshotTable, StreamedTable};
use super::pushdown::uses_snapshot_timestamp;

/// The column that holds an instant's index in the series.
const INSTANT: &str = "instant";
/// [`VISIBLE`] holds the index of a row's first instant times this, plus the index after that of its last.
const VISIBLE_RADIX: i64 = 1 << 32;

/// Takes an optimized plan, in which filters have reached the scans.
pub fn rewrite(state: &SessionState, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Aggregate(aggregate) if let Some(faster) = over_row_versions(state, aggregate)? => {
            Ok(Transformed::yes(faster))
        }
        _ => Ok(Transformed::no(node)),
    })
}

/// The plan that gives an aggregate's rows from row versions, if it is over a series and can be had that way.
fn over_row_versions(state: &SessionState, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).map(|expr| expr.clone().unalias_nested().data);
    let Some(OnScan { exprs, scan }) = restate_on_scan(exprs.collect(), &aggregate.input)? else { return Ok(None) };
    let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(series) = provider.downcast_ref::<SnapshotTable>() else { return Ok(None) };
    let has_several_instants = series.kind() == SnapshotKind::Series && series.plan().instants().count() > 1;
    let has_limit = scan.fetch.is_some();
    let (groups, aggregates) = exprs.split_at(aggregate.group_expr.len());
    if !has_several_instants || has_limit || !groups.iter().all(can_group_in_stages) {
        return Ok(None);
    }

    let mut stages = Stages::default();
    for group in groups {
        stages.add_group(group);
    }
    for (expr, field) in aggregates.iter().zip(&aggregate.schema.fields()[groups.len()..]) {
        let Some(value) = stages.split_aggregate(expr, field.data_type())? else { return Ok(None) };
        stages.outputs.push(value);
    }
    let equal_rows = if stages.sums_values { EqualRows::Keep } else { EqualRows::MayMerge };
    let Some(versions) = series.row_versions(state, columns_read(&exprs), &scan.filters, equal_rows)? else {
        return Ok(None);
    };
    stages.into_plan(versions, instants_of(series)?, aggregate).map(Some)
}

/// Expressions on the bare columns of a scan.
struct OnScan<'a> {
    exprs: Vec<Expr>,
    scan: &'a TableScan,
}

/// Restates expressions on the scan below `input`, if only aliases and projections lie in between.
fn restate_on_scan(exprs: Vec<Expr>, input: &LogicalPlan) -> Result<Option<OnScan<'_>>> {
    let (below, definitions): (_, Vec<Expr>) = match input {
        LogicalPlan::TableScan(scan) => {
            return Ok(Some(OnScan { exprs: exprs.into_iter().map(unnormalize_col).collect(), scan }));
        }
        LogicalPlan::SubqueryAlias(alias) => {
            (&alias.input, alias.input.schema().columns().into_iter().map(Expr::Column).collect())
        }
        LogicalPlan::Projection(projection) => (&projection.input, projection.expr.clone()),
        _ => return Ok(None),
    };
    let mut inlined = Vec::new();
    for expr in exprs {
        let expr = expr.transform_up(|node| match &node {
            Expr::Column(column) => Ok(Transformed::yes(definitions[input.schema().index_of_column(column)?].clone())),
            _ => Ok(Transformed::no(node)),
        })?;
        inlined.push(expr.data.unalias_nested().data);
    }
    restate_on_scan(inlined, below)
}

/// Whether a group's value follows from the row alone, or from the instant alone.
fn can_group_in_stages(group: &Expr) -> bool {
    let mixes_instant_and_row = uses_snapshot_timestamp(group) && group.column_refs().len() > 1;
    !mixes_instant_and_row && !group.is_volatile() && !matches!(group, Expr::GroupingSet(_))
}

/// The names of the table's own columns that some expressions use.
fn columns_read(exprs: &[Expr]) -> Vec<String> {
    let columns: BTreeSet<&Column> = exprs.iter().flat_map(Expr::column_refs).collect();
    columns.into_iter().map(|column| column.name.clone()).filter(|name| name != SNAPSHOT_TIMESTAMP).collect()
}

/// A table with one row for each instant of a series: its index, and its `snapshot_timestamp`.
fn instants_of(series: &SnapshotTable) -> Result<LogicalPlanBuilder> {
    let micros = series.plan().instants().map(|instant| instant.0);
    let timestamps = TimestampMicrosecondArray::from_iter_values(micros).with_data_type(timestamp_type());
    let indexes: ArrayRef = Arc::new(Int64Array::from_iter_values(0..timestamps.len() as i64));
    let batch = RecordBatch::try_from_iter([(INSTANT, indexes), (SNAPSHOT_TIMESTAMP, Arc::new(timestamps))])?;
    let table = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
    LogicalPlanBuilder::scan("instants", provider_as_source(Arc::new(table)), None)
}

/// The groups and the aggregates of one stage.
#[derive(Default)]
struct Stage {
    groups: Vec<Expr>,
    aggregates: Vec<Expr>,
}

/// An aggregate in two stages: a partial one over row versions, and one that combines its results for each instant.
#[derive(Default)]
struct Stages {
    partial: Stage,
    combining: Stage,
    /// The columns of the original aggregate, in terms of those of the combining stage.
    outputs: Vec<Expr>,
    /// Whether a value is summed, for which each copy of a row has to come by itself.
    sums_values: bool,
}

impl Stages {
    fn add_group(&mut self, group: &Expr) {
        let name = format!("group {}", self.combining.groups.len());
        if uses_snapshot_timestamp(group) {
            self.combining.groups.push(group.clone().alias(&name));
        } else {
            self.partial.groups.push(group.clone().alias(&name));
            self.combining.groups.push(ident(&name));
        }
        self.outputs.push(ident(name));
    }

    /// Adds an aggregate to each stage, and returns the column of the second.
    fn add_aggregate(&mut self, partial: Expr, combine: fn(Expr) -> Expr) -> Expr {
        let index = self.partial.aggregates.len();
        let partial_name = format!("partial {index}");
        let combined_name = format!("combined {index}");
        self.partial.aggregates.push(partial.alias(&partial_name));
        self.combining.aggregates.push(combine(ident(partial_name)).alias(&combined_name));
        ident(combined_name)
    }

    /// An aggregate's value in terms of the combining stage, if it can be had in two stages.
    fn split_aggregate(&mut self, aggregate: &Expr, result_type: &DataType) -> Result<Option<Expr>> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate else { return Ok(None) };
        let [argument] = &params.args[..] else { return Ok(None) };
        let needs_all_rows_at_once = params.distinct || !params.order_by.is_empty();
        let differs_by_instant = uses_snapshot_timestamp(aggregate) || aggregate.is_volatile();
        if needs_all_rows_at_once || differs_by_instant {
            return Ok(None);
        }
        let filter = params.filter.as_deref();
        self.sums_values |= matches!(func.name(), "sum" | "avg");
        let value = match (func.name(), result_type) {
            ("count", _) => {
                let copies = when(argument.clone().is_not_null(), ident(COPIES)).otherwise(lit(0_i64))?;
                coalesce(vec![self.add_aggregate(filtered(sum(copies), filter)?, sum), lit(0_i64)])
            }
            ("sum", _) => self.add_aggregate(filtered(sum(argument.clone()), filter)?, sum),
            ("min", _) => self.add_aggregate(filtered(min(argument.clone()), filter)?, min),
            ("max", _) => self.add_aggregate(filtered(max(argument.clone()), filter)?, max),
            ("avg", DataType::Float64 | DataType::Decimal128(..)) => {
                let total = self.add_aggregate(filtered(sum(argument.clone()), filter)?, sum);
                let values = self.add_aggregate(filtered(count(argument.clone()), filter)?, sum);
                total / nullif(values, lit(0_i64))
            }
            _ => return Ok(None),
        };
        Ok(Some(cast(value, result_type.clone())))
    }

    /// The plan of both stages, with the columns of `original`.
    fn into_plan(
        mut self,
        versions: StreamedTable,
        instants: LogicalPlanBuilder,
        original: &Aggregate,
    ) -> Result<LogicalPlan> {
        self.partial.groups.push(ident(VISIBLE));
        let partial_results = LogicalPlanBuilder::scan("row versions", provider_as_source(Arc::new(versions)), None)?
            .aggregate(self.partial.groups, self.partial.aggregates)?
            .build()?;
        let first_visible = ident(VISIBLE) / lit(VISIBLE_RADIX);
        let first_invisible = ident(VISIBLE) % lit(VISIBLE_RADIX);
        let is_visible = [first_visible.lt_eq(ident(INSTANT)), ident(INSTANT).lt(first_invisible)];
        let outputs = self.outputs.into_iter().zip(original.schema.iter());
        let outputs: Vec<Expr> =
            outputs.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name())).collect();
        instants
            .join_on(partial_results, JoinType::Inner, is_visible)?
            .aggregate(self.combining.groups, self.combining.aggregates)?
            .project(outputs)?
            .build()
    }
}

/// An aggregate with its FILTER clause, if it has one.
fn filtered(aggregate: Expr, filter: Option<&Expr>) -> Result<Expr> {
    match filter {
        Some(filter) => aggregate.filter(filter.clone()).build(),
        None => Ok(aggregate),
    }
}
