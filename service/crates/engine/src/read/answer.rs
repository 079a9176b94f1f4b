//! What a read gives back: its columns and its receipt at once, and its rows as they are asked for.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};

use super::batches::Batches;
use super::receipt::Receipt;

pub struct Answer {
    /// The schema's metadata holds the receipt. The batches have the same fields, without the metadata.
    pub schema: SchemaRef,
    pub receipt: Receipt,
    /// No work is done until the batches are polled, and dropping them stops it.
    pub batches: Batches,
}

impl Answer {
    pub fn new(schema: &Schema, receipt: Receipt, batches: Batches) -> Self {
        let schema = Arc::new(Schema::new_with_metadata(schema.fields().clone(), receipt.metadata()));
        Self { schema, receipt, batches }
    }

    pub fn of_batch(batch: RecordBatch, receipt: Receipt) -> Self {
        Self::new(&batch.schema(), receipt, stream::iter([Ok(batch)]).boxed())
    }

    /// Stops after `limit` rows.
    pub fn limited(self, limit: Option<u64>) -> Self {
        let Some(mut rows_left) = limit else { return self };
        let mut batches = self.batches;
        let limited = try_stream! {
            while rows_left > 0 {
                let Some(batch) = batches.try_next().await? else { break };
                let rows = rows_left.min(batch.num_rows() as u64);
                rows_left -= rows;
                yield batch.slice(0, rows as usize);
            }
        };
        Self { batches: limited.boxed(), ..self }
    }
}
