//! The operators that DataFusion chose for a shape, with room for a request's scans.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use parking_lot::Mutex;

use super::shape::{Arguments, Shape};
use crate::query::snapshot_exec::SnapshotExec;

type Operator = Arc<dyn ExecutionPlan>;

const HASH_JOIN: &str = "HashJoinExec";
/// The operators whose copies share nothing that running them changes.
const COPYABLE_OPERATORS: &[&str] = &[
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    HASH_JOIN,
    "InterleaveExec",
    "LocalLimitExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortPreservingMergeExec",
    "UnionExec",
    "WindowAggExec",
    "WindowInputExec",
];
/// A template is made anew when a scan has this many times more rows than it was made for, or fewer.
const TOLERATED_DRIFT: usize = 4;
/// Scans with up to this many rows count as equally small.
const FEW_ROWS: usize = 256;

/// It is never run. Each request runs a copy.
pub struct Template {
    /// The leaves are empty, and stand for `scans` from left to right.
    operators: Operator,
    scans: Vec<ScanTemplate>,
    has_hash_join: bool,
}

/// What the optimizer asked of one table.
#[derive(Clone)]
struct ScanTemplate {
    /// The table's index in [`Arguments::tables`].
    table: usize,
    projection: Option<Vec<usize>>,
    /// The filters still have their placeholders.
    filters: Vec<Expr>,
    /// The rows that the planner reckoned with.
    estimated_rows: usize,
}

impl Template {
    /// Plans a shape for the sizes that it has with `arguments`. Gives `None` if a placeholder stays outside the scans,
    /// or if an operator cannot be copied.
    pub async fn plan(
        state: &SessionState,
        shape: &Shape,
        arguments: &Arguments,
        partitions: usize,
    ) -> Result<Option<Self>> {
        let recorder = Arc::new(Recorder { arguments: arguments.clone(), log: Mutex::default() });
        let query = shape.over(|index| Arc::new(RecordingTable { index, recorder: Arc::clone(&recorder) }))?;
        // A join shares the filter of its keys with a scan, so each copy has to make its own.
        let mut state = state.clone();
        state.config_mut().options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
        state.config_mut().options_mut().execution.target_partitions = partitions;
        let planned = state.create_physical_plan(&query).await;

        let log = std::mem::take(&mut *recorder.log.lock());
        let planned = match planned {
            Ok(planned) => planned,
            // The fault lies with this request's values, and says nothing about the shape.
            Err(error) if log.has_failed => return Err(error),
            Err(_) => return Ok(None),
        };
        let mut template = Self { operators: Arc::clone(&planned), scans: Vec::new(), has_hash_join: false };
        let Some(operators) = template.without_scans(&planned, &log.scans)? else { return Ok(None) };
        Ok(Some(Self { operators, ..template }))
    }

    /// Copies a plan with empty leaves in the place of its scans, and notes what those read.
    fn without_scans(&mut self, operator: &Operator, recorded: &[RecordedScan]) -> Result<Option<Operator>> {
        if let Some(scan) = recorded.iter().find(|scan| Arc::ptr_eq(&scan.operator, operator)) {
            self.scans.push(scan.template.clone());
            return Ok(Some(Arc::new(EmptyExec::new(operator.schema()))));
        }
        if !COPYABLE_OPERATORS.contains(&operator.name()) {
            return Ok(None);
        }
        self.has_hash_join |= operator.name() == HASH_JOIN;
        let mut children = Vec::new();
        for child in operator.children() {
            let Some(child) = self.without_scans(child, recorded)? else { return Ok(None) };
            children.push(child);
        }
        with_children(operator, children).map(Some)
    }

    /// The scans of one request, for [`Self::around`].
    pub async fn scans(&self, state: &SessionState, arguments: &Arguments) -> Result<Vec<Operator>> {
        let mut scans = Vec::with_capacity(self.scans.len());
        for scan in &self.scans {
            scans.push(scan.bind(state, arguments).await?);
        }
        Ok(scans)
    }

