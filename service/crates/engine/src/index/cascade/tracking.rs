//! Picks the rows of a child that some triggers may concern, with all events of their keys.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::Array;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::key::{Key, KeySet, Keys};
use snapflight_core::order::Op;
use snapflight_core::{Instant, Result};

use super::images::{Room, load_rows};
use super::matching::{Search, matching_rows};
use super::simulation::{Layout, OwnEvent, Row, RowSource, Tracked, Trigger};
use super::value::{tuple_at, tuple_of_image};
use crate::index::decoded::{SegmentDetails, SegmentRows};
use crate::index::effect::{Effect, SliceEvent};
use crate::index::file_slice::FileSlice;
use crate::index::ordered::{LogRange, ordered_events};
use crate::index::parts::{load_segment_details, load_segment_rows, segment_admission};
use crate::runtime::Context;

/// Tracks each key whose row refers to the parent of a trigger, in the base or after any event. It lists no events.
pub async fn track_children(
    context: &Context,
    child: &Arc<FileSlice>,
    layout: &Layout,
    triggers: &[Trigger],
    room: Room,
) -> Result<Tracked> {
    let searches = searches(layout, triggers);
    let key_width = layout.key_types.len();
    let mut tracked = Tracked::default();
    // All scans end before any row is loaded, as one that is not polled would keep its memory from the loads.
    let scans = stream::iter(0..child.parts()).map(|part| referring_rows(context, child, part, &searches));
    let rows_by_part: Vec<Vec<u32>> = scans.buffered(context.resources.cores).boxed().try_collect().await?;
    for (part, rows) in rows_by_part.into_iter().enumerate() {
        if rows.is_empty() {
            continue;
        }
        room.check_records(tracked.keys.count() + rows.len())?;
        let columns = load_rows(context, child, part, &rows, &layout.field_ids).await?;
        for (index, key) in Keys::new(&columns[..key_width])?.iter() {
            let key = tracked.keys.insert(key);
            if part < child.row_groups() {
                let source = RowSource { part, row: rows[index], written_at: None };
                tracked.base_rows.insert(key, Row { values: tuple_at(&columns, index), source });
            }
        }
    }
    Ok(tracked)
}

async fn referring_rows(
    context: &Context,
    child: &Arc<FileSlice>,
    part: usize,
    searches: &[Arc<Search>],
) -> Result<Vec<u32>> {
    let mut rows = Vec::new();
    for search in searches {
        rows.extend(&matching_rows(context, child, part, search).await?.0);
    }
    rows.sort_unstable();
    rows.dedup();
    Ok(rows)
}

/// One search for each foreign key.
fn searches(layout: &Layout, triggers: &[Trigger]) -> Vec<Arc<Search>> {
    let distinct = layout.links.iter().enumerate().filter(|(index, link)| link.constraint == *index);
    let searches = distinct.map(|(constraint, link)| {
        let own = triggers.iter().filter(|trigger| layout.links[trigger.link].constraint == constraint);
        let field_ids = link.places.iter().map(|place| layout.field_ids[*place]).collect();
        Search::new(field_ids, own.map(|trigger| &trigger.old))
    });
    searches.collect()
}

/// Lists the replayed events of some keys, and the truncates.
pub async fn events_of_keys(
    context: &Context,
    child: &Arc<FileSlice>,
    layout: &Layout,
    keys: &KeySet,
    room: Room,
) -> Result<Vec<OwnEvent>> {
    let replayed = child.manifest.replayed_times();
    let admission = segment_admission(context, child);
    let is_tracked = |key: Option<Key<'_>>| key.is_some_and(|key| keys.find(key).is_some());
    let mut events = Vec::new();
    let mut batches = ordered_events(context, child, LogRange::whole(child));
    while let Some(batch) = batches.try_next().await? {
        let mut wanted = Vec::new();
        for (event, rows) in batch.iter() {
            match Effect::of(event, rows, &replayed) {
                Effect::RemovesAllRows => wanted.push((event, None)),
                Effect::Writes(writes) if is_tracked(writes.removes) || is_tracked(writes.sets) => {
                    wanted.push((event, rows));
                }
                _ => {}
            }
        }
        let mut details = BTreeMap::new();
        for (event, rows) in wanted {
            let Some(rows) = rows else {
                events.push(without_images(event));
                continue;
            };
            let segment = event.address.segment as usize;
            let details = match details.entry(segment) {
                Entry::Occupied(loaded) => loaded.into_mut(),
                Entry::Vacant(entry) => entry.insert(load_segment_details(context, child, segment, admission).await?),
            };
            events.push(own_event(child, layout, keys, event, rows, details));
        }
        room.check_records(keys.count() + events.len())?;
    }
    Ok(events)
}

/// The earliest source time of an event whose after image a purge has blanked.
pub async fn first_blanked_write(context: &Context, file_slice: &FileSlice) -> Result<Option<Instant>> {
    let admission = segment_admission(context, file_slice);
    let mut first = None;
    for segment in 0..file_slice.replayed_segments() {
        let rows = load_segment_rows(context, file_slice, segment, admission).await?;
        let is_blanked = |row: usize, position| {
            rows.after_keys.get(row).is_some() && file_slice.is_blanked(&rows.after, row, position)
        };
        let blanked = file_slice.own_rows(segment, &rows).filter(|(row, position)| is_blanked(*row, *position));
        first = blanked.map(|(row, _)| Instant(rows.headers.time[row])).chain(first).min();
    }
    Ok(first)
}

fn without_images(event: &SliceEvent) -> OwnEvent {
    let SliceEvent { op, position, time, .. } = *event;
    OwnEvent { op, position, time, transaction: None, old_key: None, before: None, new_key: None, after: None }
}

fn own_event(
    child: &FileSlice,
    layout: &Layout,
    keys: &KeySet,
    event: &SliceEvent,
    rows: &SegmentRows,
    details: &SegmentDetails,
) -> OwnEvent {
    let row = event.address.row as usize;
    let mut own = without_images(event);
    own.transaction = details.transaction.is_valid(row).then(|| details.transaction.value(row).into());
    if matches!(event.op, Op::Update | Op::Delete) {
        own.old_key = rows.before_keys.get(row).or(rows.after_keys.get(row)).and_then(|key| keys.find(key));
        own.before = details.has_before.value(row).then(|| tuple_of_image(&details.before, &layout.field_ids, row));
    }
    if event.op != Op::Delete {
        let part = child.part_of_segment(event.address.segment as usize);
        let source = RowSource { part, row: event.address.row, written_at: Some(event.position) };
        own.new_key = rows.after_keys.get(row).and_then(|key| keys.find(key));
        own.after = Some(Row { values: tuple_of_image(&rows.after, &layout.field_ids, row), source });
    }
    own
}
