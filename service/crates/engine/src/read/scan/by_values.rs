//! Answers a scan of one instant whose filter names values that few rows have: from a run that is sorted by their
//! column, through an index of it, or else by going through the parts.
//!
//! An answer of up to [`MOST_CANDIDATES`] rows is sorted by key, and a longer one comes from the parts. Its order
//! therefore does not depend on what is stored or cached.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, take_arrays};
use async_stream::try_stream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use snapflight_core::Result;
use snapflight_core::key::Keys;
use snapflight_core::position::ReadBound;

use super::epoch_scan::EpochScan;
use super::loader::load_chunks;
use crate::index::versions::{SliceVersions, WantedValues};
use crate::index::{FoundRows, IndexLevels, MOST_CANDIDATES, ReadField, ValueSearch};
use crate::read::batches::{Batches, Columns, timestamps};
use crate::runtime::count;

/// A filter that had to go through the parts is worth an order in the version store if no more rows than this pass it.
const FEW_ROWS: usize = 1024;

pub(super) fn batches(scan: Arc<EpochScan>, bound: ReadBound) -> Batches {
    let batches = async move {
        let finder = ValueFinder::new(&scan, bound);
        let Some(candidates) = finder.find().await? else { return Ok(through_parts(scan, bound)) };
        if candidates.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let passing = finder.passing(joined(candidates)?)?;
        if passing.rows > MOST_CANDIDATES {
            return Ok(through_parts(scan, bound));
        }
        Ok(stream::iter([batch_of(&scan, in_key_order(&scan, passing)?, bound)]).boxed())
    };
    batches.try_flatten_stream().boxed()
}

/// Finds the visible rows that may pass the filter, without going through the parts.
struct ValueFinder<'a> {
    scan: &'a EpochScan,
    bound: ReadBound,
    /// The scan's fields, then the key's, then the filter's.
    fields: Vec<ReadField>,
    versions: Option<&'a SliceVersions>,
}

impl<'a> ValueFinder<'a> {
    fn new(scan: &'a EpochScan, bound: ReadBound) -> Self {
        let fields = [&scan.fields[..], &scan.file_slice().key_fields(), &scan.filter.fields].concat();
        let versions = scan.epoch.versions.as_ref().filter(|_| SliceVersions::can_give(&fields));
        Self { scan, bound, fields, versions }
    }

    /// `None` means that the parts are better gone through.
    async fn find(&self) -> Result<Option<Vec<Columns>>> {
        let listed = self.scan.filter.listed_fields();
        let listed: Vec<_> =
            listed.map(|(field_id, values)| WantedValues { field_id, values, fields: &self.fields }).collect();
        if let Some(versions) = self.versions {
            for wanted in &listed {
                if let Some(found) = versions.find_values_in_run(&self.scan.context, *wanted, self.bound).await {
                    return Ok(Some(columns_of(found)));
                }
            }
        }
        Box::pin(self.find_through_index(&listed)).await
    }

