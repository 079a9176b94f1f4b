//! Streams a file slice's events in log order, holding only the segments that overlap at any time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::Admission;
use snapflight_core::ddl::Action;
use snapflight_core::order::{ImageHashes, Op, SequencedEvent, Sequencer, SourceOrder};
use snapflight_core::position::Position;
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Instant, Result};

use super::decoded::SegmentRows;
use super::effect::{NO_SEGMENT, SliceEvent};
use super::file_slice::FileSlice;
use super::parts::{bytes_to_load, load_segment_rows, segment_admission};
use crate::catalog::PositionedDdl;
use crate::runtime::{Context, Task};

/// One segment is loaded ahead for each core, and this many more where they come over the network.
const REMOTE_LOADS_AHEAD: usize = 6;

/// Consecutive segments and schema changes of a file slice, as indexes into its manifest.
#[derive(Clone)]
pub struct LogRange {
    pub segments: Range<usize>,
    pub ddl: Range<usize>,
    /// The effective time that the events before the range have reached.
    pub clock: Instant,
}

impl LogRange {
    pub fn whole(file_slice: &FileSlice) -> Self {
        let ddl = 0..file_slice.manifest.streamed_ddl.len();
        Self { segments: 0..file_slice.replayed_segments(), ddl, clock: Instant::MIN }
    }
}

/// The next events in log order, with their effective times, and the segments that store them.
pub struct OrderedEvents {
    events: Vec<SliceEvent>,
    segments: BTreeMap<u32, Arc<SegmentRows>>,
}

impl OrderedEvents {
    /// Each event, with its segment unless it is a schema change.
    pub fn iter(&self) -> impl Iterator<Item = (&SliceEvent, Option<&SegmentRows>)> {
        self.events.iter().map(|event| (event, self.segments.get(&event.address.segment).map(Arc::as_ref)))
    }
}

/// Streams the events of a range without their redeliveries. Some may lie outside the times that are replayed.
pub fn ordered_events(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    range: LogRange,
) -> BoxStream<'static, Result<OrderedEvents>> {
    let mut loads = load_ahead(context, file_slice, range.segments);
    let file_slice = Arc::clone(file_slice);
    let ordered = try_stream! {
        let segments = &file_slice.manifest.segments;
        let mut sequencer = Sequencer::after(range.clock);
        push_ddl(&mut sequencer, &file_slice.manifest.streamed_ddl[range.ddl]);
        let mut held = BTreeMap::new();
        while let Some(LoadedSegment { index, rows }) = loads.try_next().await? {
            push_rows(&mut sequencer, &file_slice, index, &rows);
            held.insert(index as u32, rows);
            let horizon = horizon_after(&file_slice, index);
            let mut events = Vec::new();
            sequencer.drain_before(horizon, &mut |event| events.push(SliceEvent::from(&event)));
            if let Some(reached) = events.last().map(|event| event.position) {
                yield OrderedEvents { events, segments: held.clone() };
                // A snapshot row waits in the sequencer for the next streamed event, even at the position reached.
                held.retain(|index, _| segments[*index as usize].last >= reached);
            }
        }
        let mut events = Vec::new();
        sequencer.finish(&mut |event| events.push(SliceEvent::from(&event)));
        yield OrderedEvents { events, segments: held };
    };
    ordered.boxed()
}

/// The position ahead of which the events can be put in order once the segment at `index` has been loaded.
fn horizon_after(file_slice: &FileSlice, index: usize) -> Position {
    // Segments are sorted by their first position, so no later one has an event ahead of the next one's.
    let Some(next) = file_slice.manifest.segments.get(index + 1) else { return Position::MAX };
    let mut horizon = next.first;
    // The rows at one offset may be a compressed transaction, which is ordered as a whole.
    if !file_slice.source.numbers_rows_in_order() {
        horizon.coordinate.row = 0;
    }
    horizon
}

struct LoadedSegment {
    index: usize,
    rows: Arc<SegmentRows>,
}

fn load_ahead(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    segments: Range<usize>,
) -> BoxStream<'static, Result<LoadedSegment>> {
    let admission = segment_admission(context, file_slice);
    let ahead = context.resources.cores + if file_slice.source.log.is_local() { 0 } else { REMOTE_LOADS_AHEAD };
    let context = context.clone();
    let file_slice = Arc::clone(file_slice);
    let loads = stream::iter(segments)
        .map(move |index| Task::spawn(load_segment(context.clone(), Arc::clone(&file_slice), index, admission)));
    loads.buffered(ahead).boxed()
}

async fn load_segment(
    context: Context,
    file_slice: Arc<FileSlice>,
    index: usize,
    admission: Admission,
) -> Result<LoadedSegment> {
    let bytes = bytes_to_load(&context, &file_slice, file_slice.part_of_segment(index), &[]);
    let _memory = context.reserve_for_indexed_segment(bytes).await;
    Ok(LoadedSegment { index, rows: load_segment_rows(&context, &file_slice, index, admission).await? })
}

fn push_ddl(sequencer: &mut Sequencer<RowAddress>, changes: &[PositionedDdl]) {
    for (change, number) in changes.iter().zip(0..) {
        let empties_table = matches!(change.ddl.action, Action::Truncate | Action::Drop);
        // A truncate can arrive both as a statement and as an event. With the event's empty images, the statement is
        // taken for a redelivery of it. Every other schema change gets an image of its own.
        let image = if empties_table { 0 } else { u64::from(number) };
        sequencer.push(SequencedEvent {
            position: change.position,
            source_order: SourceOrder { line: number, ..SourceOrder::default() },
            op: if empties_table { Op::Truncate } else { Op::SchemaChange },
            time: change.ddl.time,
            images: ImageHashes { before: image, after: 0 },
            key_hash: 0,
            item: RowAddress { segment: NO_SEGMENT, row: number },
        });
    }
}

fn push_rows(sequencer: &mut Sequencer<RowAddress>, file_slice: &FileSlice, segment: usize, rows: &SegmentRows) {
    let headers = &rows.headers;
    let origin_ranks = &file_slice.origin_ranks[segment];
    for (row, position) in file_slice.own_rows(segment, rows) {
        let origin_rank = origin_ranks.get(headers.origin[row] as usize).copied().unwrap_or(0);
        let key = match headers.op[row] {
            Op::Create => rows.after_keys.get(row),
            Op::Delete => rows.before_keys.get(row),
            _ => None,
        };
        sequencer.push(SequencedEvent {
            position,
            source_order: SourceOrder { offset: headers.offset[row], file_rank: origin_rank, line: headers.line[row] },
            op: headers.op[row],
            time: Instant(headers.time[row]),
            images: rows.hashes[row],
            key_hash: key.map_or(0, |key| key.hash()),
            item: RowAddress { segment: segment as u32, row: row as u32 },
        });
    }
}
