//! Summaries of where and when events were in the binlog.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::instant::{HOUR, Instant};
use crate::position::Coordinate;

/// Statement times run backwards when transactions overlap. On one server, coordinates that fall within a file or by
/// one file are taken for a restart only after a pause this long.
pub(super) const LONGEST_OVERLAP: i64 = HOUR;
/// The binlog's offsets have 32 bits, and start again from zero if one transaction takes a file beyond this size.
pub(super) const OFFSET_RANGE: u64 = 1 << 32;

/// A summary of some events in one binlog file of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// A checksum of the server id and the binlog's base name, which tells servers apart.
    #[serde(rename = "lineage")]
    pub server: u32,
    /// The lowest coordinate of the events.
    pub first: Coordinate,
    /// The highest coordinate of the events.
    pub last: Coordinate,
    /// The earliest source time of the events.
    pub earliest: Instant,
    /// The latest source time of the events.
    pub latest: Instant,
    /// When the connector first saw one of the events, by its own clock.
    pub seen: Option<Instant>,
    /// Whether the events came from the binlog. Snapshot reads carry the connector's clock, and so are no evidence of
    /// a restart.
    pub streamed: bool,
    /// A checksum of the connector's name, or zero if that is not known.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub connector: u32,
    /// Whether the events have low offsets, and yet were read after events with high offsets in the same file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrapped: bool,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Span {
    /// The span of a single event.
    pub fn of_event(server: u32, at: Coordinate, time: Instant, seen: Option<Instant>, streamed: bool) -> Self {
        Self { server, first: at, last: at, earliest: time, latest: time, seen, streamed, connector: 0, wrapped: false }
    }

    /// Joins spans that continue each other, and keeps apart what a restart or a wrap of offsets might separate.
    pub fn merge(mut spans: Vec<Self>) -> Vec<Self> {
        mark_wrapped(&mut spans);
        spans.sort_by_key(|span| (span.group(), span.earliest));
        spans.dedup_by(|next, kept| {
            let joins = kept.is_continued_by(next);
            if joins {
                kept.extend(next);
            }
            joins
        });
        spans
    }

    fn group(&self) -> SpanGroup {
        let Self { streamed, server, connector, wrapped, .. } = *self;
        SpanGroup { streamed, server, file: self.first.file, connector, wrapped, is_high: self.is_high() }
    }

    /// Whether the span reaches the upper half of the offsets, as only a file that may wrap does.
    pub(super) fn is_high(&self) -> bool {
        self.streamed && self.last.pos >= OFFSET_RANGE / 2
    }

    /// Whether the span is one of those by which a wrap of offsets is found.
    pub fn bears_on_wraps(&self) -> bool {
        self.is_high() || self.wrapped
    }

    /// Whether the span has low offsets in the same file as `high`.
    pub(super) fn is_below(&self, high: &Self) -> bool {
        self.streamed && !self.is_high() && self.server == high.server && self.first.file == high.first.file
    }

    /// Whether `next`, which starts no earlier, is of the same file with no sign of a restart between the two.
    fn is_continued_by(&self, next: &Self) -> bool {
        if next.group() != self.group() {
            return false;
        }
        let may_have_restarted = next.first < self.last && next.earliest > self.latest.plus(LONGEST_OVERLAP);
        !may_have_restarted
    }

    /// Takes in the events of `next`, which starts no earlier.
    fn extend(&mut self, next: &Self) {
        self.first = self.first.min(next.first);
        self.last = self.last.max(next.last);
        self.latest = self.latest.max(next.latest);
        self.seen = self.seen.into_iter().chain(next.seen).min();
    }
}

/// What spans must have in common to be merged.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SpanGroup {
    streamed: bool,
    server: u32,
    file: u32,
    connector: u32,
    wrapped: bool,
    is_high: bool,
}

/// Marks the spans that follow a wrap. Where the clocks do not tell which of two came first, their order does.
fn mark_wrapped(spans: &mut [Span]) {
    let mut highs: Vec<(usize, Span)> = spans.iter().copied().enumerate().filter(|(_, span)| span.is_high()).collect();
    highs.sort_by_key(|(_, high)| (high.group(), high.seen, high.earliest));
    highs.dedup_by_key(|(_, high)| high.group());
    for (high_index, high) in highs {
        for (index, span) in spans.iter_mut().enumerate() {
            if span.is_below(&high) && span.earliest >= high.earliest {
                let by_connector = span.seen.zip(high.seen).map(|(seen, high_seen)| seen.cmp(&high_seen));
                let by_clocks = by_connector.unwrap_or(Ordering::Equal).then(span.earliest.cmp(&high.earliest));
                span.wrapped |= by_clocks.then(index.cmp(&high_index)).is_gt();
            }
        }
    }
}
