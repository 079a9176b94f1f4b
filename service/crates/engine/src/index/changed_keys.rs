//! Lists the keys whose rows may differ between two snapshots of one file slice, so that only those are compared.

use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use snapflight_core::Result;
use snapflight_core::key::{Key, KeySet};
use snapflight_core::order::Op;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::version_map::{Change, RowAddress};

use super::change_index::ChangeIndex;
use super::derived::{DERIVED_SEGMENT, count_within};
use super::effect::KeyWrites;
use super::file_slice::FileSlice;
use super::gather::{FoundRows, WantedEvents, gather_after_images, gather_details};
use super::levels::IndexLevels;
use super::parts::{load_segment_rows, segment_admission};
use crate::catalog::PositionedSegment;
use crate::runtime::Context;

/// A key, given by where its value can be read: in one image of an event that changed it.
#[derive(Clone, Copy, Debug)]
pub struct ChangedKey {
    address: RowAddress,
    image: Image,
}

#[derive(Clone, Copy, Debug)]
enum Image {
    Before,
    After,
}

impl From<Change> for ChangedKey {
    fn from(change: Change) -> Self {
        Self { address: change.address, image: if change.sets_row { Image::After } else { Image::Before } }
    }
}

/// Some keys at a time, none of them twice.
type ChangedKeys = BoxStream<'static, Result<Vec<ChangedKey>>>;

/// Streams the keys that changed after `from` and up to `to`. `None` if a truncate changed every key.
pub async fn keys_changed_between(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    from: ReadBound,
    to: ReadBound,
) -> Result<Option<ChangedKeys>> {
    let levels = IndexLevels::of(context, file_slice).await?;
    if levels.is_spilled() {
        drop(levels);
        return by_partition(context, file_slice, from, to).await;
    }
    let mut changed_levels = Vec::new();
    for level in levels.oldest_first() {
        let partition = level.partition(context, 0).await?;
        let ranks = partition.version_map.ranks_between(from, to);
        if partition.version_map.has_truncate_among(&ranks) {
            return Ok(None);
        }
        if !ranks.is_empty() {
            changed_levels.push((partition, ranks));
        }
    }
    let keys = (0..changed_levels.len()).map(move |index| {
        let (level, ranks) = &changed_levels[index];
        let is_new = |key: Key<'_>| {
            !changed_levels[..index].iter().any(|(earlier, ranks)| earlier.version_map.has_change_among(key, ranks))
        };
        Ok(level.version_map.first_changes_among(ranks, is_new).into_iter().map(ChangedKey::from).collect())
    });
    Ok(Some(stream::iter(keys).boxed()))
}

/// Goes through an index that may lie on disk, holding one partition of it at a time.
async fn by_partition(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    from: ReadBound,
    to: ReadBound,
) -> Result<Option<ChangedKeys>> {
    let change_index = ChangeIndex::of(context, file_slice).await?;
    // A truncate is in every partition, so the first one tells.
    let first = &change_index.partition(context, 0).await?.version_map;
    if first.has_truncate_among(&first.ranks_between(from, to)) {
        return Ok(None);
    }
    let partitions = change_index.partitions();
    let context = context.clone();
    let keys = try_stream! {
        for number in 0..partitions {
            let partition = change_index.partition(&context, number).await?;
            let changes = partition.version_map.first_changes_among(&partition.version_map.ranks_between(from, to), |_| true);
            drop(partition);
            yield changes.into_iter().map(ChangedKey::from).collect();
        }
    };
    Ok(Some(keys.boxed()))
}

/// Lists each key that may have changed since `consumed` was read up to `from`, once. That is the same file slice at an
/// earlier version of the log. `None` if a truncate or a corrected cascade may have changed any key.
///
/// It needs no index. It takes every event for applied, so it can list keys that have not changed.
pub async fn keys_changed_since(
    context: &Context,
    file_slice: &FileSlice,
    consumed: &FileSlice,
    from: ReadBound,
    is_new: impl Fn(&PositionedSegment) -> bool,
) -> Result<Option<Vec<ChangedKey>>> {
    let segments = &file_slice.manifest.segments;
    let headers = file_slice.derived_headers();
    let consumed_derived = count_within(consumed.derived_headers(), from);
    let same_derived = consumed_derived.checked_sub(1).and_then(|last| headers.get(last));
    if same_derived.map(|header| header.digest) != consumed.derived_identity(from) {
        return Ok(None);
    }
    let new_segments = segments.iter().filter(|segment| is_new(segment)).map(|segment| segment.first);
    let Some(first_new) = new_segments.chain(headers.get(consumed_derived).map(|header| header.position)).min() else {
        return Ok(Some(Vec::new()));
    };
    let admission = segment_admission(context, file_slice);
    let mut distinct = DistinctKeys::default();
    distinct.add_derived(file_slice, first_new);
    for (index, segment) in segments.iter().enumerate() {
        // A new event can delay those behind it, so all that follow the first one count.
        if segment.last < first_new {
            continue;
        }
        let rows = load_segment_rows(context, file_slice, index, admission).await?;
        if rows.headers.op.contains(&Op::Truncate) {
            return Ok(None);
        }
        for row in 0..rows.headers.op.len() {
            let address = RowAddress { segment: index as u32, row: row as u32 };
            distinct.add_writes(&KeyWrites::of(&rows, row), address);
        }
    }
    Ok(Some(distinct.listed))
}

/// Lists each key at its first appearance.
#[derive(Default)]
struct DistinctKeys {
    seen: KeySet,
    listed: Vec<ChangedKey>,
}

impl DistinctKeys {
    fn add_derived(&mut self, file_slice: &FileSlice, since: Position) {
        let Some(derived) = &file_slice.derived else { return };
        for row in derived.headers.partition_point(|header| header.position < since)..derived.headers.len() {
            let address = RowAddress { segment: DERIVED_SEGMENT, row: row as u32 };
            self.add_writes(&KeyWrites::of_derived(derived, row), address);
        }
    }

    fn add_writes(&mut self, writes: &KeyWrites<'_>, address: RowAddress) {
        self.add(writes.removes, ChangedKey { address, image: Image::Before });
        self.add(writes.sets, ChangedKey { address, image: Image::After });
    }

    fn add(&mut self, key: Option<Key<'_>>, changed: ChangedKey) {
        let Some(key) = key else { return };
        self.seen.insert(key);
        if self.seen.count() > self.listed.len() {
            self.listed.push(changed);
        }
    }
}

/// Loads the key columns of some changed keys. The answers are indexes into `keys`.
pub async fn load_changed_keys(
    context: &Context,
    file_slice: &FileSlice,
    keys: &[ChangedKey],
) -> Result<Vec<FoundRows>> {
    let mut in_before = WantedEvents::default();
    let mut in_after = WantedEvents::default();
    for (key, answer) in keys.iter().zip(0..) {
        match key.image {
            Image::Before => in_before.push(answer, key.address),
            Image::After => in_after.push(answer, key.address),
        }
    }
    let fields = file_slice.key_fields();
    let mut found = gather_after_images(context, file_slice, in_after, &fields).await?;
    let details = gather_details(context, file_slice, in_before, &fields).await?;
    found.extend(details.into_iter().map(|details| details.before));
    Ok(found)
}
