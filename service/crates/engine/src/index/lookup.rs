//! Finds rows by key: first among the changes, then in the row groups whose statistics admit the key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::key::Keys;
use snapflight_core::key_index::KeyIndex;
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::KeyState;

use super::change_index::ChangeIndex;
use super::file_slice::FileSlice;
use super::gather::{FoundRows, PARTS_AT_ONCE, WantedEvents, WantedRows, gather_after_images, gather_rows};
use super::levels::IndexLevels;
use super::parts::{load_base_keys, reserve_to_load};
use super::values::ReadField;
use crate::runtime::{CacheKey, Context, Digest, count};
use crate::source::CHUNK_ROWS;

/// One key to look for, and when.
#[derive(Clone, Copy)]
pub struct Probe {
    /// The key's row in the caller's key columns.
    pub key: u32,
    pub bound: ReadBound,
}

/// The probes of one lookup, with the keys that they refer to.
struct Probes<'a> {
    list: &'a [Probe],
    keys: Keys,
    /// The first column of each key, which the row groups' statistics are about.
    first_columns: Keys,
}

impl<'a> Probes<'a> {
    fn new(key: &[ArrayRef], list: &'a [Probe]) -> Result<Self> {
        let keys = Keys::new(key)?;
        let first_columns = if key.len() == 1 { keys.clone() } else { Keys::new(&key[..1])? };
        Ok(Self { list, keys, first_columns })
    }

    #[inline]
    fn key_row(&self, probe: u32) -> usize {
        self.list[probe as usize].key as usize
    }
}

/// Loads `fields` of the rows that exist for `probes`. The columns of `key` have the types of the key's fields, and the
/// answers are indexes into `probes`.
pub async fn find_rows(
    context: &Context,
    file_slice: &FileSlice,
    levels: &IndexLevels,
    key: &[ArrayRef],
    probes: &[Probe],
    fields: &[ReadField],
) -> Result<Vec<FoundRows>> {
    let mut untouched: Vec<u32> = (0..probes.len() as u32).collect();
    let probes = Probes::new(key, probes)?;
    let mut changed = WantedEvents::default();
    for level in levels.newest_first() {
        untouched = probe_level(context, level, &probes, untouched, &mut changed).await?;
    }
    let mut found = probe_base(context, file_slice, &probes, &untouched, fields).await?;
    found.extend(gather_after_images(context, file_slice, changed, fields).await?);
    Ok(found)
}

/// Loads one field of the base's row for one key, whatever changes followed. The list is empty if there is no such row.
pub async fn find_in_base(
    context: &Context,
    file_slice: &FileSlice,
    key: &[ArrayRef],
    field: ReadField,
) -> Result<Vec<FoundRows>> {
    let only = [Probe { key: 0, bound: file_slice.manifest.base.usable_from.into() }];
    probe_base(context, file_slice, &Probes::new(key, &only)?, &[0], &[field]).await
}

/// Looks for the `pending` probes in one level of the index. It adds those that have a row there to `changed`, and
/// returns those that the level says nothing about.
async fn probe_level(
    context: &Context,
    level: &ChangeIndex,
    probes: &Probes<'_>,
    mut pending: Vec<u32>,
    changed: &mut WantedEvents,
) -> Result<Vec<u32>> {
    let mut by_partition: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for probe in pending.drain(..) {
        // A key with a null in it has no row.
        if let Some(key) = probes.keys.get(probes.key_row(probe)) {
            by_partition.entry(level.partition_of(key)).or_default().push(probe);
        }
    }
    for (index, members) in by_partition {
        let partition = level.partition(context, index).await?;
        for probe in members {
            let Some(key) = probes.keys.get(probes.key_row(probe)) else { continue };
            match partition.version_map.find(key, probes.list[probe as usize].bound) {
                KeyState::Untouched => pending.push(probe),
                KeyState::At(address) => changed.push(probe, address),
                KeyState::Absent => {}
            }
        }
    }
    Ok(pending)
}

async fn probe_base(
    context: &Context,
    file_slice: &FileSlice,
    probes: &Probes<'_>,
    pending: &[u32],
    fields: &[ReadField],
) -> Result<Vec<FoundRows>> {
    let mut by_group = vec![Vec::new(); if pending.is_empty() { 0 } else { file_slice.row_groups() }];
    for probe in pending.iter().copied() {
        if let Some(first_column) = probes.first_columns.get(probes.key_row(probe)) {
            file_slice.group_ranges.admitting(first_column).for_each(|group| by_group[group].push(probe));
        }
    }
    let groups: Vec<_> = by_group.into_iter().enumerate().filter(|(_, members)| !members.is_empty()).collect();
    count(&context.statistics.row_groups_read, groups.len());
    count(&context.statistics.row_groups_skipped, file_slice.row_groups() - groups.len());

    let searches = stream::iter(groups)
        .map(|(group, members)| probe_row_group(context, file_slice, group, probes, members, fields));
    let found: Vec<_> = searches.buffered(PARTS_AT_ONCE).boxed().try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// `None` if the row group has none of the keys, in which case only its key columns are loaded.
async fn probe_row_group(
    context: &Context,
    file_slice: &FileSlice,
    group: usize,
    probes: &Probes<'_>,
    members: Vec<u32>,
    fields: &[ReadField],
) -> Result<Option<FoundRows>> {
    let _memory = reserve_to_load(context, file_slice, group, fields).await;
    let index = row_group_index(context, file_slice, group).await?;
    if index.0.has_duplicates() {
        return Err(file_slice.repeated_key_error());
    }
    let mut wanted = WantedRows::default();
    for probe in members {
        if let Some(row) = probes.keys.get(probes.key_row(probe)).and_then(|key| index.0.find(key)) {
            wanted.push(probe, row);
        }
    }
    if wanted.is_empty() {
        return Ok(None);
    }
    gather_rows(context, file_slice, group, wanted, fields).await.map(Some)
}

/// The index from key to row of one row group, as the cache holds it.
struct RowGroupIndex(KeyIndex);

impl Weigh for RowGroupIndex {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

async fn row_group_index(context: &Context, file_slice: &FileSlice, group: usize) -> Result<Arc<RowGroupIndex>> {
    let cache_key = CacheKey::KeyIndex(key_columns_digest(file_slice), group as u32);
    if let Some(index) = context.peek(cache_key) {
        return Ok(index);
    }
    let chunks = load_base_keys(context, file_slice, group, Admission::Keep).await?;
    context.cached(cache_key, Admission::Keep, |context| build_row_group_index(context, chunks)).await
}

async fn build_row_group_index(context: Context, chunks: Vec<Keys>) -> Result<RowGroupIndex> {
    context.compute(|| Ok(RowGroupIndex(KeyIndex::new(chunks, CHUNK_ROWS)))).await
}

/// Names the base's key columns. It does not depend on the segments, so new commits do not make a new index.
fn key_columns_digest(file_slice: &FileSlice) -> Digest {
    match file_slice.key() {
        [only] => file_slice.base_fields[*only].digest,
        several => Digest::of(Vec::from_iter(several.iter().map(|field_id| file_slice.base_fields[*field_id].digest))),
    }
}
