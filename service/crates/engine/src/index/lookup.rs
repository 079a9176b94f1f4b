//! Finds rows by key: first among the changes, then in the row groups whose statistics admit the key.

use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::key::{Key, Keys};
use snapflight_core::key_index::KeyIndex;
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::KeyState;

use super::change_index::ChangeIndex;
use super::file_slice::FileSlice;
use super::gather::{FoundRows, PARTS_AT_ONCE, WantedEvents, WantedRows, gather_after_images, gather_rows};
use super::levels::IndexLevels;
use super::parts::{bytes_to_load, load_base_keys, reserve_to_load};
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

/// A key is taken to be scattered over a base if at least this many row groups admit it.
const GROUPS_OF_SCATTERED_KEY: usize = 4;
/// One search of a base that is larger than the cache replaces at most this fraction of the cache. Keys from all over
/// the base would otherwise push out everything else, and row groups that are asked for again and again still get in.
const ADMITTED_FRACTION_OF_CACHE: u64 = 32;

/// Loads `fields` of the rows that exist for `probes`. The columns of `key` have the types of the key's fields, and the
/// answers are indexes into `probes`.
pub async fn find_rows(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    key: &[ArrayRef],
    probes: &[Probe],
    fields: &[ReadField],
) -> Result<Vec<FoundRows>> {
    let levels = IndexLevels::of(context, file_slice).await?;
    let search = KeySearch::new(context, file_slice, key, probes, fields)?;
    let AmongChanges { mut found, untouched } = search.among_changes(&levels).await?;
    found.extend(search.in_base(&untouched).await?);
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
    KeySearch::new(context, file_slice, key, &only, &[field])?.in_base(&[0]).await
}

/// What the changes of a file slice say of some probes.
pub struct AmongChanges {
    pub found: Vec<FoundRows>,
    /// The probes whose keys no change has touched, and for which the base has the answer.
    pub untouched: Vec<u32>,
}

/// The search of one file slice for some probes, which its methods name by their indexes.
pub struct KeySearch<'a> {
    context: &'a Context,
    file_slice: &'a FileSlice,
    probes: &'a [Probe],
    keys: Keys,
    /// The first column of each key, which the row groups' statistics are about.
    first_columns: Keys,
    fields: &'a [ReadField],
}

impl<'a> KeySearch<'a> {
    pub fn new(
        context: &'a Context,
        file_slice: &'a FileSlice,
        key: &[ArrayRef],
        probes: &'a [Probe],
        fields: &'a [ReadField],
    ) -> Result<Self> {
        let keys = Keys::new(key)?;
        let first_columns = if key.len() == 1 { keys.clone() } else { Keys::new(&key[..1])? };
        Ok(Self { context, file_slice, probes, keys, first_columns, fields })
    }

