//! Builds, filters and joins the Arrow batches that answers are made of.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, concat_batches};
use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::{Instant, Result};

/// Batches with fewer rows than this are joined before they are sent.
const SMALL_BATCH_ROWS: usize = 4096;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Builds a batch from named columns, all of which may hold nulls.
pub fn listing<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

pub fn texts(values: impl Iterator<Item = Option<String>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

pub fn flags(values: impl Iterator<Item = bool>) -> ArrayRef {
    Arc::new(values.map(Some).collect::<BooleanArray>())
}

pub fn numbers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

pub fn timestamps(instants: impl IntoIterator<Item = Option<Instant>>) -> ArrayRef {
    let micros = instants.into_iter().map(|instant| instant.map(|instant| instant.0));
    Arc::new(micros.collect::<TimestampMicrosecondArray>().with_data_type(timestamp_type()))
}

/// Columns of one length. The length stands apart because a read may have rows and no columns, as `count(*)` does.
#[derive(Clone)]
pub(super) struct Columns {
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
}

impl Columns {
    /// Keeps the rows of `arrays` whose bit in `keep` is set.
    pub fn filtered(arrays: &[ArrayRef], keep: BooleanBuffer) -> Result<Self> {
        let mut builder = FilterBuilder::new(&BooleanArray::new(keep, None));
        if arrays.len() > 1 {
            builder = builder.optimize();
        }
        let filter = builder.build();
        let arrays = arrays.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?;
        Ok(Self { arrays, rows: filter.count() })
    }

    pub fn into_batch(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), self.arrays, &options)?)
    }
}

/// Small batches that wait to be sent as one.
#[derive(Default)]
struct SmallBatches {
    batches: Vec<RecordBatch>,
    rows: usize,
}

impl SmallBatches {
    fn push(&mut self, batch: RecordBatch) {
        self.rows += batch.num_rows();
        self.batches.push(batch);
    }

    fn take_joined(&mut self) -> Result<Option<RecordBatch>> {
        match &std::mem::take(self).batches[..] {
            [] => Ok(None),
            [only] => Ok(Some(only.clone())),
            all @ [first, ..] => Ok(Some(concat_batches(first.schema_ref(), all)?)),
        }
    }
}

/// Joins small batches and drops empty ones. The rows keep their order, and a large batch is not copied.
pub(super) fn join_small(mut batches: Batches) -> Batches {
    let joined = try_stream! {
        let mut waiting = SmallBatches::default();
        while let Some(batch) = batches.try_next().await? {
            let is_large = batch.num_rows() >= SMALL_BATCH_ROWS;
            let is_time_to_send = is_large || waiting.rows >= SMALL_BATCH_ROWS;
            let joined = if is_time_to_send { waiting.take_joined()? } else { None };
            if let Some(joined) = joined {
                yield joined;
            }
            if is_large {
                yield batch;
            } else if batch.num_rows() > 0 {
                waiting.push(batch);
            }
        }
        if let Some(joined) = waiting.take_joined()? {
            yield joined;
        }
    };
    joined.boxed()
}
