//! Answers a scan of one instant whose filter names values that few rows have, through an index of their column.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use futures::{StreamExt, TryFutureExt, stream};
use snapflight_core::Result;
use snapflight_core::key::Keys;
use snapflight_core::position::ReadBound;

use super::by_parts;
use super::epoch_scan::EpochScan;
use crate::index::{FileSlice, FoundRows, IndexLevels, ValueSearch};
use crate::read::batches::{Batches, Columns, timestamps};
use crate::read::rows::Rows;
use crate::runtime::count;

/// Scans the parts after all if too many rows have the values.
pub(super) fn batches(scan: Arc<EpochScan>, bound: ReadBound) -> Batches {
    let batches = async move {
        let file_slice = scan.slice_for_few_rows().await?;
        Ok(match search(&scan, &file_slice, bound).await? {
            Some(found) => stream::iter(batch_of(&scan, found, bound).transpose()).boxed(),
            None => by_parts::batches(scan),
        })
    };
    batches.try_flatten_stream().boxed()
}

/// Gives the visible rows that may pass the filter, with the scan's fields, the filter's and the key's.
async fn search(scan: &EpochScan, file_slice: &Arc<FileSlice>, bound: ReadBound) -> Result<Option<Vec<FoundRows>>> {
    let context = &scan.context;
    let levels = IndexLevels::of(context, file_slice).await?;
    if levels.is_spilled() {
        return Ok(None);
    }
    let parts: Vec<usize> = (0..file_slice.parts()).filter(|part| scan.filter.admits(file_slice, *part)).collect();
    let search = ValueSearch { context, file_slice, parts: &parts };
    let listed: Vec<_> = scan.filter.listed_fields().collect();
    for (field_id, values) in listed {
        let Some(candidates) = search.candidates(field_id, values).await? else { continue };
        count(&context.statistics.row_groups_skipped, file_slice.parts() - parts.len());
        count(&context.statistics.row_groups_read, parts.partition_point(|part| *part < file_slice.row_groups()));
        let fields = [&scan.fields[..], &scan.filter.fields, &file_slice.key_fields()].concat();
        return search.visible_rows(&levels, candidates, bound, &fields).await.map(Some);
    }
    Ok(None)
}

fn batch_of(scan: &EpochScan, found: Vec<FoundRows>, bound: ReadBound) -> Result<Option<RecordBatch>> {
    let row_count = found.iter().map(|rows| rows.answers.len()).sum();
    let Some(rows) = Rows::assemble(row_count, found)? else { return Ok(None) };
    let (selected, rest) = rows.columns.split_at(scan.fields.len());
    let (filtered_on, key) = rest.split_at(scan.filter.fields.len());

    let matching = scan.filter.matches(filtered_on, row_count)?;
    let passing = scan.filter.apply_row_test(filtered_on, matching)?;
    let order = in_key_order(passing.set_indices(), key)?;
    let visible = Columns { arrays: take_arrays(selected, &order, None)?, rows: order.len() };
    let instants = scan.with_timestamp.then(|| timestamps(std::iter::repeat_n(Some(bound.at), order.len())));
    scan.batch(instants, visible, bound.at).map(Some)
}

/// Sorting makes the order of an answer the same whichever parts its rows were found in.
fn in_key_order(rows: impl Iterator<Item = usize>, key: &[ArrayRef]) -> Result<UInt32Array> {
    let keys = Keys::new(key)?;
    let mut rows: Vec<u32> = rows.map(|row| row as u32).collect();
    rows.sort_by_key(|row| keys.get(*row as usize));
    Ok(rows.into())
}
