//! Answers a scan by going through the parts of its file slice, and masking their rows for each instant.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::visibility::ReadPoint;
use snapflight_core::{Instant, Result};

use super::chunk::ScanChunk;
use super::epoch_scan::{EpochScan, IndexedBounds};
use super::loader::load_chunks;
use crate::index::repeat;
use crate::read::batches::{Batches, timestamps};
use crate::runtime::count;
use crate::source::{CHUNK_ROWS, unpacked};

/// A series keeps the rows that pass its filter, and does not scan again for each instant, if they take no more than
/// this many bytes or this fraction of the memory for loads.
const KEPT_BYTES: usize = 8 << 20;
const KEPT_FRACTION_OF_LOADS: usize = 32;

pub(super) fn batches(scan: Arc<EpochScan>) -> Batches {
    let batches = try_stream! {
        let indexed = scan.index_bounds().await?;
        let is_series = scan.bounds.len() > 1;
        let kept = if is_series { load_whole_series(&scan, &indexed).await? } else { None };
        for (bound, read_point) in scan.bounds.iter().zip(&indexed.read_points) {
            let mut snapshot = Snapshot::new(&scan, bound.at, *read_point);
            if let Some(kept) = &kept {
                for chunk in kept {
                    yield snapshot.rows_of(chunk)?;
                }
                continue;
            }
            let mut chunks = load_chunks(&scan, &scan.fields, &indexed.index, &[*read_point], scan.partition);
            while let Some(chunk) = chunks.try_next().await? {
                yield snapshot.rows_of(&chunk)?;
                tokio::task::coop::consume_budget().await;
            }
        }
    };
    batches.boxed()
}

/// The table at one instant, as it is cut from chunk after chunk.
struct Snapshot<'a> {
    scan: &'a EpochScan,
    instant: Instant,
    read_point: ReadPoint,
    /// The instant many times over. Every batch takes a slice of it as its first column.
    repeated_instant: ArrayRef,
}

impl<'a> Snapshot<'a> {
    fn new(scan: &'a EpochScan, instant: Instant, read_point: ReadPoint) -> Self {
        Self { scan, instant, read_point, repeated_instant: timestamps([Some(instant)]) }
    }

    fn rows_of(&mut self, chunk: &ScanChunk) -> Result<RecordBatch> {
        let visible = chunk.visible_at(self.read_point)?;
        count(&self.scan.context.statistics.rows_masked, chunk.rows.len() - visible.rows);
        chunk.note_progress();
        if !self.scan.with_timestamp {
            return self.scan.batch(None, visible, self.instant);
        }
        if self.repeated_instant.len() < visible.rows {
            self.repeated_instant = repeat(&self.repeated_instant, chunk.rows.len())?;
        }
        self.scan.batch(Some(self.repeated_instant.slice(0, visible.rows)), visible, self.instant)
    }
}

/// Loads the chunks of all instants at once, or gives `None` if they take too much memory.
async fn load_whole_series(scan: &Arc<EpochScan>, indexed: &IndexedBounds) -> Result<Option<Vec<ScanChunk>>> {
    let budget = KEPT_BYTES.max(scan.context.resources.memory.loads as usize / KEPT_FRACTION_OF_LOADS);
    if scan.filter.is_empty() {
        let file_slice = scan.file_slice();
        let table_bytes: u64 = (0..file_slice.parts()).map(|part| file_slice.decoded_bytes(part, &scan.fields)).sum();
        if table_bytes > budget as u64 {
            return Ok(None);
        }
    }
    let mut chunks = load_chunks(scan, &scan.fields, &indexed.index, &indexed.read_points, scan.partition);
    let mut bytes = 0;
    let mut kept = Vec::new();
    let mut unjoined = Vec::new();
    let mut unjoined_rows = 0;
    while let Some(chunk) = chunks.try_next().await? {
        let columns = chunk.columns.into_iter().map(unpacked).collect::<Result<_, _>>()?;
        let chunk = ScanChunk { columns, memory: None, ..chunk };
        bytes += chunk.bytes();
        if bytes > budget {
            return Ok(None);
        }
        unjoined_rows += chunk.rows.len();
        unjoined.push(chunk);
        if unjoined_rows >= CHUNK_ROWS / 2 {
            kept.push(ScanChunk::join(&unjoined)?);
            unjoined.clear();
            unjoined_rows = 0;
        }
    }
    if !unjoined.is_empty() {
        kept.push(ScanChunk::join(&unjoined)?);
    }
    Ok(Some(kept))
}
