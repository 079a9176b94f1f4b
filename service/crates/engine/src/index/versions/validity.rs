//! Ends each version of a row where the next one of its key begins.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use snapflight_core::{ErrorKind, Instant, Result};

use super::layout::Added;
use super::sorter::KeyedBatch;
use crate::index::values::timestamps;

/// Until [`with_validity`] has seen it, a row of the base is valid from here, ahead of every event.
pub const BASE_ROW_TIME: Instant = Instant::MIN;

/// The microseconds in one of the two columns of instants.
pub fn times(batch: &RecordBatch, column: Added) -> &ScalarBuffer<i64> {
    batch.column(column.index(batch.num_columns())).as_primitive::<TimestampMicrosecondType>().values()
}

/// Takes versions that are sorted by `key` and then in log order, each valid as if nothing followed it. It gives them
/// with their true ends. Of those from before `start`, it keeps the one that holds then, as valid from `start`.
pub fn with_validity(
    sorted: impl Iterator<Item = Result<RecordBatch>>,
    key: Vec<usize>,
    start: Instant,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut batches = sorted.map(move |batch| KeyedBatch::new(batch?, &key)).peekable();
    std::iter::from_fn(move || {
        let current = batches.next()?;
        // An error is given in its own turn.
        let next = batches.peek().and_then(|next| next.as_ref().ok());
        Some(current.and_then(|current| end_versions(&current, next, start)))
    })
}

fn end_versions(current: &KeyedBatch, next: Option<&KeyedBatch>, start: Instant) -> Result<RecordBatch> {
    let rows = current.batch.num_rows();
    let valid_from = times(&current.batch, Added::ValidFrom);
    let mut valid_to = times(&current.batch, Added::ValidTo).to_vec();
    let mut is_kept = Vec::with_capacity(rows);
    for row in 0..rows {
        let Some(key) = current.keys.get(row) else {
            return Err(ErrorKind::Unsettled.error("an exported row has no value for the key"));
        };
        let following = match next {
            _ if row + 1 < rows => Some((current.keys.get(row + 1), valid_from[row + 1])),
            Some(next) => Some((next.keys.get(0), times(&next.batch, Added::ValidFrom)[0])),
            None => None,
        };
        if let Some((following_key, following_from)) = following
            && following_key == Some(key)
        {
            if following_from == BASE_ROW_TIME.0 {
                return Err(ErrorKind::Unsettled.error("two exported rows share one key"));
            }
            valid_to[row] = valid_to[row].min(following_from);
        }
        is_kept.push(valid_to[row] >= start.0);
    }
    let mut columns = current.batch.columns().to_vec();
    let width = columns.len();
    columns[Added::ValidFrom.index(width)] = timestamps(valid_from.iter().map(|time| start.0.max(*time)).collect());
    columns[Added::ValidTo.index(width)] = timestamps(valid_to.into());
    let ended = RecordBatch::try_new(Arc::clone(current.batch.schema_ref()), columns)?;
    Ok(filter_record_batch(&ended, &BooleanArray::from(is_kept))?)
}
