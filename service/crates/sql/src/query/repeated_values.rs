//! Bounds what joins and `FLATTEN` make of a long value, which they may repeat in each row of a batch.
//!
//! DataFusion would copy the value for each row before anything could look at the size. So texts and bytes go through
//! these operators as views, which share one copy, and are measured before they are written out again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, Unnest, build_join_schema, cast,
};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use crate::errors::to_datafusion;
use crate::functions::limits::{LONG_VALUE_BYTES, MAX_BATCH_BYTES, batch_too_large, inflated_buffer};
use crate::operators::kernel::{Kernel, Operands, apply};

const CULPRIT: &str = "a join";

/// DataFusion's own planner, after the rewriting that this file describes.
#[derive(Debug)]
pub struct SharingPlanner;

#[async_trait]
impl QueryPlanner for SharingPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        // The plan cache gives a query on few rows one partition. Each further operator shows in the time of those.
        let is_small = session.config().target_partitions() == 1;
        let rewritten = plan.clone().transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if may_repeat(&join, is_small)? => share_in_join(join).map(Transformed::yes),
            LogicalPlan::Unnest(unnest) if has_text(unnest.input.schema()) => {
                share_in_unnest(unnest).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })?;
        let plan = if rewritten.transformed { without_unused_views(rewritten.data)? } else { rewritten.data };
        DefaultPhysicalPlanner::default().create_physical_plan(&plan, session).await
    }
}

/// A join would otherwise hold a view of each key in memory, though no later step may read it.
fn without_unused_views(plan: LogicalPlan) -> Result<LogicalPlan> {
    let pruner = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
    pruner.optimize(plan, &OptimizerContext::new().with_max_passes(1), |_, _| {})
}

/// A small query's join on equal keys is left alone if all of its texts are as their tables hold them.
fn may_repeat(join: &Join, is_small: bool) -> Result<bool> {
    let pairs_rows = matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
    if !pairs_rows && join.filter.is_none() {
        return Ok(false);
    }
    if !has_text(join.left.schema()) && !has_text(join.right.schema()) {
        return Ok(false);
    }
    if !is_small || join.on.is_empty() {
        return Ok(true);
    }
    Ok(join.left.exists(|node| Ok(computes_text(node)))? || join.right.exists(|node| Ok(computes_text(node)))?)
}

fn computes_text(node: &LogicalPlan) -> bool {
    if matches!(node, LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_)) {
        return false;
    }
    let inputs = node.inputs();
    let mut texts = node.schema().iter().filter(|(_, field)| view_type(field.data_type()).is_some());
    texts.any(|text| inputs.iter().all(|input| !input.schema().has_column(&Column::from(text))))
}

fn has_text(schema: &DFSchema) -> bool {
    schema.fields().iter().any(|field| view_type(field.data_type()).is_some())
}

fn view_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Utf8 => Some(DataType::Utf8View),
        DataType::Binary => Some(DataType::BinaryView),
        _ => None,
    }
}

fn share_in_join(mut join: Join) -> Result<LogicalPlan> {
    let schema = Arc::clone(&join.schema);
    let sides = [Arc::clone(join.left.schema()), Arc::clone(join.right.schema())];
    // The keys stay as they are, so that a scan can still look them up.
    let keys: HashSet<&Column> =
        join.on.iter().flat_map(|(left, right)| [left, right]).flat_map(Expr::column_refs).collect();
    let mut views = Views { repeats_batches: join.on.is_empty(), ..Views::default() };
    // A semi-join's sides may have the same names. Those of the side that it gives must be noted last.
    if matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark) {
        join.left = views.add(join.left, &keys)?;
        join.right = views.add(join.right, &keys)?;
    } else {
        join.right = views.add(join.right, &keys)?;
        join.left = views.add(join.left, &keys)?;
    }
    join.filter = join.filter.map(|filter| views.in_join_filter(filter, &sides)).transpose()?;
    join.schema = Arc::new(build_join_schema(join.left.schema(), join.right.schema(), &join.join_type)?);
    views.write_out(LogicalPlan::Join(join), &schema)
}

fn share_in_unnest(unnest: Unnest) -> Result<LogicalPlan> {
    let mut views = Views::default();
    let input = views.add(unnest.input, &HashSet::new())?;
    let unnested = LogicalPlanBuilder::from(input).unnest_columns_with_options(unnest.exec_columns, unnest.options)?;
    views.write_out(unnested.build()?, &unnest.schema)
}

/// The views that stand for some columns while they go through one operator.
#[derive(Default)]
struct Views {
    by_column: HashMap<Column, Column>,
    names_made: usize,
    repeats_batches: bool,
}

