//! Lists a table's events across its file slices: those between two bounds, and the inserts up to one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::order::Op;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Instant, Result};

use super::cascade::open_file_slice;
use super::decoded::SegmentRows;
use super::effect::{Effect, KeyWrites, SliceEvent};
use super::file_slice::FileSlice;
use super::parts::{load_segment_rows, segment_admission};
use super::replay::{ReplayRange, ReplayedBatch, replayed_events};
use crate::catalog::{PositionedSegment, Table};
use crate::runtime::{Context, Digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKinds {
    /// Every event that changes rows, truncates included.
    All,
    Inserts,
}

/// The events after `from`, up to and including `to`.
pub struct EventRange {
    pub from: ReadBound,
    pub to: ReadBound,
    /// The bases from the one that serves `from` to the one that serves `to`.
    pub bases: RangeInclusive<usize>,
}

/// Consecutive events of one file slice. There is at least one.
pub struct EventBatch {
    pub file_slice: Arc<FileSlice>,
    pub events: Vec<SliceEvent>,
}

impl EventRange {
    /// The times whose events are taken from the file slice on `base`. File slices overlap, so each event is taken from
    /// the one that serves its instant. At the two ends of the range, the bounds alone decide.
    fn times_taken_from(&self, table: &Table, base: usize) -> RangeInclusive<Instant> {
        let first = if base == *self.bases.start() { Instant::MIN } else { table.timeline.bases()[base].usable_from };
        let last = if base == *self.bases.end() { Instant::MAX } else { table.timeline.last_instant(base) };
        first..=last
    }

    /// Picks the events within the range from those of the file slice on `base`.
    fn select(&self, table: &Table, base: usize, ordered: &ReplayedBatch, kinds: EventKinds) -> Vec<SliceEvent> {
        let times = self.times_taken_from(table, base);
        let is_first_base = base == *self.bases.start();
        let mut selected = Vec::new();
        for next in ordered.iter() {
            let event = next.event;
            let is_before_range = is_first_base && self.from.includes(event.time, event.position);
            let is_after_range = !self.to.includes(event.time, event.position);
            let is_other_kind = kinds == EventKinds::Inserts && event.op != Op::Create;
            if is_before_range || is_after_range || is_other_kind {
                continue;
            }
            if next.effect(&times).changes_rows() {
                selected.push(event);
            }
        }
        selected
    }
}

/// Streams the events of a range that were applied, in log order, each once and with its effective time.
pub fn events_between(
    context: &Context,
    table: &Arc<Table>,
    range: EventRange,
    kinds: EventKinds,
) -> BoxStream<'static, Result<EventBatch>> {
    let context = context.clone();
    let table = Arc::clone(table);
    let batches = try_stream! {
        for base in range.bases.clone() {
            let file_slice = open_file_slice(&context, &table, base).await?;
            let mut batches = replayed_events(&context, &file_slice, ReplayRange::whole(&file_slice));
            while let Some(ordered) = batches.try_next().await? {
                let events = range.select(&table, base, &ordered, kinds);
                if !events.is_empty() {
                    yield EventBatch { file_slice: Arc::clone(&file_slice), events };
                }
            }
        }
    };
    batches.boxed()
}

/// One delivery of an insert.
pub struct Insert {
    /// The digest is the same for every delivery of the insert, at every version of the log.
    pub identity: Digest,
    /// The event has its source time, as segments are read one by one and not put in order.
    pub event: SliceEvent,
}

/// The inserts of one segment.
pub struct InsertBatch {
    pub file_slice: Arc<FileSlice>,
    pub inserts: Vec<Insert>,
}

