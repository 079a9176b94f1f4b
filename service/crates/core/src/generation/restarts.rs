//! Finds where the binlog's coordinates restarted, from summaries that do not depend on the order of arrival.
//!
//! Coordinates restart after a restore or a failover, for example. Each restart begins a new generation.

use std::ops::RangeInclusive;

use super::span::{LONGEST_OVERLAP, Span};
use super::wraps::Wraps;
use crate::instant::Instant;
use crate::position::{Coordinate, Position};

/// Whether `span` begins a generation. Of the spans that start before it, `highest` reaches furthest in the
/// current generation's binlog, and `latest` is the last source time of any.
fn begins_generation(span: &Span, highest: &Span, latest: Instant) -> bool {
    let is_later_yet_lower = span.earliest > latest && span.first < highest.last;
    if !is_later_yet_lower {
        return false;
    }
    // The connector reads the binlog in order, so what it saw first is the earlier part of the same binlog.
    let was_read_first = span.seen.zip(highest.seen).is_some_and(|(seen, highest_seen)| seen < highest_seen);
    if was_read_first {
        return false;
    }
    let is_another_server = span.server != highest.server;
    let fell_by_several_files = highest.last.file - span.first.file > 1;
    let follows_long_pause = span.earliest > latest.plus(LONGEST_OVERLAP);
    is_another_server || fell_by_several_files || follows_long_pause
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
    wraps: Wraps,
}

impl Generations {
    /// Finds the restarts. One shows as a span that is later than all before it, and yet stands lower in the binlog.
    pub fn infer(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.streamed && !span.first.is_blank()).collect();
        let wraps = Wraps::find(&spans);
        for span in &mut spans {
            *span = wraps.unwrap_span(span);
        }
        spans.sort_unstable_by_key(|span| (span.earliest, span.first, span.last, span.seen));
        let Some(mut highest) = spans.first().copied() else { return Self::default() };
        let mut latest = highest.latest;
        let mut restarts = Vec::new();
        for span in spans {
            if begins_generation(&span, &highest, latest) {
                restarts.push(Restart { last_old: latest, first_new: span.earliest, first_coordinate: span.first });
                highest = span;
            } else if span.last > highest.last {
                highest = span;
            }
            latest = latest.max(span.latest);
        }
        Self { restarts, wraps }
    }

    /// The position of an event with this coordinate and source time.
    pub fn position(&self, coordinate: Coordinate, time: Instant) -> Position {
        self.position_of_unwrapped(self.wraps.unwrap_coordinate(coordinate, time), time)
    }

    fn position_of_unwrapped(&self, coordinate: Coordinate, time: Instant) -> Position {
        let restarts_before = self.restarts.iter().take_while(|restart| restart.precedes(coordinate, time)).count();
        Position { generation: restarts_before as u32, coordinate }
    }

    /// A lower and an upper bound on the positions of a span's events. No event need stand at either.
    pub fn bounds(&self, span: &Span) -> RangeInclusive<Position> {
        let span = self.wraps.unwrap_span(span);
        // An earlier time and a higher coordinate both speak for an older generation.
        let oldest = self.position_of_unwrapped(span.last, span.earliest).generation;
        let newest = self.position_of_unwrapped(span.first, span.latest).generation;
        let lower = Position { generation: oldest, coordinate: span.first };
        let upper = Position { generation: newest, coordinate: span.last };
        lower..=upper
    }

    /// The times within which a wrap of offsets leaves the order of events in doubt.
    pub fn unordered_times(&self) -> &[RangeInclusive<Instant>] {
        &self.wraps.unordered_times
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

    /// Events at these (pos, seconds) of one file, in the order in which they were read.
    fn of_one_file(events: &[(u64, i64)]) -> (Generations, Vec<Position>) {
        let span = |&(pos, time): &(u64, i64)| Span::of_event(1, (7, pos, 0).into(), Instant(time), None, true);
        let spans: Vec<Span> = events.iter().map(span).collect();
        let generations = Generations::infer(Span::merge(Span::merge(spans.clone())));
        let positions = spans.iter().map(|span| generations.position(span.first, span.earliest)).collect();
        (generations, positions)
    }

    #[test]
    fn offsets_that_wrap_keep_their_order() {
        for later in [20, 21] {
            let (generations, positions) = of_one_file(&[(400, 10), (4_294_967_000, 20), (300, later), (900, 30)]);
            assert!(positions.is_sorted() && positions[3].generation == 0, "{positions:?}");
            assert!(generations.unordered_times().is_empty());
        }
    }

    #[test]
    fn a_transaction_that_passes_its_own_start_has_no_known_order() {
        let (generations, _) = of_one_file(&[(400, 20), (4_294_967_000, 20), (300, 20), (900, 20)]);
        assert_eq!(generations.unordered_times(), [Instant(20)..=Instant(20)]);
    }
}
