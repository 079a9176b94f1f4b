//! A window's events in log order, streamed, so that only overlapping segments are held at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use snapflight_core::ddl::Action;
use snapflight_core::order::{Op, SequencedEvent, Sequencer};
use snapflight_core::position::Position;
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Instant, Result};

use super::levels::LogRange;
use super::{FileSlice, SegmentRows};
use crate::context::{Context, Task};

/// The segment in the place of a schema change.
pub const NO_SEGMENT: u32 = u32::MAX;

/// The next events, with their effective times, and the segments that hold them.
pub struct OrderedEvents {
    pub stamps: Vec<SequencedEvent<RowAddress>>,
    pub segments: BTreeMap<u32, Arc<SegmentRows>>,
}

impl FileSlice {
    /// Includes some events from before and after the window: the caller picks by effective time.
    pub fn ordered(self: &Arc<Self>, context: &Context, run: LogRange) -> BoxStream<'static, Result<OrderedEvents>> {
        let (file_slice, context) = (Arc::clone(self), context.clone());
        let admission = file_slice.segment_admission(&context);
        let ahead = context.resources.cores + if file_slice.source.log.is_local() { 0 } else { 6 };
        let load = {
            let file_slice = Arc::clone(&file_slice);
            move |index: usize| {
                let (file_slice, context) = (Arc::clone(&file_slice), context.clone());
                Task::spawn(async move {
                    let bytes = file_slice.bytes_to_load(&context, file_slice.row_groups() + index, &[]);
                    let _memory = context.resources.loads.reserve(bytes).await;
                    Ok((index, file_slice.segment_rows(&context, index, admission).await?))
                })
            }
        };
        let ordered = try_stream! {
            let mut sequencer = Sequencer::after(run.clock);
            file_slice.push_ddl(&mut sequencer, &run);
            let mut held = BTreeMap::new();
            let mut loads = stream::iter(run.segments.clone()).map(load).buffered(ahead);
            while let Some(loaded) = loads.next().await {
                let (index, rows) = loaded?;
                file_slice.push_rows(&mut sequencer, index, &rows);
                held.insert(index as u32, rows);
                let horizon = file_slice.manifest.segments.get(index + 1).map_or(Position::MAX, |next| next.first);
                let mut stamps = Vec::new();
                sequencer.drain_before(horizon, &mut |stamp| stamps.push(stamp));
                if let Some(reached) = stamps.last().map(|stamp| stamp.position) {
                    yield OrderedEvents { stamps, segments: held.clone() };
                    held.retain(|index, _| file_slice.manifest.segments[*index as usize].last > reached);
                }
            }
            let mut stamps = Vec::new();
            sequencer.finish(&mut |stamp| stamps.push(stamp));
            yield OrderedEvents { stamps, segments: held };
        };
        ordered.boxed()
    }

    fn push_ddl(&self, sequencer: &mut Sequencer<RowAddress>, run: &LogRange) {
        for ((position, ddl), row) in self.manifest.streamed_ddl[run.ddl.clone()].iter().zip(0..) {
            let empties = matches!(ddl.action, Action::Truncate | Action::Drop);
            // A truncate can arrive both as a statement and as an event, and is then one.
            let (op, images) = if empties { (Op::Truncate, (0, 0)) } else { (Op::Define, (u64::from(row), 0)) };
            let item = RowAddress { segment: NO_SEGMENT, row };
            sequencer.push(SequencedEvent {
                position: *position,
                source_order: (0, 0, row),
                op,
                time: ddl.time,
                images,
                item,
            });
        }
    }

    /// The rows of a segment that are this table's, with their positions. A rename can have divided it.
    pub fn own_rows(&self, index: usize, rows: &SegmentRows) -> impl Iterator<Item = (usize, Position)> {
        let own = self.manifest.segments[index].begins..self.manifest.segments[index].ends;
        let positioned = (0..rows.headers.op.len()).map(|row| (row, self.decoding.position(&rows.headers, row)));
        positioned.filter(move |(_, position)| own.contains(position))
    }

    fn push_rows(&self, sequencer: &mut Sequencer<RowAddress>, index: usize, rows: &SegmentRows) {
        let (headers, ranks) = (&rows.headers, &self.origin_ranks[index]);
        for (row, position) in self.own_rows(index, rows) {
            let origin = ranks.get(headers.origin[row] as usize).copied().unwrap_or(0);
            sequencer.push(SequencedEvent {
                position,
                source_order: (headers.offset[row], origin, headers.line[row]),
                op: headers.op[row],
                time: Instant(headers.time[row]),
                images: rows.hashes[row],
                item: RowAddress { segment: index as u32, row: row as u32 },
            });
        }
    }
}
