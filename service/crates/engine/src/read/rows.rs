//! Rows that were asked for one by one, in the order in which they were asked for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result, literal};

use super::epoch::SchemaEpoch;
use super::projection::Projection;
use super::session::Session;
use crate::index::{FileSlice, FoundRows, IndexLevels, Probe, find_rows};

const EPOCHS_AT_ONCE: usize = 2;

pub(super) struct Rows {
    /// A row that does not exist is null in every column.
    pub columns: Vec<ArrayRef>,
    pub exists: BooleanBuffer,
}

impl Rows {
    /// Makes `count` rows of which none exists.
    pub fn absent(projection: &Projection, count: usize) -> Self {
        let columns = projection.arrow_fields().map(|field| new_null_array(field.data_type(), count)).collect();
        Self { columns, exists: BooleanBuffer::new_unset(count) }
    }

    /// Puts found rows of `projection` in the order in which `count` rows were asked for.
    pub fn of(projection: &Projection, count: usize, found: Vec<FoundRows>) -> Result<Self> {
        Ok(Self::assemble(count, found)?.unwrap_or_else(|| Self::absent(projection, count)))
    }

    /// Does what [`Self::of`] does for any columns. With no found rows their types are unknown, and it gives `None`.
    pub fn assemble(count: usize, mut found: Vec<FoundRows>) -> Result<Option<Self>> {
        if found.is_empty() {
            return Ok(None);
        }
        if let [only] = &mut found[..]
            && only.answers.iter().copied().eq(0..count as u32)
        {
            let columns = std::mem::take(&mut only.columns);
            return Ok(Some(Self { columns, exists: BooleanBuffer::new_set(count) }));
        }
        // Rows that were not found take their values from one more array, which holds a single null.
        let null_array_index = found.len();
        let mut sources = vec![(null_array_index, 0); count];
        for (array_index, part) in found.iter().enumerate() {
            for (row, answer) in part.answers.iter().enumerate() {
                sources[*answer as usize] = (array_index, row);
            }
        }
        let mut columns = Vec::with_capacity(found[0].columns.len());
        for (index, first) in found[0].columns.iter().enumerate() {
            let null = new_null_array(first.data_type(), 1);
            let arrays: Vec<&dyn Array> = found.iter().map(|part| &*part.columns[index]).chain([&*null]).collect();
            columns.push(interleave(&arrays, &sources)?);
        }
        let exists = BooleanBuffer::collect_bool(count, |row| sources[row].0 != null_array_index);
        Ok(Some(Self { columns, exists }))
    }

    pub fn count(&self) -> usize {
        self.exists.len()
    }

    /// Gives one row as a column of length one for each value, or `None` if the row does not exist.
    pub fn row(&self, index: usize) -> Option<Vec<ArrayRef>> {
        self.exists.value(index).then(|| self.columns.iter().map(|column| column.slice(index, 1)).collect())
    }

    pub fn columns_at(&self, positions: &[usize]) -> Vec<ArrayRef> {
        positions.iter().map(|position| Arc::clone(&self.columns[*position])).collect()
    }
}

/// Finds the row of each key at its own bound. The epochs' members are indexes into both `key` and `bounds`.
pub(super) async fn rows_by_key(
    session: &Session,
    epochs: &[SchemaEpoch],
    key: &[ArrayRef],
    bounds: &[ReadBound],
    projection: &Projection,
) -> Result<Rows> {
    let finding =
        stream::iter(0..epochs.len()).map(|index| find_in_epoch(session, &epochs[index], key, bounds, projection));
    let found = finding.buffered(EPOCHS_AT_ONCE).boxed().try_concat().await?;
    Rows::of(projection, bounds.len(), found)
}

async fn find_in_epoch(
    session: &Session,
    epoch: &SchemaEpoch,
    key: &[ArrayRef],
    bounds: &[ReadBound],
    projection: &Projection,
) -> Result<Vec<FoundRows>> {
    let file_slice = &epoch.file_slice;
    let fields = projection.fields_with_policy(epoch)?;
    let key = in_stored_types(session, file_slice, key)?;
    let probes: Vec<Probe> =
        epoch.members.iter().map(|member| Probe { key: *member, bound: bounds[*member as usize] }).collect();
    let latest = probes.iter().map(|probe| probe.bound.at).max().unwrap_or(Instant::MAX);
    let levels = IndexLevels::of(session.context(), file_slice).await?;
    let mut finished = Vec::new();
    for found in find_rows(session.context(), file_slice, &levels, &key, &probes, &fields).await? {
        let mut found = projection.finish_found(epoch, found, latest)?;
        for answer in &mut found.answers {
            *answer = epoch.members[*answer as usize];
        }
        finished.push(found);
    }
    Ok(finished)
}

fn in_stored_types(session: &Session, file_slice: &FileSlice, key: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    if file_slice.key().len() != key.len() {
        let label = &file_slice.label;
        return Err(Error::invalid(format!("{label}: its primary key was another at some of the instants")));
    }
    let mut typed = Vec::with_capacity(key.len());
    for (column, field_id) in key.iter().zip(file_slice.key()) {
        let field = &file_slice.schema().fields[*field_id];
        let coerced = literal::coerce(column, field.column_type, &session.scope().zone);
        typed.push(coerced.map_err(|error| error.within(format_args!("key column {:?}", field.name)))?);
    }
    Ok(typed)
}