    /// `None` if the key has a null in it, and so has no row.
    #[inline]
    pub fn key_of(&self, probe: u32) -> Option<Key<'_>> {
        self.keys.get(self.probes[probe as usize].key as usize)
    }

    #[inline]
    fn groups_admitting(&self, probe: u32) -> impl Iterator<Item = usize> {
        let first_column = self.first_columns.get(self.probes[probe as usize].key as usize);
        first_column.into_iter().flat_map(|value| self.file_slice.group_ranges.admitting(value))
    }

    /// How much of the base's key columns a probe has to go through because the base is not in the order of its key.
    pub fn scattered_bytes(&self, probe: u32) -> u64 {
        if self.groups_admitting(probe).count() < GROUPS_OF_SCATTERED_KEY {
            return 0;
        }
        let key_fields = self.file_slice.key_fields();
        self.groups_admitting(probe).map(|group| self.file_slice.decoded_bytes(group, &key_fields)).sum()
    }

    pub async fn among_changes(&self, levels: &IndexLevels) -> Result<AmongChanges> {
        let mut untouched: Vec<u32> = (0..self.probes.len() as u32).collect();
        let mut changed = WantedEvents::default();
        for level in levels.newest_first() {
            untouched = self.in_level(level, untouched, &mut changed).await?;
        }
        let found = gather_after_images(self.context, self.file_slice, changed, self.fields).await?;
        Ok(AmongChanges { found, untouched })
    }

    /// Looks for the `pending` probes in one level of the index. It adds those that have a row there to `changed`, and
    /// returns those that the level says nothing about.
    async fn in_level(
        &self,
        level: &ChangeIndex,
        mut pending: Vec<u32>,
        changed: &mut WantedEvents,
    ) -> Result<Vec<u32>> {
        let mut by_partition = vec![Vec::new(); level.partitions() as usize];
        for probe in pending.drain(..) {
            if let Some(key) = self.key_of(probe) {
                by_partition[level.partition_of(key) as usize].push(probe);
            }
        }
        for (members, index) in by_partition.into_iter().zip(0..) {
            if members.is_empty() {
                continue;
            }
            let partition = level.partition(self.context, index).await?;
            for probe in members {
                let Some(key) = self.key_of(probe) else { continue };
                match partition.version_map.find(key, self.probes[probe as usize].bound) {
                    KeyState::Untouched => pending.push(probe),
                    KeyState::At(address) => changed.push(probe, address),
                    KeyState::Absent => {}
                }
            }
        }
        Ok(pending)
    }

    pub async fn in_base(&self, pending: &[u32]) -> Result<Vec<FoundRows>> {
        let row_groups = self.file_slice.row_groups();
        let mut by_group = vec![Vec::new(); if pending.is_empty() { 0 } else { row_groups }];
        for probe in pending.iter().copied() {
            self.groups_admitting(probe).for_each(|group| by_group[group].push(probe));
        }
        let groups: Vec<_> = by_group.into_iter().enumerate().filter(|(_, members)| !members.is_empty()).collect();
        count(&self.context.statistics.row_groups_read, groups.len());
        count(&self.context.statistics.row_groups_skipped, row_groups - groups.len());

        let mut allowance = self.bytes_to_admit(groups.len());
        let searches = stream::iter(groups).map(|(group, members)| {
            let admission = if allowance == Some(0) { Admission::PassBy } else { Admission::Keep };
            if let Some(left) = &mut allowance {
                *left = left.saturating_sub(bytes_to_load(self.context, self.file_slice, group, self.fields));
            }
            self.in_row_group(group, members, admission)
        });
        let found: Vec<_> = searches.buffered(PARTS_AT_ONCE).boxed().try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// About how much of the row groups that a search has to load may stay in the cache. `None` if all may.
    fn bytes_to_admit(&self, searched_groups: usize) -> Option<u64> {
        let room = self.context.resources.cache.room();
        let groups = 0..self.file_slice.row_groups();
        let base_bytes = || groups.map(|group| self.file_slice.decoded_bytes(group, self.fields)).sum::<u64>();
        (searched_groups > 1 && base_bytes() > room).then_some(room / ADMITTED_FRACTION_OF_CACHE)
    }

    /// `None` if the row group has none of the keys, in which case only its key columns are loaded.
    async fn in_row_group(&self, group: usize, members: Vec<u32>, admission: Admission) -> Result<Option<FoundRows>> {
        let Self { context, file_slice, fields, .. } = *self;
        let _memory = reserve_to_load(context, file_slice, group, fields).await;
        let index = row_group_index(context, file_slice, group).await?;
        if index.0.has_duplicates() {
            return Err(file_slice.repeated_key_error());
        }
        let mut wanted = WantedRows::default();
        for probe in members {
            if let Some(row) = self.key_of(probe).and_then(|key| index.0.find(key)) {
                wanted.push(probe, row);
            }
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        gather_rows(context, file_slice, group, wanted, fields, admission).await.map(Some)
    }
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
pub(super) fn key_columns_digest(file_slice: &FileSlice) -> Digest {
    match file_slice.key() {
        [only] => file_slice.base_fields[*only].digest,
        several => Digest::of(Vec::from_iter(several.iter().map(|field_id| file_slice.base_fields[*field_id].digest))),
    }
}
