//! The engine's reads as DataFusion tables.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use snapflight_core::Error;
use snapflight_core::column_type::timestamp_type;
use snapflight_engine::read::{Batches, Plan, SNAPSHOT_TIMESTAMP, Scan, Selection};

use crate::errors::to_datafusion;
use crate::names::Spellings;
use crate::pushdown;

/// One partition of a scan. Its batches are given its schema's names.
struct Partition {
    schema: SchemaRef,
    start: Box<dyn Fn() -> Batches + Send + Sync>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Partition")
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let renamed = (self.start)().map_err(to_datafusion).map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), renamed))
    }
}

/// Scans `partitions`, and keeps the columns of `projection`.
fn execution(
    partitions: Vec<Partition>,
    projection: Option<&[usize]>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = partitions.first().map_or_else(|| Arc::new(Schema::empty()), |first| Arc::clone(&first.schema));
    let partitions = partitions.into_iter().map(|partition| Arc::new(partition) as _).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, projection, [], false, limit)?))
}

/// Snapshots of a table. Projections and filters go to the engine.
#[derive(Clone)]
pub struct Snapshots {
    pub plan: Arc<Plan>,
    /// Whether `snapshot_timestamp` leads.
    pub stamped: bool,
    /// Whether the query says nothing of its time.
    pub is_plain: bool,
    schema: SchemaRef,
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.plan.label())
    }
}

impl Snapshots {
    pub fn new(plan: Plan, stamped: bool, spellings: &mut Spellings) -> Self {
        let stamp = stamped.then(|| Arc::new(Field::new(SNAPSHOT_TIMESTAMP, timestamp_type(), false)));
        let schema = Schema::new(stamp.into_iter().chain(plan.schema().fields().iter().cloned()).collect::<Vec<_>>());
        Self { plan: Arc::new(plan), stamped, is_plain: false, schema: Arc::new(spellings.lowered(&schema)) }
    }

    /// A managed table with its row numbers.
    pub fn whole(plan: Plan) -> Self {
        Self {
            schema: Arc::new(Spellings::default().lowered(&plan.whole_schema())),
            plan: Arc::new(plan),
            stamped: false,
            is_plain: false,
        }
    }

    fn scan_of(&self, state: &dyn Session, columns: Vec<String>, stamped: bool, filters: &[Expr]) -> Result<Scan> {
        let filter = pushdown::filter(state, &self.schema, filters)?;
        self.plan.scan(&Selection { columns: Some(columns), provenance: false, stamped, filter }).map_err(to_datafusion)
    }

    /// Each version of a row once, with the range of instants at which it is visible. `None` where that does not apply.
    pub fn versions(
        &self,
        state: &dyn Session,
        columns: Vec<String>,
        filters: &[Expr],
        tallied: bool,
    ) -> Result<Option<Streamed>> {
        let scan = Arc::new(self.scan_of(state, columns, false, filters)?);
        let schema = Arc::new(Spellings::default().lowered(&scan.versions_schema()));
        let shares = state.config().target_partitions();
        Ok(scan.has_versions().then(|| Streamed {
            schema,
            shares,
            start: Arc::new(move |share| scan.versions(tallied, (share, shares))),
        }))
    }
}

#[async_trait]
impl TableProvider for Snapshots {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match pushdown::is_on_row_alone(filter, self.stamped) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[usize]>::to_vec);
        let mut read = wanted.clone();
        read.sort_unstable();
        read.dedup();
        let stamped = self.stamped && read.first() == Some(&0);
        let names = read[usize::from(stamped)..].iter().map(|index| self.schema.field(*index).name().clone());
        let scan = self.scan_of(state, names.collect(), stamped, filters)?;
        let partition =
            Partition { schema: Arc::new(self.schema.project(&read)?), start: Box::new(move || scan.batches()) };
        let order: Vec<usize> = wanted.iter().map(|index| read.partition_point(|other| other < index)).collect();
        execution(vec![partition], Some(&order), limit)
    }
}

/// Any other answer of the engine.
pub struct Streamed {
    schema: SchemaRef,
    shares: usize,
    start: Arc<dyn Fn(usize) -> Batches + Send + Sync>,
}

impl Streamed {
    pub fn new(
        schema: SchemaRef,
        ask: impl Fn() -> BoxFuture<'static, Result<Batches, Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { schema, shares: 1, start: Arc::new(move |_| ask().try_flatten_stream().boxed()) }
    }

    /// Rows that are in memory.
    pub fn held(schema: Schema, batches: Vec<RecordBatch>) -> Arc<dyn TableProvider> {
        let start = move |_| futures::stream::iter(batches.clone()).map(Ok).boxed();
        Arc::new(Self { schema: Arc::new(schema), shares: 1, start: Arc::new(start) })
    }
}

impl fmt::Debug for Streamed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Streamed")
    }
}

#[async_trait]
impl TableProvider for Streamed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let partition = |share| {
            let start = Arc::clone(&self.start);
            Partition { schema: self.schema(), start: Box::new(move || start(share)) }
        };
        execution((0..self.shares).map(partition).collect(), projection, limit)
    }
}
