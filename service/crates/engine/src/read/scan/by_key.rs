//! Answers a scan whose filter names its keys, by looking up each of them at each instant.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use async_stream::try_stream;
use futures::StreamExt;
use snapflight_core::position::ReadBound;
use snapflight_core::{Instant, Result};

use super::epoch_scan::EpochScan;
use crate::index::Probe;
use crate::read::batches::{Batches, Columns, timestamps};
use crate::read::rows::Rows;
use crate::source::CHUNK_ROWS;

/// Every combination of the values that the filter lists for the key's columns.
struct KeyCombinations {
    columns: Vec<ArrayRef>,
    count: usize,
}

impl KeyCombinations {
    fn new(scan: &EpochScan, count: usize) -> Result<Self> {
        let mut columns = Vec::new();
        // Each value of a column is repeated once for every combination of the columns before it.
        let mut repeats = 1;
        for values in scan.filter.key_values(scan.file_slice()).unwrap_or_default() {
            let picks = (0..count).map(|combination| (combination / repeats % values.len()) as u32);
            columns.push(take(values, &UInt32Array::from_iter_values(picks), None)?);
            repeats *= values.len();
        }
        Ok(Self { columns, count })
    }
}

pub(super) fn batches(scan: Arc<EpochScan>, key_count: usize) -> Batches {
    let batches = try_stream! {
        let keys = KeyCombinations::new(&scan, key_count)?;
        let bounds_per_batch = (CHUNK_ROWS / key_count.max(1)).max(1);
        for bounds in scan.bounds.chunks(bounds_per_batch) {
            if let Some(batch) = look_up(&scan, &keys, bounds).await? {
                yield batch;
            }
        }
    };
    batches.boxed()
}

/// Gives `None` if no key has a row at any of `bounds`.
async fn look_up(scan: &EpochScan, keys: &KeyCombinations, bounds: &[ReadBound]) -> Result<Option<RecordBatch>> {
    let probes: Vec<Probe> =
        bounds.iter().flat_map(|bound| (0..keys.count as u32).map(|key| Probe { key, bound: *bound })).collect();
    let fields = [&scan.fields[..], &scan.filter.fields].concat();
    let found = scan.epoch.find_few_rows(&scan.context, &keys.columns, &probes, &fields).await?;
    let Some(rows) = Rows::assemble(probes.len(), found)? else { return Ok(None) };

    let (selected, filtered_on) = rows.columns.split_at(scan.fields.len());
    let matching = &rows.exists & &scan.filter.matches(filtered_on, probes.len())?;
    let keep = scan.filter.apply_row_test(filtered_on, matching)?;
    let instants = scan.with_timestamp.then(|| timestamps(keep.set_indices().map(|row| Some(probes[row].bound.at))));
    let latest = bounds.iter().map(|bound| bound.at).max().unwrap_or(Instant::MAX);
    scan.batch(instants, Columns::filtered(selected, keep)?, latest).map(Some)
}
