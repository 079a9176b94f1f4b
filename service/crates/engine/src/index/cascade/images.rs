//! Makes the row images of derived changes, within the memory that a derivation may take.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use snapflight_cache::Admission;
use snapflight_core::cell::ColumnBuilder;
use snapflight_core::key::Keys;
use snapflight_core::order::Op;
use snapflight_core::{ErrorKind, Result};

use super::simulation::{DerivedChange, Layout};
use crate::index::derived::{DerivedEvents, DerivedHeader};
use crate::index::file_slice::FileSlice;
use crate::index::gather::{WantedRows, gather_rows};
use crate::index::parts::reserve_to_load;
use crate::index::values::ReadField;
use crate::runtime::{Context, Digest};

/// About how much memory a trigger, a tracked row, a tracked event or a derived change takes, with its index entries.
pub const BYTES_PER_RECORD: u64 = 320;

/// The memory that is left to a derivation, in bytes.
#[derive(Clone, Copy)]
pub struct Room(pub u64);

impl Room {
    pub fn without_records(self, records: usize) -> Self {
        Self(self.0.saturating_sub(records as u64 * BYTES_PER_RECORD))
    }

    pub fn check_records(self, records: usize) -> Result<()> {
        self.check_bytes(records as u64 * BYTES_PER_RECORD)
    }

    fn check_bytes(self, bytes: u64) -> Result<()> {
        if bytes > self.0 {
            return Err(ErrorKind::TooLarge.error("they do not fit in memory; raise --memory, or export more often"));
        }
        Ok(())
    }
}

/// Loads some fields of some rows of a part.
pub async fn load_rows(
    context: &Context,
    file_slice: &FileSlice,
    part: usize,
    rows: &[u32],
    field_ids: &[usize],
) -> Result<Vec<ArrayRef>> {
    let fields: Vec<ReadField> = field_ids.iter().copied().map(ReadField::Stored).collect();
    let mut wanted = WantedRows::default();
    rows.iter().zip(0..).for_each(|(row, answer)| wanted.push(answer, *row));
    let _memory = reserve_to_load(context, file_slice, part, &fields).await;
    Ok(gather_rows(context, file_slice, part, wanted, &fields, Admission::Keep).await?.columns)
}

/// Some fields of both images of each change. The after image of a delete repeats its before image.
#[derive(Default)]
pub struct Images {
    pub before: Vec<ArrayRef>,
    pub after: Vec<ArrayRef>,
}

/// There must be at least one change.
pub async fn images_of(
    context: &Context,
    child: &FileSlice,
    layout: &Layout,
    changes: &[DerivedChange],
    field_ids: &[usize],
    room: Room,
) -> Result<Images> {
    let place_of = |field_id: usize| layout.field_ids.iter().position(|held| *held == field_id);
    let untouched: Vec<usize> = field_ids.iter().copied().filter(|field_id| place_of(*field_id).is_none()).collect();
    let mut stored = stored_columns(context, child, changes, &untouched, room).await?.into_iter();
    let mut images = Images::default();
    for field_id in field_ids.iter().copied() {
        let Some(place) = place_of(field_id) else {
            let column = stored.next();
            images.before.extend(column.clone());
            images.after.extend(column);
            continue;
        };
        let column_type = child.schema().fields[field_id].column_type;
        let befores = changes.iter().map(|change| change.before.values[place].cell());
        let afters = changes.iter().map(|change| change.after.as_ref().unwrap_or(&change.before.values)[place].cell());
        images.before.push(ColumnBuilder::collect(column_type, befores)?);
        images.after.push(ColumnBuilder::collect(column_type, afters)?);
    }
    Ok(images)
}

/// Loads fields from where each change's row is stored.
async fn stored_columns(
    context: &Context,
    child: &FileSlice,
    changes: &[DerivedChange],
    field_ids: &[usize],
    room: Room,
) -> Result<Vec<ArrayRef>> {
    if field_ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut changes_by_part: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, change) in changes.iter().enumerate() {
        changes_by_part.entry(change.before.source.part).or_default().push(index);
    }
    let mut loaded: Vec<Vec<ArrayRef>> = Vec::new();
    let mut sources = vec![(0, 0); changes.len()];
    let mut bytes = 0;
    for (part, members) in changes_by_part {
        let rows: Vec<u32> = members.iter().map(|index| changes[*index].before.source.row).collect();
        let columns = load_rows(context, child, part, &rows, field_ids).await?;
        bytes += columns.iter().map(|column| column.get_buffer_memory_size() as u64).sum::<u64>();
        // The values are held twice while they are put in order.
        room.check_bytes(2 * bytes)?;
        for (row, index) in members.into_iter().enumerate() {
            sources[index] = (loaded.len(), row);
        }
        loaded.push(columns);
    }
    let in_order = |field: usize| {
        let arrays: Vec<&dyn Array> = loaded.iter().map(|columns| &*columns[field]).collect();
        Ok(interleave(&arrays, &sources)?)
    };
    (0..field_ids.len()).map(in_order).collect()
}

/// Makes the part of a file slice that holds its derived changes. `None` if there are none.
pub async fn derived_part(
    context: &Context,
    child: &FileSlice,
    layout: &Layout,
    changes: &[DerivedChange],
    room: Room,
) -> Result<Option<DerivedEvents>> {
    if changes.is_empty() {
        return Ok(None);
    }
    let field_ids: Vec<usize> = (0..child.schema().fields.len()).collect();
    let Images { before, after } = images_of(context, child, layout, changes, &field_ids, room).await?;
    let keys_of = |images: &[ArrayRef]| {
        Keys::new(&child.key().iter().map(|field_id| Arc::clone(&images[*field_id])).collect::<Vec<_>>())
    };
    let key_width = child.key().len();
    let is_move = |change: &DerivedChange| {
        change.after.as_ref().is_some_and(|after| after[..key_width] != change.before.values[..key_width])
    };
    let mut original = None;
    if changes.iter().any(is_move) {
        let columns = original.insert(before.clone());
        for (field_id, column) in
            child.key().iter().zip(stored_columns(context, child, changes, child.key(), room).await?)
        {
            columns[*field_id] = column;
        }
    }
    let mut digest = Digest::of(());
    let mut headers = Vec::with_capacity(changes.len());
    for DerivedChange { cause, before, after } in changes {
        digest = Digest::of((digest, cause, &before.values, before.source.written_at, after));
        let op = if after.is_some() { Op::Update } else { Op::Delete };
        headers.push(DerivedHeader { op, position: cause.position, time: cause.time, digest });
    }
    Ok(Some(DerivedEvents {
        headers,
        before_keys: keys_of(&before)?,
        after_keys: keys_of(&after)?,
        before,
        after,
        original,
        transactions: changes.iter().map(|change| change.cause.transaction.as_deref()).collect(),
    }))
}
