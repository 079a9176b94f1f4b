//! Hands a query whose tables are resolved to DataFusion, and turns its batches into an answer.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::Statement;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::Result;
use snapflight_engine::Threads;
use snapflight_engine::read::{Answer, Batches, Receipt};

use super::flatten::plan_flatten;
use super::plan_cache::PlanCache;
use super::providers::NamedTable;
use super::scope::{Purpose, QueryScope};
use super::series_aggregate;
use super::snapshot_exec::is_large;
use super::state::{task_context, with_tables};
use crate::errors::from_datafusion;
use crate::syntax::letter_case::Spellings;
use crate::syntax::walk::copy_statement;

/// The names, in lower case, that DataFusion will look up as tables. It knows the scope of each WITH clause.
pub fn table_names(state: &SessionState, statement: &Statement) -> Result<Vec<String>> {
    let statement = DataFusionStatement::Statement(Box::new(copy_statement(statement)));
    let references = state.resolve_table_references(&statement).map_err(from_datafusion)?;
    Ok(references.iter().map(|reference| reference.table().to_lowercase()).collect())
}

/// Plans a statement over some tables. It is an error if the plan would do anything but read.
pub async fn logical_plan(state: &SessionState, statement: Statement, tables: Vec<NamedTable>) -> Result<LogicalPlan> {
    let statement = DataFusionStatement::Statement(Box::new(statement));
    let plan = with_tables(tables, state.statement_to_plan(statement)).await.map_err(from_datafusion)?;
    let only_queries = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_queries.verify_plan(&plan).map_err(from_datafusion)?;
    plan_flatten(plan).map_err(from_datafusion)
}

/// Adds the casts that DataFusion would add just before it optimizes.
pub fn with_final_types(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}).map_err(from_datafusion)
}

/// The answer of a plan. Nothing runs until its batches are polled.
pub async fn execute(
    scope: &QueryScope<'_>,
    plan: &LogicalPlan,
    spellings: &Spellings,
    receipt: Receipt,
) -> Result<Answer> {
    let state = scope.state;
    let physical = match from_template(scope, plan).await {
        Some(physical) => physical,
        None => physical_plan(state, plan).await.map_err(from_datafusion)?,
    };
    let schema = Arc::new(output_schema(&physical.schema(), spellings));
    let threads = scope.threads_if_large.filter(|_| is_large(&*physical)).cloned();
    let context = task_context(state);
    let batch_schema = Arc::clone(&schema);
    let batches = stream::once(async move { execute_stream(physical, context) })
        .try_flatten()
        .map(move |batch| cast_batch(&batch.map_err(from_datafusion)?, &batch_schema));
    let batches = match threads {
        Some(threads) => polled_on(threads, batches.boxed()),
        None => batches.boxed(),
    };
    Ok(Answer::new(&schema, receipt, batches))
}

/// Has each batch made on `threads`. The tasks that DataFusion spawns for it then run there too.
fn polled_on(threads: Arc<Threads>, batches: Batches) -> Batches {
    let next_batch = move |mut batches: Batches| {
        threads.spawn(async move { Ok(batches.try_next().await?.map(|batch| (batch, batches))) })
    };
    stream::try_unfold(batches, next_batch).boxed()
}

/// Only callers' queries share templates. Tasks run with other partitions and other memory.
async fn from_template(scope: &QueryScope<'_>, plan: &LogicalPlan) -> Option<Arc<dyn ExecutionPlan>> {
    if scope.purpose != Purpose::Read || scope.threads_if_large.is_none() {
        return None;
    }
    let planned = scope.state.config().get_extension::<PlanCache>()?.plan(scope.state, plan).await?;
    scope.session.statistics().plans_reused.fetch_add(u64::from(planned.was_reused), Ordering::Relaxed);
    Some(planned.plan)
}

async fn physical_plan(state: &SessionState, plan: &LogicalPlan) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
    let rewritten = series_aggregate::rewrite(state, state.optimize(plan)?)?;
    if rewritten.transformed {
        // This optimizes the plan once more, for the sake of its new parts.
        return state.create_physical_plan(&rewritten.data).await;
    }
    state.query_planner().create_physical_plan(&rewritten.data, state).await
}

fn output_schema(planned: &Schema, spellings: &Spellings) -> Schema {
    let fields = planned.fields().iter();
    let fields =
        fields.map(|field| Field::new(spellings.spelling_of(field.name()), wire_type(field.data_type()), true));
    Schema::new(fields.collect::<Fields>())
}

/// The type in which a column is sent. A view array would carry the bytes of rows that were filtered out, and not
/// every client reads dictionaries.
fn wire_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => wire_type(values),
        DataType::List(item) => {
            DataType::List(Arc::new(item.as_ref().clone().with_data_type(wire_type(item.data_type()))))
        }
        other => other.clone(),
    }
}

fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &options)?)
}
