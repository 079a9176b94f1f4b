//! Finds the events whose offsets have wrapped at 4 GiB within one binlog file.

use std::ops::RangeInclusive;

use super::span::{OFFSET_RANGE, Span};
use crate::instant::Instant;
use crate::position::Coordinate;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Wraps {
    /// An event has wrapped if it lies within the file, the offsets and the times of one of these.
    wrapped: Vec<Span>,
    /// The times at which events from before a wrap cannot be told from those after it.
    pub unordered_times: Vec<RangeInclusive<Instant>>,
}

impl Wraps {
    pub fn find(spans: &[Span]) -> Self {
        let wrapped: Vec<Span> = spans.iter().filter(|span| span.wrapped).copied().collect();
        let mut unordered_times = Vec::new();
        for high in spans.iter().filter(|span| span.is_high()) {
            for low in spans.iter().filter(|span| span.is_below(high) && !span.wrapped) {
                // Such a span may have joined events from both sides before the high offsets had arrived.
                if low.latest > high.latest {
                    unordered_times.push(high.latest..=low.latest);
                }
                let overlapping = wrapped.iter().filter(|wrapped| overlap(wrapped, low));
                unordered_times.extend(overlapping.map(|wrapped| wrapped.earliest..=wrapped.latest));
            }
        }
        Self { wrapped, unordered_times }
    }

    /// The coordinate that an event would have if offsets had more than 32 bits.
    #[inline]
    pub fn unwrap_coordinate(&self, coordinate: Coordinate, time: Instant) -> Coordinate {
        if self.wrapped.iter().any(|wrapped| holds(wrapped, coordinate, time)) {
            return beyond_wrap(coordinate);
        }
        coordinate
    }

    /// The span with bounds on the unwrapped coordinates of its events.
    pub fn unwrap_span(&self, span: &Span) -> Span {
        let mut unwrapped = *span;
        for wrapped in self.wrapped.iter().filter(|wrapped| overlap(wrapped, span)) {
            if holds(wrapped, span.first, span.earliest) && holds(wrapped, span.last, span.latest) {
                unwrapped.first = beyond_wrap(span.first);
            }
            unwrapped.last = unwrapped.last.max(beyond_wrap(span.last.min(wrapped.last)));
        }
        unwrapped
    }
}

fn beyond_wrap(coordinate: Coordinate) -> Coordinate {
    Coordinate { pos: coordinate.pos + OFFSET_RANGE, ..coordinate }
}

fn holds(span: &Span, coordinate: Coordinate, time: Instant) -> bool {
    (span.first..=span.last).contains(&coordinate) && (span.earliest..=span.latest).contains(&time)
}

/// Whether two spans have both coordinates and times in common.
fn overlap(left: &Span, right: &Span) -> bool {
    left.first <= right.last
        && right.first <= left.last
        && left.earliest <= right.latest
        && right.earliest <= left.latest
}
