//! Shapes a stream of batches for gRPC: none too large for a client, and no long silence.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use snapflight_core::Result;
use snapflight_core::size::batch_bytes;
use snapflight_engine::read::Batches;

/// The largest message that the server takes.
pub const LARGEST_REQUEST: usize = 256 << 20;
/// The size that the server keeps its messages within, as most gRPC clients refuse those above 4 MiB.
pub const MESSAGE_BYTES: usize = 3 << 20;
/// Proxies drop a stream that is quiet for a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// Halves a batch until each part is within `most_bytes`, or is one row.
pub fn split(batch: RecordBatch, most_bytes: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || batch_bytes(&batch) <= most_bytes {
        return vec![batch];
    }
    let halves = [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)];
    halves.into_iter().flat_map(|half| split(half, most_bytes)).collect()
}

/// Sends an empty batch whenever the next one is long in coming.
pub fn with_keepalives(schema: SchemaRef, batches: Batches) -> Batches {
    kept_alive(batches, move || RecordBatch::new_empty(Arc::clone(&schema)))
}

/// Sends what `keepalive` makes whenever the next item is long in coming.
pub fn kept_alive<T: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
    keepalive: impl Fn() -> T + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let unfolded = stream::unfold((items, keepalive), |(mut items, keepalive)| async move {
        let item = match tokio::time::timeout(LONGEST_SILENCE, items.next()).await {
            Ok(item) => item?,
            Err(_elapsed) => Ok(keepalive()),
        };
        Some((item, (items, keepalive)))
    });
    unfolded.boxed()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn a_large_row_goes_alone_and_no_row_is_lost() {
        let texts = (0..100).map(|row| "x".repeat(if row == 37 { 5000 } else { 10 }));
        let batch =
            RecordBatch::try_from_iter([("t", Arc::new(StringArray::from_iter_values(texts)) as ArrayRef)]).unwrap();
        let parts = split(batch.clone(), 1000);
        assert!(parts.contains(&batch.slice(37, 1)));
        assert_eq!(arrow::compute::concat_batches(&batch.schema(), &parts).unwrap(), batch);
    }
}