/// Streams the inserts that have taken effect by `bound`, in those of a table's segments that are wanted. One may come
/// more than once.
pub fn inserts_up_to(
    context: &Context,
    table: &Arc<Table>,
    bound: ReadBound,
    is_wanted: impl Fn(&PositionedSegment) -> bool + Send + Sync + 'static,
) -> BoxStream<'static, Result<InsertBatch>> {
    let context = context.clone();
    let table = Arc::clone(table);
    let batches = try_stream! {
        for base in bases_with_wanted_events(&table, bound, &is_wanted) {
            let file_slice = open_file_slice(&context, &table, base).await?;
            let times = table.timeline.bases()[base].replay_from..=table.timeline.last_instant(base);
            let admission = segment_admission(&context, &file_slice);
            let delayed_from = first_position_after(&context, &file_slice, bound).await?;
            for (segment, positioned) in file_slice.manifest.segments.iter().enumerate() {
                if is_wanted(positioned) {
                    let rows = load_segment_rows(&context, &file_slice, segment, admission).await?;
                    let inserts = inserts_in(&file_slice, segment, &rows, &times, bound, delayed_from);
                    yield InsertBatch { file_slice: Arc::clone(&file_slice), inserts };
                }
            }
        }
    };
    batches.boxed()
}

/// The position of the first change whose source time is too late for `bound`, or [`Position::MAX`]. Effective time is a
/// running maximum, so all events behind it are too late as well. Only segments that reach past the bound are read.
pub async fn first_position_after(context: &Context, file_slice: &FileSlice, bound: ReadBound) -> Result<Position> {
    let last_time = bound.before.map_or(bound.at, |before| before.ceiling);
    let manifest = &file_slice.manifest;
    let ddl = manifest.streamed_ddl.iter().find(|change| change.ddl.time > last_time).map(|change| change.position);
    let derived = file_slice.derived_headers().iter().find(|header| header.time > last_time);
    let mut first = ddl.into_iter().chain(derived.map(|header| header.position)).min().unwrap_or(Position::MAX);
    let admission = segment_admission(context, file_slice);
    for (segment, positioned) in manifest.segments[..file_slice.replayed_segments()].iter().enumerate() {
        if positioned.first >= first {
            break;
        }
        if positioned.latest > last_time {
            let rows = load_segment_rows(context, file_slice, segment, admission).await?;
            // A snapshot's rows do not move the clock.
            let is_too_late =
                |row: usize| Instant(rows.headers.time[row]) > last_time && !rows.headers.op[row].is_read();
            let late = file_slice.own_rows(segment, &rows).filter(|(row, _)| is_too_late(*row));
            first = late.map(|(_, position)| position).fold(first, Position::min);
        }
    }
    Ok(first)
}

/// The bases that serve any instant from the start of the wanted segments up to `bound`.
fn bases_with_wanted_events(
    table: &Table,
    bound: ReadBound,
    is_wanted: &dyn Fn(&PositionedSegment) -> bool,
) -> Vec<usize> {
    let wanted = table.segments.iter().filter(|segment| is_wanted(segment));
    let Some(since) = wanted.map(|segment| segment.earliest).min() else { return Vec::new() };
    let timeline = &table.timeline;
    (0..timeline.bases().len())
        .filter(|base| since <= timeline.last_instant(*base) && timeline.bases()[*base].usable_from <= bound.at)
        .collect()
}

fn inserts_in(
    file_slice: &FileSlice,
    segment: usize,
    rows: &SegmentRows,
    times: &RangeInclusive<Instant>,
    bound: ReadBound,
    delayed_from: Position,
) -> Vec<Insert> {
    let mut inserts = Vec::new();
    for (row, position) in file_slice.own_rows(segment, rows) {
        let time = Instant(rows.headers.time[row]);
        if rows.headers.op[row] != Op::Create || !bound.includes(time, position) || position > delayed_from {
            continue;
        }
        let address = RowAddress { segment: segment as u32, row: row as u32 };
        let event = SliceEvent { op: Op::Create, time, position, address };
        if let Effect::Writes(KeyWrites { sets: Some(key), .. }) = Effect::of(&event, Some(rows), times) {
            inserts.push(Insert { identity: Digest::of((position.coordinate, time, key.hash())), event });
        }
    }
    inserts
}
