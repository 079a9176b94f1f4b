//! The unit in which a scan hands on rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use snapflight_cache::Reservation;
use snapflight_core::Result;
use snapflight_core::size::array_bytes;
use snapflight_core::visibility::{ReadPoint, VisibilityRange, VisibilityRanges};

use crate::index::PartVisibility;
use crate::read::batches::Columns;

/// Row versions that passed the filter, with the read points at which each is visible.
pub(super) struct ScanChunk {
    pub columns: Vec<ArrayRef>,
    pub visibility: Arc<PartVisibility>,
    /// Where the chunk's rows are in `visibility`.
    pub rows: Range<usize>,
    /// The memory that was reserved for the part. All of the part's chunks share it.
    pub memory: Option<Arc<Reservation>>,
}

impl ScanChunk {
    /// Makes a chunk that has a visibility range of its own for each row.
    pub fn dense(columns: Vec<ArrayRef>, ranges: Vec<VisibilityRange>, memory: Option<Arc<Reservation>>) -> Self {
        let rows = 0..ranges.len();
        Self { columns, visibility: Arc::new(PartVisibility(VisibilityRanges::Dense(ranges))), rows, memory }
    }

    pub fn join(chunks: &[Self]) -> Result<Self> {
        let mut columns = Vec::new();
        for index in 0..chunks.first().map_or(0, |chunk| chunk.columns.len()) {
            let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| &*chunk.columns[index]).collect();
            columns.push(concat(&arrays)?);
        }
        let ranges = chunks.iter().flat_map(|chunk| chunk.visibility.0.select(chunk.rows.clone())).collect();
        Ok(Self::dense(columns, ranges, None))
    }

    pub fn bytes(&self) -> usize {
        let values: usize = self.columns.iter().map(array_bytes).sum();
        values + size_of::<VisibilityRange>() * self.rows.len()
    }

    /// Gives the rows that are visible at `read_point`. If all of them are, nothing is copied.
    pub fn visible_at(&self, read_point: ReadPoint) -> Result<Columns> {
        match self.visibility.0.mask(self.rows.clone(), read_point) {
            Some(visible) => Columns::filtered(&self.columns, visible),
            None => Ok(Columns { arrays: self.columns.clone(), rows: self.rows.len() }),
        }
    }

    /// Tells the memory pool that the reader is still taking rows, so that it is not cut off as stalled.
    pub fn note_progress(&self) {
        if let Some(memory) = &self.memory {
            memory.progress();
        }
    }
}
