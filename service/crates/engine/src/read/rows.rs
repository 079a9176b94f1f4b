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
use crate::index::{FileSlice, FoundRows, Probe};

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

/// Finds the row of each key at its own bound, in the epochs' own file slices. That suits a read that goes through much
/// of a table. The epochs' members are indexes into both `key` and `bounds`.
pub(super) async fn rows_by_key(
    session: &Session,
    epochs: &[SchemaEpoch],
    key: &[ArrayRef],
    bounds: &[ReadBound],
    projection: &Projection,
) -> Result<Rows> {
    let epochs: Vec<_> = epochs.iter().map(|epoch| SchemaEpoch { versions: None, ..epoch.clone() }).collect();
    few_rows_by_key(session, &epochs, key, bounds, projection).await
}

/// Does what [`rows_by_key`] does, through the version store where it helps.
pub(super) async fn few_rows_by_key(
    session: &Session,
    epochs: &[SchemaEpoch],
    key: &[ArrayRef],
    bounds: &[ReadBound],
    projection: &Projection,
) -> Result<Rows> {
    let finder = RowFinder { session, key, bounds, projection };
    let by_run: Vec<&[SchemaEpoch]> = epochs.chunk_by(SchemaEpoch::shares_run_with).collect();
    let finding = stream::iter(0..by_run.len()).map(|index| finder.find_in_epochs(by_run[index]));
    let found = finding.buffered(EPOCHS_AT_ONCE).boxed().try_concat().await?;
    Rows::of(projection, bounds.len(), found)
}

struct RowFinder<'a> {
    session: &'a Session,
    key: &'a [ArrayRef],
    bounds: &'a [ReadBound],
    projection: &'a Projection,
}

impl RowFinder<'_> {
    /// Several epochs must share a run, which is then searched once for them all.
    async fn find_in_epochs(&self, epochs: &[SchemaEpoch]) -> Result<Vec<FoundRows>> {
        let Some(first) = epochs.first() else { return Ok(Vec::new()) };
        let context = self.session.context();
        let fields = self.projection.fields_with_policy(first)?;
        let key = in_stored_types(self.session, &first.file_slice, self.key)?;
        if let (Some(versions), 2..) = (&first.versions, epochs.len()) {
            let probes = self.probes_of(epochs);
            if let Some(found) = versions.find_in_run(context, &key, &probes, &fields).await? {
                return self.finish(first, &probes, found);
            }
        }
        let mut finished = Vec::new();
        for epoch in epochs {
            let probes = self.probes_of(std::slice::from_ref(epoch));
            let found = epoch.find_few_rows(context, &key, &probes, &fields).await?;
            finished.extend(self.finish(epoch, &probes, found)?);
        }
        Ok(finished)
    }

    fn probes_of(&self, epochs: &[SchemaEpoch]) -> Vec<Probe> {
        let members = epochs.iter().flat_map(|epoch| &epoch.members);
        members.map(|member| Probe { key: *member, bound: self.bounds[*member as usize] }).collect()
    }

    /// Applies the access policy and the projection, and makes each answer the index of its key.
    fn finish(&self, epoch: &SchemaEpoch, probes: &[Probe], found: Vec<FoundRows>) -> Result<Vec<FoundRows>> {
        let latest = probes.iter().map(|probe| probe.bound.at).max().unwrap_or(Instant::MAX);
        let mut finished = Vec::with_capacity(found.len());
        for found in found {
            let mut found = self.projection.finish_found(epoch, found, latest)?;
            for answer in &mut found.answers {
                *answer = probes[*answer as usize].key;
            }
            finished.push(found);
        }
        Ok(finished)
    }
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