impl Views {
    /// Replaces each column of texts or bytes by a view. Those that are to be `kept` stay beside theirs.
    fn add(&mut self, input: Arc<LogicalPlan>, kept: &HashSet<&Column>) -> Result<Arc<LogicalPlan>> {
        if !has_text(input.schema()) {
            return Ok(input);
        }
        let mut outputs = Vec::new();
        for (qualifier, field) in input.schema().iter() {
            let column = Column::from((qualifier, field));
            let view_type = view_type(field.data_type());
            if view_type.is_none() || kept.contains(&column) {
                outputs.push(Expr::Column(column.clone()));
            }
            if let Some(view_type) = view_type {
                self.names_made += 1;
                let view = Column::new_unqualified(format!("{}#view{}", column.name, self.names_made));
                outputs.push(cast(Expr::Column(column.clone()), view_type).alias(&view.name));
                self.by_column.insert(column, view);
            }
        }
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, input)?)))
    }

    fn written_out(&self, column: &Column) -> Option<Expr> {
        let write_out = WriteOut { repeats_batches: self.repeats_batches, stays_in_filter: false };
        Some(apply(write_out, vec![Expr::Column(self.by_column.get(column)?.clone())]))
    }

    /// Rewrites a join's filter over the views.
    ///
    /// DataFusion computes the parts of a filter that read only one side below the join, and then repeats their values.
    /// So a part that gives texts or bytes becomes a view there, and is written out in the filter itself.
    fn in_join_filter(&self, filter: Expr, sides: &[Arc<DFSchema>]) -> Result<Expr> {
        let rewritten = filter.transform_down(|part| {
            let columns = part.column_refs();
            let has_all_columns = |side: &&Arc<DFSchema>| columns.iter().all(|column| side.has_column(column));
            let Some(side) = sides.iter().find(has_all_columns).filter(|_| !columns.is_empty()) else {
                return Ok(Transformed::no(part));
            };
            let part = match view_type(&part.get_type(side)?) {
                Some(view_type) => {
                    let write_out = WriteOut { repeats_batches: self.repeats_batches, stays_in_filter: true };
                    apply(write_out, vec![self.view_of(part, view_type)?])
                }
                None => self.written_out_in(part)?,
            };
            Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
        });
        rewritten.data()
    }

    fn view_of(&self, expr: Expr, view_type: DataType) -> Result<Expr> {
        match &expr {
            Expr::Column(column) if let Some(view) = self.by_column.get(column) => Ok(Expr::Column(view.clone())),
            _ => Ok(cast(self.written_out_in(expr)?, view_type)),
        }
    }

    fn written_out_in(&self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| match &part {
            Expr::Column(column) if let Some(value) = self.written_out(column) => Ok(Transformed::yes(value)),
            _ => Ok(Transformed::no(part)),
        });
        replaced.data()
    }

    /// Gives a plan over the views the columns of `schema` again.
    fn write_out(&self, plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
        let outputs = schema.columns().into_iter().map(|column| match self.written_out(&column) {
            Some(value) => value.alias_qualified(column.relation, column.name),
            None => Expr::Column(column),
        });
        Projection::try_new(outputs.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
    }
}

/// Gives each row of a view its own bytes.
#[derive(Debug, PartialEq, Eq, Hash)]
struct WriteOut {
    /// Whether the operator may give the same batch again and again, as a cross join does.
    repeats_batches: bool,
    stays_in_filter: bool,
}

impl Kernel for WriteOut {
    const NAME: &'static str = "write_out";
    const MAY_MAKE_NULL: bool = false;

    fn result_type(&self, operands: &[DataType]) -> DataType {
        if operands[0] == DataType::Utf8View { DataType::Utf8 } else { DataType::Binary }
    }

    fn may_move(&self) -> bool {
        !self.stays_in_filter
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let views = operands.get(0)?;
        let is_text = *views.data_type() == DataType::Utf8View;
        let views =
            if is_text { views.as_string_view().clone().to_binary_view() } else { views.as_binary_view().clone() };
        let lengths: Vec<usize> = views.iter().map(|value| value.map_or(0, <[u8]>::len)).collect();
        let total: usize = lengths.iter().sum();
        let shared: usize = views.data_buffers().iter().map(Buffer::len).sum();
        let is_repeated = self.repeats_batches || total > shared;
        if total > i32::MAX as usize || (is_repeated && total > MAX_BATCH_BYTES) {
            return Err(to_datafusion(batch_too_large(CULPRIT)));
        }
        let mut bytes = Vec::with_capacity(total);
        views.iter().flatten().for_each(|value| bytes.extend_from_slice(value));
        // Later operators gather small batches by their rows alone, and so would gather any number of long values.
        let bytes = if is_repeated && total > views.len() * LONG_VALUE_BYTES {
            inflated_buffer(CULPRIT, bytes).map_err(to_datafusion)?
        } else {
            Buffer::from_vec(bytes)
        };
        let values = BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), bytes, views.nulls().cloned())?;
        Ok(if is_text { Arc::new(StringArray::try_from_binary(values)?) } else { Arc::new(values) })
    }
}