    /// Whether the scans are about as large as those for which the joins' sides and the partitions were chosen.
    pub fn suits(&self, scans: &[Operator]) -> bool {
        self.scans.iter().zip(scans).all(|(template, scan)| {
            let expected = template.estimated_rows.max(FEW_ROWS);
            let actual = estimated_rows(scan).max(FEW_ROWS);
            expected.max(actual) / TOLERATED_DRIFT <= expected.min(actual)
        })
    }

    /// A copy of the operators that reads `scans`.
    pub fn around(&self, state: &SessionState, scans: Vec<Operator>) -> Result<Operator> {
        let plan = copy_over(&self.operators, &mut scans.into_iter())?;
        if !self.has_hash_join {
            return Ok(plan);
        }
        FilterPushdown::new_post_optimization().optimize(plan, state.config_options())
    }
}

fn copy_over(operator: &Operator, scans: &mut impl Iterator<Item = Operator>) -> Result<Operator> {
    let children = operator.children();
    if children.is_empty() {
        return scans.next().ok_or_else(|| internal_datafusion_err!("a template has more leaves than scans"));
    }
    let children = children.into_iter().map(|child| copy_over(child, scans)).collect::<Result<_>>()?;
    with_children(operator, children)?.reset_state()
}

/// The new children have the columns and partitions of the old, so nothing needs to be worked out again.
fn with_children(operator: &Operator, children: Vec<Operator>) -> Result<Operator> {
    Arc::clone(operator).replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

fn estimated_rows(scan: &Operator) -> usize {
    scan.downcast_ref::<SnapshotExec>().map_or(0, SnapshotExec::rows_unless_joined)
}

impl ScanTemplate {
    async fn bind(&self, state: &dyn Session, arguments: &Arguments) -> Result<Operator> {
        let table = &arguments.tables[self.table];
        let filters = self.filters_with_values(state, table.schema(), arguments)?;
        table.scan(state, self.projection.as_deref(), &filters, None).await
    }

    /// Simplifying computes the constants and moves casts off the columns, so that the engine can look values up.
    fn filters_with_values(&self, state: &dyn Session, schema: SchemaRef, arguments: &Arguments) -> Result<Vec<Expr>> {
        if self.filters.is_empty() {
            return Ok(Vec::new());
        }
        let schema = Arc::new(DFSchema::try_from(schema)?);
        let context = SimplifyContext::builder().with_schema(Arc::clone(&schema));
        let simplifier = ExprSimplifier::new(context.with_config_options(Arc::clone(state.config().options())).build());
        let with_values =
            |filter: &Expr| simplifier.simplify(simplifier.coerce(arguments.fill_in(filter.clone())?, &schema)?);
        self.filters.iter().map(with_values).collect()
    }
}

/// Notes the scans that the planner asks for while a template is made.
struct Recorder {
    arguments: Arguments,
    log: Mutex<ScanLog>,
}

#[derive(Default)]
struct ScanLog {
    scans: Vec<RecordedScan>,
    has_failed: bool,
}

struct RecordedScan {
    operator: Operator,
    template: ScanTemplate,
}

/// Stands in for one of the arguments' tables, and takes filters that have placeholders.
struct RecordingTable {
    index: usize,
    recorder: Arc<Recorder>,
}

impl RecordingTable {
    fn table(&self) -> &Arc<dyn TableProvider> {
        &self.recorder.arguments.tables[self.index]
    }
}

impl fmt::Debug for RecordingTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table().fmt(formatter)
    }
}

#[async_trait]
impl TableProvider for RecordingTable {
    fn schema(&self) -> SchemaRef {
        self.table().schema()
    }

    fn table_type(&self) -> TableType {
        self.table().table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table().supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Operator> {
        let projection = projection.map(<[usize]>::to_vec);
        let mut template = ScanTemplate { table: self.index, projection, filters: filters.to_vec(), estimated_rows: 0 };
        let bound = template.bind(state, &self.recorder.arguments).await;

        let mut log = self.recorder.log.lock();
        log.has_failed |= bound.is_err();
        let operator = bound?;
        template.estimated_rows = estimated_rows(&operator);
        log.scans.push(RecordedScan { operator: Arc::clone(&operator), template });
        Ok(operator)
    }
}
