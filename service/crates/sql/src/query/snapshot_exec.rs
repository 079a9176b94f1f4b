//! Runs a scan of the engine within a DataFusion plan. It tells the planner about how many rows it has, so that a join
//! holds its smaller side in memory, and it takes the keys of that side as a filter.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, Statistics,
    StatisticsArgs, apply_expression_roots,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use snapflight_engine::read::{Batches, Plan, Scan, Selection};

use super::pushdown::join_key_conditions;
use super::text_lookup::spelled_join_conditions;
use crate::errors::to_datafusion;

const MOST_ROWS_OF_SMALL_QUERY: usize = 16_384;

#[derive(Clone)]
pub struct SnapshotExec {
    plan: Arc<Plan>,
    selection: Selection,
    scan: Arc<Scan>,
    /// For each output column, its position in the scan's batches.
    positions: Vec<usize>,
    properties: Arc<PlanProperties>,
    /// Filters that the joins above fill in, once they have read their other side.
    join_filters: Vec<Arc<dyn PhysicalExpr>>,
}

impl SnapshotExec {
    /// `schema` names the selected columns as the query does, and `positions` picks the output from them.
    pub fn new(plan: Arc<Plan>, selection: Selection, schema: &SchemaRef, positions: Vec<usize>) -> Result<Self> {
        let scan = Arc::new(Scan::new(&plan, &selection).map_err(to_datafusion)?);
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema.project(&positions)?)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Ok(Self { plan, selection, scan, positions, properties, join_filters: Vec::new() })
    }

    /// About how many rows the scan gives, or zero if a join is to narrow it.
    pub fn rows_unless_joined(&self) -> usize {
        if self.join_filters.is_empty() { self.scan.estimated_rows() } else { 0 }
    }

    /// The joins test every row themselves, so their keys are used where they can be, and left out where not.
    async fn batches(self) -> snapflight_core::Result<Batches> {
        let schema = self.schema();
        let mut conditions = Vec::new();
        for filter in &self.join_filters {
            let Some(Ok(filter)) = as_dynamic(filter).map(DynamicFilterPhysicalExpr::current) else { continue };
            conditions.extend(join_key_conditions(&schema, &filter));
            conditions.extend(spelled_join_conditions(&self.plan, &schema, &filter).await?);
        }
        if conditions.is_empty() {
            return Ok(self.scan.batches());
        }
        let mut selection = self.selection;
        selection.filter.conditions.extend(conditions);
        Ok(Scan::new(&self.plan, &selection).map_or_else(|_| self.scan.batches(), |narrowed| narrowed.batches()))
    }
}

/// Whether a plan takes so many rows from its tables that it is worth more threads than one, and would hold up the I/O
/// threads.
pub fn is_large(plan: &dyn ExecutionPlan) -> bool {
    rows_scanned(plan) > MOST_ROWS_OF_SMALL_QUERY
}

/// A scan that a join hands its keys to counts only if the join's other side is large.
fn rows_scanned(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.downcast_ref::<SnapshotExec>().map_or(0, SnapshotExec::rows_unless_joined);
    plan.children().into_iter().map(|child| rows_scanned(&**child)).fold(own, usize::saturating_add)
}

fn as_dynamic(filter: &Arc<dyn PhysicalExpr>) -> Option<&DynamicFilterPhysicalExpr> {
    filter.downcast_ref()
}

impl fmt::Debug for SnapshotExec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}

impl DisplayAs for SnapshotExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: table={}", self.name(), self.plan.label())?;
        if !self.join_filters.is_empty() {
            formatter.write_str(", filtered at run time")?;
        }
        Ok(())
    }
}

impl ExecutionPlan for SnapshotExec {
    fn name(&self) -> &'static str {
        "SnapshotExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// A join fills in its filter only if it finds it here.
    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.join_filters.iter().cloned(), visit)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(self.scan.estimated_rows());
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let offered = pushed.parent_filters.iter().map(|parent| &parent.filter);
        let join_filters: Vec<_> = offered.filter(|filter| as_dynamic(filter).is_some()).cloned().collect();
        let still_tested_above = FilterPushdownPropagation::all_unsupported(pushed);
        if join_filters.is_empty() {
            return Ok(still_tested_above);
        }
        let mut updated = self.clone();
        updated.join_filters.extend(join_filters);
        Ok(still_tested_above.with_updated_node(Arc::new(updated)))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A join has read its other side by the time that it asks for the first batch, and not before.
        let batches = self.clone().batches().try_flatten_stream();
        let schema = self.schema();
        let positions = self.positions.clone();
        let renamed = batches.map_err(to_datafusion).map(move |batch| {
            let (_, columns, rows) = batch?.project(&positions)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), renamed)))
    }
}
