//! Bounds the memory of window functions, which DataFusion leaves out of its accounts.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
    ReplaceChildrenOptions,
};
use futures::StreamExt;
use snapflight_core::size::{array_bytes, batch_bytes};

use crate::errors::to_datafusion;
use crate::functions::limits::{LONG_VALUE_BYTES, MAX_BATCH_BYTES, batch_too_large};

/// Puts a [`WindowInputExec`] below each window operator that needs one.
#[derive(Debug)]
pub struct MeterWindows;

impl PhysicalOptimizerRule for MeterWindows {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let metered = plan.transform_up(|operator| {
            let Some(input) = WindowInputExec::below(&*operator) else { return Ok(Transformed::no(operator)) };
            let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
            operator.replace_children(vec![Arc::new(input)], options).map(Transformed::yes)
        });
        metered.data()
    }

    fn name(&self) -> &str {
        "meter_windows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes its input on, and refuses it if the window above would take too much memory for it.
#[derive(Clone, Debug)]
struct WindowInputExec {
    input: Arc<dyn ExecutionPlan>,
    /// Whether the window reads all rows before it gives any.
    holds_all_rows: bool,
    /// The arguments of which the window may repeat one value in every row.
    repeated: Vec<Arc<dyn PhysicalExpr>>,
    /// The arguments of which it may put all values into every row.
    gathered: Vec<Arc<dyn PhysicalExpr>>,
}

impl WindowInputExec {
    fn below(operator: &dyn ExecutionPlan) -> Option<Self> {
        let (input, calls, holds_all_rows) = match operator.downcast_ref::<WindowAggExec>() {
            Some(window) => (window.input(), window.window_expr(), true),
            None => {
                let window = operator.downcast_ref::<BoundedWindowAggExec>()?;
                (window.input(), window.window_expr(), false)
            }
        };
        let mut meter = Self { input: Arc::clone(input), holds_all_rows, repeated: Vec::new(), gathered: Vec::new() };
        for call in calls.iter().filter(|call| !shifts_rows(&***call)) {
            let result = call.field().ok()?;
            if result.data_type().is_nested() && call.partition_by().is_empty() {
                meter.gathered.extend(call.expressions());
            } else if !result.data_type().is_primitive() {
                meter.repeated.extend(call.expressions());
            }
        }
        (holds_all_rows || !meter.repeated.is_empty() || !meter.gathered.is_empty()).then_some(meter)
    }
}

/// Whether a call gives each value once, in another row.
fn shifts_rows(call: &dyn WindowExpr) -> bool {
    let standard = call.as_any().downcast_ref::<StandardWindowExpr>();
    let function = standard.and_then(|call| call.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>());
    function.is_some_and(|function| matches!(function.fun().name(), "lag" | "lead"))
}

/// What one partition has passed on so far.
struct Meter {
    operator: WindowInputExec,
    reservation: MemoryReservation,
    rows: usize,
    longest_value: usize,
    gathered_bytes: usize,
}

impl Meter {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let values = |argument: &Arc<dyn PhysicalExpr>| argument.evaluate(batch)?.into_array(batch.num_rows());
        for argument in &self.operator.repeated {
            self.longest_value = self.longest_value.max(longest_value(&values(argument)?));
        }
        for argument in &self.operator.gathered {
            self.gathered_bytes += array_bytes(&values(argument)?);
        }
        if self.operator.holds_all_rows {
            self.rows += batch.num_rows();
            self.reservation.try_grow(batch_bytes(batch))?;
        } else {
            self.rows = batch.num_rows();
        }
        let row_bytes = self.longest_value + self.gathered_bytes;
        if row_bytes > LONG_VALUE_BYTES && row_bytes.saturating_mul(self.rows) > MAX_BATCH_BYTES {
            return Err(to_datafusion(batch_too_large("a window function")));
        }
        Ok(())
    }
}

fn longest_value(values: &ArrayRef) -> usize {
    let offsets = match (values.as_string_opt::<i32>(), values.as_binary_opt::<i32>()) {
        (Some(texts), _) => texts.offsets(),
        (_, Some(bytes)) => bytes.offsets(),
        _ => return 0,
    };
    offsets.lengths().max().unwrap_or(0)
}

impl DisplayAs for WindowInputExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for WindowInputExec {
    fn name(&self) -> &'static str {
        "WindowInputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    /// Its expressions are those of the window above, where they are visited.
    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let mut meter = Meter { operator: self.clone(), reservation, rows: 0, longest_value: 0, gathered_bytes: 0 };
        let batches = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            meter.add(&batch)?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
