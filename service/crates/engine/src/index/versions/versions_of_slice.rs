//! Turns the base and the events of a file slice into versions of rows, each valid as if nothing followed it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, SchemaRef};
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_cache::Admission;
use snapflight_core::order::Op;
use snapflight_core::{Instant, Result};

use super::layout::{INITIAL, Layout};
use super::validity::BASE_ROW_TIME;
use crate::index::effect::{Effect, SliceEvent};
use crate::index::file_slice::FileSlice;
use crate::index::gather::{FoundRows, load_event_images};
use crate::index::parts::{bytes_to_load, load_values};
use crate::index::replay::{ReplayRange, replayed_events};
use crate::index::values::timestamps;
use crate::runtime::Context;
use crate::source::{CHUNK_ROWS, unpacked};

/// Whether all events of a file slice are sound, and each concerns rows that it names. Only then do versions of rows
/// say all that its index would.
pub async fn has_only_row_changes(context: &Context, file_slice: &Arc<FileSlice>) -> Result<bool> {
    // Values that a cascade has moved to another key would escape the erasure of the first.
    if file_slice.doubt.is_some() || file_slice.has_moved_rows() {
        return Ok(false);
    }
    let replayed = file_slice.manifest.replayed_times();
    let mut batches = replayed_events(context, file_slice, ReplayRange::whole(file_slice));
    while let Some(batch) = batches.try_next().await? {
        for next in batch.iter() {
            let is_row_change = match next.effect(&replayed) {
                Effect::OutOfRange | Effect::ChangesSchema => continue,
                Effect::SetAside | Effect::RemovesAllRows => false,
                Effect::Writes(_) => next.rows.is_none_or(|rows| rows.defects_of(next.event.address.row).is_empty()),
            };
            if !is_row_change {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// What an event does to one key. An update that changes the key makes two.
#[derive(Clone, Copy)]
struct Write {
    event: SliceEvent,
    sets_row: bool,
}

/// Makes the versions of one run.
pub struct VersionMaker<'a> {
    pub context: &'a Context,
    pub layout: &'a Layout,
    pub schema: SchemaRef,
    /// The instants that the run serves.
    pub instants: Range<Instant>,
}

impl VersionMaker<'_> {
    pub fn base_rows<'a>(&'a self, file_slice: &'a FileSlice) -> BoxStream<'a, Result<RecordBatch>> {
        let batches = try_stream! {
            let fields = self.layout.fields();
            for group in 0..file_slice.row_groups() {
                let bytes = bytes_to_load(self.context, file_slice, group, &fields);
                let _memory = self.context.resources.loads.reserve(bytes).await;
                let values = load_values(self.context, file_slice, group, &fields, Admission::PassBy).await?;
                for rows in file_slice.chunks(group) {
                    let columns = values.iter().map(|values| Ok(unpacked(values.chunk(&rows)?)?));
                    yield self.of_base_rows(columns.collect::<Result<_>>()?, rows.len())?;
                }
            }
        };
        batches.boxed()
    }

    fn of_base_rows(&self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        columns.extend([
            timestamps(vec![BASE_ROW_TIME.0; rows].into()),
            timestamps(vec![self.instants.end.0; rows].into()),
            Arc::new(StringArray::from_iter_values(std::iter::repeat_n(INITIAL, rows))),
            new_null_array(&DataType::Utf8, rows),
            Arc::new(BooleanArray::from(vec![false; rows])),
        ]);
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    /// Gives the versions that a file slice's events from `since` on wrote, in log order.
    pub fn changes<'a>(&'a self, file_slice: &'a Arc<FileSlice>, since: Instant) -> BoxStream<'a, Result<RecordBatch>> {
        let batches = try_stream! {
            let times = since..=file_slice.manifest.last;
            let mut batches = replayed_events(self.context, file_slice, ReplayRange::whole(file_slice));
            while let Some(batch) = batches.try_next().await? {
                let mut writes = Vec::new();
                for next in batch.iter() {
                    if let Effect::Writes(keys) = next.effect(&times) {
                        writes.extend(keys.removes.map(|_| Write { event: next.event, sets_row: false }));
                        writes.extend(keys.sets.map(|_| Write { event: next.event, sets_row: true }));
                    }
                }
                for writes in writes.chunks(CHUNK_ROWS) {
                    yield self.of_writes(file_slice, writes).await?;
                }
            }
        };
        batches.boxed()
    }

    /// A write that removes a row makes a version that has only the key, and is valid for no time.
    async fn of_writes(&self, file_slice: &FileSlice, writes: &[Write]) -> Result<RecordBatch> {
        let events: Vec<SliceEvent> = writes.iter().map(|write| write.event).collect();
        let fields = self.layout.fields();
        let images = load_event_images(self.context, file_slice, &events, &fields).await?;
        let mut columns = Vec::with_capacity(self.schema.fields().len());
        for field_id in 0..fields.len() {
            let mut column = PickedValues::nulls(self.schema.field(field_id).data_type(), writes.len());
            column.pick(&images.after, field_id, |write| writes[write].sets_row);
            if self.layout.key.contains(&field_id) {
                column.pick(&images.before, field_id, |write| !writes[write].sets_row);
            }
            columns.push(column.finish()?);
        }
        let is_within_run = |write: &Write| write.event.time >= self.instants.start;
        let mut transactions = PickedValues::nulls(&DataType::Utf8, writes.len());
        transactions.pick(&images.transactions, 0, |write| is_within_run(&writes[write]));
        let valid_to = |write: &Write| if write.sets_row { self.instants.end.0 } else { write.event.time.0 };
        let operation = |write: &Write| match write.sets_row {
            _ if !is_within_run(write) => INITIAL,
            true => write.event.op.name(),
            false => Op::Delete.name(),
        };
        let is_derived = |write: &Write| Some(is_within_run(write) && write.event.is_derived());
        columns.extend([
            timestamps(writes.iter().map(|write| write.event.time.0).collect()),
            timestamps(writes.iter().map(valid_to).collect()),
            Arc::new(StringArray::from_iter_values(writes.iter().map(operation))),
            transactions.finish()?,
            Arc::new(writes.iter().map(is_derived).collect::<BooleanArray>()),
        ]);
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

/// A column that is put together from found rows. A row for which none is picked is null.
struct PickedValues {
    /// The first array holds one null.
    arrays: Vec<ArrayRef>,
    /// For each row, the index of its array and its row there.
    sources: Vec<(usize, usize)>,
}

impl PickedValues {
    fn nulls(data_type: &DataType, rows: usize) -> Self {
        Self { arrays: vec![new_null_array(data_type, 1)], sources: vec![(0, 0); rows] }
    }

    fn pick(&mut self, found: &[FoundRows], column: usize, is_picked: impl Fn(usize) -> bool) {
        for rows in found {
            for (row, answer) in rows.answers.iter().enumerate().filter(|(_, answer)| is_picked(**answer as usize)) {
                self.sources[*answer as usize] = (self.arrays.len(), row);
            }
            self.arrays.push(Arc::clone(&rows.columns[column]));
        }
    }

    fn finish(self) -> Result<ArrayRef> {
        let arrays: Vec<&dyn Array> = self.arrays.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&arrays, &self.sources)?)
    }
}
