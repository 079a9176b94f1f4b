//! How much memory Arrow values take. Of values that are a slice of larger buffers, only the slice counts.

use arrow::array::{Array, ArrayRef, RecordBatch};

pub fn array_bytes(values: &ArrayRef) -> usize {
    values.to_data().get_slice_memory_size().unwrap_or(0)
}

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_bytes).sum()
}