    async fn find_through_index(&self, listed: &[WantedValues<'_>]) -> Result<Option<Vec<Columns>>> {
        let context = &self.scan.context;
        let file_slice = self.scan.file_slice();
        let levels = IndexLevels::of(context, file_slice).await?;
        if levels.is_spilled() {
            return Ok(None);
        }
        let parts = admitted_parts(self.scan);
        let row_groups = parts.partition_point(|part| *part < file_slice.row_groups());
        for wanted in listed {
            let in_segments = ValueSearch { context, file_slice, parts: &parts[row_groups..] };
            if let Some(found) = self.find_with_base_from_run(&in_segments, &levels, *wanted).await? {
                return Ok(Some(found));
            }
        }
        let search = ValueSearch { context, file_slice, parts: &parts };
        for wanted in listed {
            let Some(candidates) = search.candidates(wanted.field_id, wanted.values).await? else { continue };
            count(&context.statistics.row_groups_skipped, file_slice.parts() - parts.len());
            count(&context.statistics.row_groups_read, row_groups);
            if let Some(versions) = self.versions {
                versions.note_filter(wanted.field_id);
            }
            return Ok(Some(columns_of(search.visible_rows(&levels, candidates, self.bound, &self.fields).await?)));
        }
        Ok(None)
    }

    async fn find_with_base_from_run(
        &self,
        in_segments: &ValueSearch<'_>,
        levels: &IndexLevels,
        wanted: WantedValues<'_>,
    ) -> Result<Option<Vec<Columns>>> {
        let Some(versions) = self.versions else { return Ok(None) };
        let Some(in_base) = versions.find_values_in_base(&self.scan.context, levels, wanted, self.bound).await? else {
            return Ok(None);
        };
        let Some(candidates) = in_segments.candidates(wanted.field_id, wanted.values).await? else { return Ok(None) };
        let mut found = columns_of(in_segments.visible_rows(levels, candidates, self.bound, &self.fields).await?);
        for rows in in_base {
            let key = &rows.columns[self.scan.fields.len()..][..self.scan.file_slice().key().len()];
            found.push(Columns::filtered(&rows.columns, in_segments.untouched(levels, key, self.bound).await?)?);
        }
        Ok(Some(found))
    }

    /// Keeps the rows that pass the filter, with the scan's fields and the key's.
    fn passing(&self, candidates: Columns) -> Result<Columns> {
        let filter = &self.scan.filter;
        let (kept, filtered_on) = candidates.arrays.split_at(self.fields.len() - filter.fields.len());
        let matching = filter.matches(filtered_on, candidates.rows)?;
        Columns::filtered(kept, filter.apply_row_test(filtered_on, matching)?)
    }
}

fn admitted_parts(scan: &EpochScan) -> Vec<usize> {
    (0..scan.file_slice().parts()).filter(|part| scan.filter.admits(scan.file_slice(), *part)).collect()
}

/// Holds the rows back until they are known to be too many to sort.
fn through_parts(scan: Arc<EpochScan>, bound: ReadBound) -> Batches {
    let batches = try_stream! {
        let indexed = scan.index_bounds().await?;
        let fields = [&scan.fields[..], &scan.file_slice().key_fields()].concat();
        let mut chunks = load_chunks(&scan, &fields, &indexed.index, &indexed.read_points, scan.partition);
        let mut held = Vec::new();
        let mut rows = 0;
        while let Some(chunk) = chunks.try_next().await? {
            let visible = chunk.visible_at(indexed.read_points[0])?;
            count(&scan.context.statistics.rows_masked, chunk.rows.len() - visible.rows);
            chunk.note_progress();
            rows += visible.rows;
            held.push(visible);
            if rows > MOST_CANDIDATES {
                for visible in held.drain(..) {
                    yield batch_of(&scan, visible, bound)?;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        if rows <= FEW_ROWS {
            note_few_rows_from_parts(&scan);
        }
        if !held.is_empty() {
            yield batch_of(&scan, in_key_order(&scan, joined(held)?)?, bound)?;
        }
    };
    batches.boxed()
}

/// Asks for the version store's help if the file slice is too large for an index of one column.
fn note_few_rows_from_parts(scan: &EpochScan) {
    let Some(versions) = &scan.epoch.versions else { return };
    let search = ValueSearch { context: &scan.context, file_slice: scan.file_slice(), parts: &admitted_parts(scan) };
    if !search.fits_in_cache() {
        versions.note_costly();
        scan.filter.listed_fields().for_each(|(field_id, _)| versions.note_filter(field_id));
    }
}

fn columns_of(found: Vec<FoundRows>) -> Vec<Columns> {
    found.into_iter().map(|found| Columns { rows: found.answers.len(), arrays: found.columns }).collect()
}

fn joined(mut pieces: Vec<Columns>) -> Result<Columns> {
    if pieces.len() == 1 {
        return Ok(pieces.remove(0));
    }
    let mut arrays = Vec::new();
    for column in 0..pieces.first().map_or(0, |first| first.arrays.len()) {
        let of_pieces: Vec<&dyn Array> = pieces.iter().map(|piece| &*piece.arrays[column]).collect();
        arrays.push(concat(&of_pieces)?);
    }
    Ok(Columns { arrays, rows: pieces.iter().map(|piece| piece.rows).sum() })
}

/// `visible` has the scan's fields and then the key's.
fn in_key_order(scan: &EpochScan, visible: Columns) -> Result<Columns> {
    let (selected, key) = visible.arrays.split_at(scan.fields.len());
    let keys = Keys::new(key)?;
    let mut order: Vec<u32> = (0..visible.rows as u32).collect();
    order.sort_by_key(|row| keys.get(*row as usize));
    Ok(Columns { arrays: take_arrays(selected, &UInt32Array::from(order), None)?, rows: visible.rows })
}

/// `visible` starts with the scan's fields.
fn batch_of(scan: &EpochScan, mut visible: Columns, bound: ReadBound) -> Result<RecordBatch> {
    visible.arrays.truncate(scan.fields.len());
    let instants = scan.with_timestamp.then(|| timestamps(std::iter::repeat_n(Some(bound.at), visible.rows)));
    scan.batch(instants, visible, bound.at)
}
