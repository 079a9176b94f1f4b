//! Streams all of a file slice's events in log order: those of the log, and among them those that were derived.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Instant, Result};

use super::decoded::SegmentRows;
use super::derived::{DERIVED_SEGMENT, DerivedEvents};
use super::effect::{Effect, KeyWrites, SliceEvent};
use super::file_slice::FileSlice;
use super::ordered::{LogRange, OrderedEvents, ordered_events};
use crate::runtime::Context;

/// A range of the log, and the derived events that stand within it.
#[derive(Clone)]
pub struct ReplayRange {
    pub logged: LogRange,
    pub derived: Range<usize>,
}

impl ReplayRange {
    pub fn whole(file_slice: &FileSlice) -> Self {
        Self { logged: LogRange::whole(file_slice), derived: 0..file_slice.derived_headers().len() }
    }
}

/// An event with its effective time, and where its images are.
pub struct ReplayedEvent<'a> {
    pub event: SliceEvent,
    /// The segment, if one stores the event.
    pub rows: Option<&'a SegmentRows>,
    derived: Option<&'a DerivedEvents>,
}

impl<'a> ReplayedEvent<'a> {
    /// What the event does, where `replayed` is the times that are taken from its file slice.
    #[inline]
    pub fn effect(&self, replayed: &RangeInclusive<Instant>) -> Effect<'a> {
        let Some(derived) = self.derived else { return Effect::of(&self.event, self.rows, replayed) };
        if !replayed.contains(&self.event.time) {
            return Effect::OutOfRange;
        }
        Effect::Writes(KeyWrites::of_derived(derived, self.event.address.row as usize))
    }
}

/// The next events in log order.
pub struct ReplayedBatch {
    logged: Option<OrderedEvents>,
    derived: Option<Arc<DerivedEvents>>,
    derived_rows: Range<usize>,
    /// The effective time that the events before the batch have reached.
    clock: Instant,
}

impl ReplayedBatch {
    /// A derived event follows the logged ones at its position. It moves the table's clock as they do.
    pub fn iter(&self) -> impl Iterator<Item = ReplayedEvent<'_>> {
        let mut logged = self.logged.iter().flat_map(OrderedEvents::iter).peekable();
        let mut derived_rows = self.derived_rows.clone();
        let mut clock = self.clock;
        std::iter::from_fn(move || {
            let mut next = match self.first_derived(&derived_rows) {
                Some(derived) if logged.peek().is_none_or(|(event, _)| derived.event.position < event.position) => {
                    derived_rows.start += 1;
                    derived
                }
                _ => logged.next().map(|(event, rows)| ReplayedEvent { event: *event, rows, derived: None })?,
            };
            clock = clock.max(next.event.time);
            next.event.time = clock;
            Some(next)
        })
    }

    #[inline]
    fn first_derived(&self, rows: &Range<usize>) -> Option<ReplayedEvent<'_>> {
        let derived = self.derived.as_deref()?;
        let header = derived.headers[rows.clone()].first()?;
        let address = RowAddress { segment: DERIVED_SEGMENT, row: rows.start as u32 };
        let event = SliceEvent { op: header.op, time: header.time, position: header.position, address };
        Some(ReplayedEvent { event, rows: None, derived: Some(derived) })
    }
}

/// Streams the events of a range without their redeliveries. Some may lie outside the times that are replayed.
pub fn replayed_events(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    range: ReplayRange,
) -> BoxStream<'static, Result<ReplayedBatch>> {
    let mut clock = range.logged.clock;
    let mut waiting = range.derived;
    let mut ordered = ordered_events(context, file_slice, range.logged);
    let Some(derived) = file_slice.derived.clone() else {
        let alone = move |logged| ReplayedBatch { logged: Some(logged), derived: None, derived_rows: 0..0, clock };
        return ordered.map_ok(alone).boxed();
    };
    let batches = try_stream! {
        while let Some(logged) = ordered.try_next().await? {
            let Some((last, _)) = logged.iter().last() else { continue };
            let reached = derived.headers[waiting.clone()].partition_point(|header| header.position < last.position);
            let derived_rows = waiting.start..waiting.start + reached;
            let derived_times = derived.headers[derived_rows.clone()].iter().map(|header| header.time);
            let next_clock = derived_times.fold(clock.max(last.time), Instant::max);
            waiting.start = derived_rows.end;
            yield ReplayedBatch { logged: Some(logged), derived: Some(Arc::clone(&derived)), derived_rows, clock };
            clock = next_clock;
        }
        yield ReplayedBatch { logged: None, derived: Some(derived), derived_rows: waiting, clock };
    };
    batches.boxed()
}
