//! Finds where the binlog's coordinates restarted, from summaries that do not depend on the order of arrival.
//!
//! Coordinates restart after a restore or a failover, for example. Each restart begins a new generation.

use serde::{Deserialize, Serialize};

use crate::instant::{HOUR, Instant};
use crate::position::{Coordinate, Position};

/// Statement times run backwards when transactions overlap. On one server, coordinates that fall within a file or by
/// one file are taken for a restart only after a pause this long.
const LONGEST_OVERLAP: i64 = HOUR;

/// A summary of some events in one binlog file of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// A checksum of the server id and the binlog's base name, which tells servers apart.
    pub lineage: u32,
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
}

impl Span {
    /// The span of a single event.
    pub fn of_event(lineage: u32, at: Coordinate, time: Instant, seen: Option<Instant>, streamed: bool) -> Self {
        Self { lineage, first: at, last: at, earliest: time, latest: time, seen, streamed }
    }

    /// Joins spans that continue each other, and keeps apart what a restart might separate.
    pub fn merge(mut spans: Vec<Self>) -> Vec<Self> {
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
        SpanGroup { streamed: self.streamed, lineage: self.lineage, file: self.first.file }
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

    /// Whether this span begins a generation. Of the spans that start before it, `highest` reaches furthest in the
    /// current generation's binlog, and `latest` is the last source time of any.
    fn begins_generation(&self, highest: &Self, latest: Instant) -> bool {
        let is_later_yet_lower = self.earliest > latest && self.first < highest.last;
        if !is_later_yet_lower {
            return false;
        }
        // The connector reads the binlog in order, so what it saw first is the earlier part of the same binlog.
        let was_read_first = self.seen.zip(highest.seen).is_some_and(|(seen, highest_seen)| seen < highest_seen);
        if was_read_first {
            return false;
        }
        let is_another_server = self.lineage != highest.lineage;
        let fell_by_several_files = highest.last.file - self.first.file > 1;
        let follows_long_pause = self.earliest > latest.plus(LONGEST_OVERLAP);
        is_another_server || fell_by_several_files || follows_long_pause
    }
}

/// What spans must have in common to be merged.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SpanGroup {
    streamed: bool,
    lineage: u32,
    file: u32,
}

/// The boundary between two generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Restart {
    /// The latest source time of the old generation's streamed events.
    last_old: Instant,
    /// The earliest source time of the new generation's streamed events.
    first_new: Instant,
    /// The lowest coordinate of the span that began the new generation.
    first_coordinate: Coordinate,
}

impl Restart {
    /// Whether an event is on the new side of this restart.
    fn precedes(&self, coordinate: Coordinate, time: Instant) -> bool {
        if time >= self.first_new {
            return true;
        }
        // Between the two generations' streamed events, as a snapshot read may be, the coordinate decides.
        time > self.last_old && coordinate <= self.first_coordinate
    }
}

/// The restarts of one source's binlog, in order of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Generations {
    restarts: Vec<Restart>,
}

impl Generations {
    /// Finds the restarts. One shows as a span that is later than all before it, and yet stands lower in the binlog.
    pub fn infer(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.streamed && !span.first.is_blank()).collect();
        spans.sort_unstable_by_key(|span| (span.earliest, span.first, span.last, span.seen));
        let Some(mut highest) = spans.first().copied() else { return Self::default() };
        let mut latest = highest.latest;
        let mut restarts = Vec::new();
        for span in spans {
            if span.begins_generation(&highest, latest) {
                restarts.push(Restart { last_old: latest, first_new: span.earliest, first_coordinate: span.first });
                highest = span;
            } else if span.last > highest.last {
                highest = span;
            }
            latest = latest.max(span.latest);
        }
        Self { restarts }
    }

    /// The position of an event with this coordinate and source time.
    pub fn position(&self, coordinate: Coordinate, time: Instant) -> Position {
        let restarts_before = self.restarts.iter().take_while(|restart| restart.precedes(coordinate, time)).count();
        Position { generation: restarts_before as u32, coordinate }
    }

    /// A lower and an upper bound on the positions of a span's events. No event need stand at either.
    pub fn bounds(&self, span: &Span) -> (Position, Position) {
        // An earlier time and a higher coordinate both speak for an older generation.
        let oldest = self.position(span.last, span.earliest).generation;
        let newest = self.position(span.first, span.latest).generation;
        let lower = Position { generation: oldest, coordinate: span.first };
        let upper = Position { generation: newest, coordinate: span.last };
        (lower, upper)
    }

    /// When each generation after the first began.
    pub fn starts(&self) -> impl Iterator<Item = Instant> + '_ {
        self.restarts.iter().map(|restart| restart.first_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instant::SECOND;

    /// The generation of each event. Events are given as (server, file, pos, source seconds, connector seconds).
    fn generations(events: &[(u32, u32, u64, i64, i64)]) -> Vec<u32> {
        let mut spans = Vec::new();
        for &(server, file, pos, time, seen) in events {
            let at = Coordinate { file, pos, row: 0 };
            spans.push(Span::of_event(server, at, Instant(time * SECOND), Some(Instant(seen * SECOND)), true));
        }
        let [merged, apart] = [Span::merge(spans.clone()), spans.iter().rev().copied().collect()].map(|summaries| {
            let generations = Generations::infer(summaries);
            spans.iter().map(|span| generations.position(span.first, span.earliest).generation).collect::<Vec<_>>()
        });
        assert_eq!(merged, apart, "the grouping of events into files changed the result");
        merged
    }

    #[test]
    fn lower_coordinates_at_a_later_time_start_a_generation() {
        assert_eq!(generations(&[(1, 900, 4, 10, 10), (1, 2, 4, 500, 500), (1, 901, 4, 600, 600)]), [0, 1, 1]);
        assert_eq!(generations(&[(1, 3, 900, 10, 10), (2, 3, 4, 20, 20)]), [0, 1]);
        assert_eq!(generations(&[(1, 3, 900, 10, 10), (1, 3, 4, 9000, 9000)]), [0, 1]);
    }

    #[test]
    fn overlapping_transactions_start_no_generation() {
        assert_eq!(generations(&[(1, 1, 100, 10, 10), (1, 1, 200, 13, 13), (1, 2, 4, 10, 10)]), [0, 0, 0]);
        assert_eq!(generations(&[(1, 1, 200, 9000, 9000), (1, 5, 4, 10, 9500)]), [0, 0]);
    }
}
