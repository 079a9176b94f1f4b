//! The engine's reads as DataFusion tables.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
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
use snapflight_engine::read::{Batches, EqualRows, Plan, SNAPSHOT_TIMESTAMP, Scan, Selection, is_added};
use snapflight_engine::request::Partition;

use super::pushdown;
use super::snapshot_exec::SnapshotExec;
use super::text_lookup::spelled_conditions;
use crate::errors::to_datafusion;
use crate::syntax::letter_case::{Spellings, lower_case_schema};

/// A table, with the name that a query knows it by.
#[derive(Clone)]
pub struct NamedTable {
    pub name: String,
    pub provider: Arc<dyn TableProvider>,
}

/// How a query has asked for a table's snapshots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotKind {
    /// Nothing says when, so the rows follow the present.
    Present,
    /// The query or its request names an instant.
    Fixed,
    /// The table is called as a function, and `snapshot_timestamp` is its first column.
    Series,
}

/// Snapshots of a table. Projections and filters go to the engine.
pub struct SnapshotTable {
    plan: Arc<Plan>,
    kind: SnapshotKind,
    schema: SchemaRef,
}

impl SnapshotTable {
    pub fn new(plan: Plan, kind: SnapshotKind, spellings: &mut Spellings) -> Self {
        let mut fields = plan.schema().fields().to_vec();
        if kind == SnapshotKind::Series {
            fields.insert(0, Arc::new(Field::new(SNAPSHOT_TIMESTAMP, timestamp_type(), false)));
        }
        Self { plan: Arc::new(plan), kind, schema: Arc::new(spellings.note_schema(&Schema::new(fields))) }
    }

    /// Adds those of `_raw` and the `_metadata_*` columns that are among some names, unless the table has its own.
    pub fn with_added_columns(mut self, names: &BTreeSet<String>) -> Self {
        let mut fields = self.schema.fields().to_vec();
        for name in names.iter().filter(|name| is_added(name) && self.schema.index_of(name).is_err()) {
            let data_type = if name.ends_with("_at") { timestamp_type() } else { DataType::Utf8 };
            fields.push(Arc::new(Field::new(name, data_type, true)));
        }
        if fields.len() > self.schema.fields().len() {
            self.schema = Arc::new(Schema::new(fields));
        }
        self
    }

    /// A managed table with its row numbers, for a statement that changes it.
    pub fn with_row_numbers(plan: Plan) -> Self {
        Self {
            schema: Arc::new(lower_case_schema(&plan.whole_schema())),
            plan: Arc::new(plan),
            kind: SnapshotKind::Fixed,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn kind(&self) -> SnapshotKind {
        self.kind
    }

    /// Each version of a row once, with the range of instants at which it is visible. It is `None` where the engine
    /// cannot give that, or would be faster with the snapshots.
    pub fn row_versions(
        &self,
        state: &dyn Session,
        columns: Vec<String>,
        filters: &[Expr],
        equal_rows: EqualRows,
    ) -> Result<Option<StreamedTable>> {
        if columns.iter().any(|name| name != SNAPSHOT_TIMESTAMP && is_added(name)) {
            return Ok(None);
        }
        let scan = Scan::new(&self.plan, &self.selection(state, columns, filters)?).map_err(to_datafusion)?;
        if !scan.has_versions() {
            return Ok(None);
        }
        let partitions = state.config().target_partitions();

        Ok(Some(StreamedTable {
            schema: Arc::new(lower_case_schema(&scan.versions_schema())),
            partitions,
            start: Arc::new(move |index| scan.versions(equal_rows, Partition { index, count: partitions })),
        }))
    }

    /// Selects some columns, which are in the order of the schema if they include the series' `snapshot_timestamp`.
    fn selection(&self, state: &dyn Session, mut columns: Vec<String>, filters: &[Expr]) -> Result<Selection> {
        let with_timestamp =
            self.kind == SnapshotKind::Series && columns.first().is_some_and(|name| name == SNAPSHOT_TIMESTAMP);
        if with_timestamp {
            columns.remove(0);
        }
        let filter = pushdown::to_engine_filter(state, &self.schema, filters)?;
        Ok(Selection { columns: Some(columns), provenance: false, with_timestamp, filter })
    }

    /// The engine tests a row once for all instants, so it takes only filters that say the same at each.
    fn pushdown_of(&self, filter: &Expr) -> TableProviderFilterPushDown {
        let uses_added_column = || filter.column_refs().iter().any(|column| is_added(&column.name));
        let depends_on_instant = self.kind == SnapshotKind::Series && uses_added_column();
        if depends_on_instant || !pushdown::depends_only_on_row(filter) {
            return TableProviderFilterPushDown::Unsupported;
        }
        TableProviderFilterPushDown::Exact
    }
}

impl fmt::Debug for SnapshotTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.plan.label())
    }
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|filter| self.pushdown_of(filter)).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[usize]>::to_vec);
        // The engine gives each column once, in the order of the schema.
        let mut read = wanted.clone();
        read.sort_unstable();
        read.dedup();
        let positions: Vec<usize> = wanted.iter().map(|index| read.partition_point(|other| other < index)).collect();

        let schema = Arc::new(self.schema.project(&read)?);
        let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        let mut selection = self.selection(state, columns, filters)?;
        let spelled = spelled_conditions(&self.plan, filters, &selection.filter.conditions).await;
        selection.filter.conditions.extend(spelled.map_err(to_datafusion)?);
        Ok(Arc::new(SnapshotExec::new(Arc::clone(&self.plan), selection, &schema, positions)?))
    }
}

/// Starts reading the partition of a given index.
type StartPartition = Arc<dyn Fn(usize) -> Batches + Send + Sync>;

/// Any rows that come as a stream of batches. DataFusion filters them itself.
pub struct StreamedTable {
    schema: SchemaRef,
    partitions: usize,
    start: StartPartition,
}

impl StreamedTable {
    /// `read` is called for each scan. Its batches may have other names than those of `schema`.
    pub fn new(
        schema: SchemaRef,
        read: impl Fn() -> BoxFuture<'static, Result<Batches, Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { schema, partitions: 1, start: Arc::new(move |_| read().try_flatten_stream().boxed()) }
    }

    pub fn in_memory(schema: Schema, batches: Vec<RecordBatch>) -> Self {
        let start = move |_| futures::stream::iter(batches.clone()).map(Ok).boxed();
        Self { schema: Arc::new(schema), partitions: 1, start: Arc::new(start) }
    }

    fn execution_plan(&self, projection: Option<&[usize]>, limit: Option<usize>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut partitions: Vec<Arc<dyn PartitionStream>> = Vec::new();
        for index in 0..self.partitions {
            partitions.push(Arc::new(TablePartition { schema: self.schema(), index, start: Arc::clone(&self.start) }));
        }
        let is_infinite = false;
        Ok(Arc::new(StreamingTableExec::try_new(self.schema(), partitions, projection, [], is_infinite, limit)?))
    }
}

impl fmt::Debug for StreamedTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Streamed")
    }
}

#[async_trait]
impl TableProvider for StreamedTable {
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
        self.execution_plan(projection, limit)
    }
}

/// One partition of a scan. Its batches are given the names of its schema.
struct TablePartition {
    schema: SchemaRef,
    index: usize,
    start: StartPartition,
}

impl fmt::Debug for TablePartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Partition")
    }
}

impl PartitionStream for TablePartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let renamed = (self.start)(self.index).map_err(to_datafusion).map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), renamed))
    }
}
