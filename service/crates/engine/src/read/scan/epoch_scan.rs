//! The scan of one schema epoch: what it loads, and how loaded rows become a batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use snapflight_core::position::ReadBound;
use snapflight_core::visibility::ReadPoint;
use snapflight_core::{Instant, Result};

use crate::index::{FileSlice, IndexHandle, ReadField, ScanIndex, bytes_to_load};
use crate::read::batches::Columns;
use crate::read::bound_filter::BoundFilter;
use crate::read::epoch::SchemaEpoch;
use crate::read::projection::Projection;
use crate::request::Partition;
use crate::runtime::{Context, count};

/// A filter that names up to this many keys is answered by lookups.
const MAX_KEYS_LOOKED_UP: usize = 50_000;
/// Estimates take one row in this many to pass a filter that lists values, and to pass any other filter.
const ROWS_PER_LISTED_MATCH: usize = 100;
const ROWS_PER_TESTED_MATCH: usize = 5;

/// A file slice's change index, and the point in it of each of the scan's bounds.
pub(super) struct IndexedBounds {
    pub index: IndexHandle,
    pub read_points: Vec<ReadPoint>,
}

pub(super) struct EpochScan {
    pub context: Context,
    pub epoch: SchemaEpoch,
    pub bounds: Vec<ReadBound>,
    pub schema: SchemaRef,
    /// Whether the first column of `schema` is the instant of each row.
    pub with_timestamp: bool,
    pub projection: Arc<Projection>,
    /// The fields that the projection needs.
    pub fields: Vec<ReadField>,
    pub filter: BoundFilter,
    /// The partition of the file slice's parts that is scanned.
    pub partition: Partition,
}

impl EpochScan {
    pub fn file_slice(&self) -> &Arc<FileSlice> {
        &self.epoch.file_slice
    }

    /// Lists every field that is loaded, each once: those of the projection, of the filter and of the key.
    pub fn all_fields(&self) -> Vec<ReadField> {
        let mut all = self.fields.clone();
        for field in self.filter.fields.iter().chain(&self.file_slice().key_fields()) {
            if !all.contains(field) {
                all.push(*field);
            }
        }
        all
    }

    /// Says how many keys the filter names, if they are few enough to be looked up.
    pub fn keys_to_look_up(&self) -> Option<usize> {
        let key_values = self.filter.key_values(self.file_slice())?;
        let combinations = key_values.iter().try_fold(1_usize, |product, values| product.checked_mul(values.len()))?;
        (combinations <= MAX_KEYS_LOOKED_UP).then_some(combinations)
    }

    /// Gives the scan's one bound, if its filter lists values that an index of their column could find.
    pub fn bound_to_search(&self) -> Option<ReadBound> {
        let [bound] = self.bounds[..] else { return None };
        let can_search = self.partition.count == 1 && !self.file_slice().key().is_empty();
        (can_search && self.filter.listed_fields().next().is_some()).then_some(bound)
    }

    /// About how many rows the scan gives. It reads nothing.
    pub fn estimated_rows(&self) -> usize {
        let file_slice = self.file_slice();
        let admitted = (0..file_slice.parts()).filter(|part| self.filter.admits(file_slice, *part));
        let stored: usize = admitted.map(|part| file_slice.rows(part)).sum();
        let at_each_bound = match self.keys_to_look_up() {
            Some(keys) => keys.min(stored),
            None if self.filter.listed_fields().next().is_some() => stored.div_ceil(ROWS_PER_LISTED_MATCH),
            None if self.filter.has_row_test() => stored.div_ceil(ROWS_PER_TESTED_MATCH),
            None => stored,
        };
        at_each_bound.saturating_mul(self.bounds.len())
    }

    pub async fn index_bounds(&self) -> Result<IndexedBounds> {
        let context = self.context.for_scan();
        let change_index = ScanIndex::of(&context, self.file_slice()).await?;
        let read_points = self.bounds.iter().map(|bound| change_index.read_point(*bound)).collect::<Result<_>>()?;
        Ok(IndexedBounds { index: IndexHandle::new(&self.context, self.file_slice(), change_index), read_points })
    }

    /// Turns visible rows of [`Self::fields`] into a batch. `instants` is its first column, if it has that column.
    pub fn batch(&self, instants: Option<ArrayRef>, visible: Columns, latest: Instant) -> Result<RecordBatch> {
        count(&self.context.statistics.rows_returned, visible.rows);
        let mut outputs = self.projection.finish(&self.epoch, visible, latest)?;
        if let Some(instants) = instants {
            outputs.arrays.insert(0, instants);
        }
        outputs.into_batch(&self.schema)
    }

    /// Says in one line what the scan reads, and how.
    pub fn explain(&self) -> String {
        let file_slice = self.file_slice();
        let base = match &file_slice.manifest.stored_base {
            Some(base) => format!("export {}", base.name()),
            None => "an empty table".to_owned(),
        };
        let method = match self.keys_to_look_up() {
            Some(keys) => format!("lookup of {keys} keys"),
            None => "scan".to_owned(),
        };
        let fields = self.all_fields();
        let groups = (0..file_slice.row_groups()).filter(|group| self.filter.admits(file_slice, *group));
        let uncached: u64 = groups.clone().map(|group| bytes_to_load(&self.context, file_slice, group, &fields)).sum();
        format!(
            "{} instants from {}: {method} on {base}, {} of {} row groups, {} fields, up to {} KiB not cached",
            self.bounds.len(),
            self.bounds[0].at,
            groups.count(),
            file_slice.row_groups(),
            fields.len(),
            uncached.div_ceil(1024),
        )
    }
}
