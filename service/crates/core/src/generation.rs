//! Finds where the binlog's coordinates restarted, from summaries that do not depend on the order of arrival.

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::instant::HOUR;
use crate::position::{Coordinate, Position};

/// Statement times run backwards when transactions overlap. On one server, coordinates that fall within a file or by
/// one file are taken for a restart only after a pause this long.
const LONGEST_OVERLAP: i64 = HOUR;

/// A run of events in one binlog file of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// Tells servers apart: a checksum of the server id and the binlog's base name.
    pub lineage: u32,
    pub first: Coordinate,
    pub last: Coordinate,
    pub earliest: Instant,
    pub latest: Instant,
    /// When the connector first saw one of the events, by its own clock.
    pub seen: Option<Instant>,
    /// Snapshot reads carry the connector's clock, and so are no evidence of a restart.
    pub streamed: bool,
}

impl Span {
    pub fn of_event(lineage: u32, at: Coordinate, time: Instant, seen: Option<Instant>, streamed: bool) -> Self {
        Self { lineage, first: at, last: at, earliest: time, latest: time, seen, streamed }
    }

    /// Joins spans that continue each other, and keeps apart what a restart might separate.
    pub fn merge(mut spans: Vec<Self>) -> Vec<Self> {
        let group = |span: &Self| (span.streamed, span.lineage, span.first.file);
        spans.sort_by_key(|span| (group(span), span.earliest));
        spans.dedup_by(|next, span| {
            let fell_back = next.first < span.last && next.earliest > span.latest.plus(LONGEST_OVERLAP);
            if group(next) != group(span) || fell_back {
                return false;
            }
            span.first = span.first.min(next.first);
            span.last = span.last.max(next.last);
            span.latest = span.latest.max(next.latest);
            span.seen = span.seen.into_iter().chain(next.seen).min();
            true
        });
        spans
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Restart {
    last_old: Instant,
    first_new: Instant,
    first_coordinate: Coordinate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Generations {
    restarts: Vec<Restart>,
}

impl Generations {
    /// A restart is a span that is later than all before it, and yet stands lower in the binlog.
    pub fn infer(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.streamed && !span.first.is_blank()).collect();
        spans.sort_unstable_by_key(|span| (span.earliest, span.first, span.last, span.seen));
        let mut restarts = Vec::new();
        let Some(mut highest) = spans.first().copied() else { return Self::default() };
        let mut latest = highest.latest;
        for span in spans {
            let restarted = span.earliest > latest && span.first < highest.last && {
                let read_earlier = span.seen.zip(highest.seen).is_some_and(|(new, old)| new < old);
                let far = highest.last.file - span.first.file > 1 || span.earliest > latest.plus(LONGEST_OVERLAP);
                !read_earlier && (far || span.lineage != highest.lineage)
            };
            if restarted {
                restarts.push(Restart { last_old: latest, first_new: span.earliest, first_coordinate: span.first });
            }
            if restarted || span.last > highest.last {
                highest = span;
            }
            latest = latest.max(span.latest);
        }
        Self { restarts }
    }

    pub fn position(&self, coordinate: Coordinate, time: Instant) -> Position {
        let passed = |restart: &&Restart| {
            time >= restart.first_new || (time > restart.last_old && coordinate <= restart.first_coordinate)
        };
        Position { generation: self.restarts.iter().take_while(passed).count() as u32, coordinate }
    }

    /// Bounds on the positions of a span's events.
    pub fn bounds(&self, span: &Span) -> (Position, Position) {
        let lowest = self.position(span.last, span.earliest).generation;
        let highest = self.position(span.first, span.latest).generation;
        (
            Position { generation: lowest, coordinate: span.first },
            Position { generation: highest, coordinate: span.last },
        )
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

    /// Events as (server, file, pos, source seconds, connector seconds).
    fn generations(events: &[(u32, u32, u64, i64, i64)]) -> Vec<u32> {
        let span = |&(server, file, pos, time, seen): &(u32, u32, u64, i64, i64)| {
            Span::of_event(server, (file, pos, 0).into(), Instant(time * SECOND), Some(Instant(seen * SECOND)), true)
        };
        let of =
            |found: Generations| events.iter().map(span).map(move |s| found.position(s.first, s.earliest).generation);
        let merged = of(Generations::infer(Span::merge(events.iter().map(span).collect())));
        let apart = of(Generations::infer(events.iter().rev().map(span)));
        assert!(merged.clone().eq(apart), "the grouping of events into files changed the result");
        merged.collect()
    }

    #[test]
    fn lower_coordinates_at_a_later_time_start_a_generation() {
        assert_eq!(generations(&[(1, 900, 4, 10, 10), (1, 2, 4, 500, 500), (1, 901, 4, 600, 600)]), [0, 1, 1]);
        assert_eq!(generations(&[(1, 3, 900, 10, 10), (2, 3, 4, 20, 20)]), [0, 1]);
        assert_eq!(generations(&[(1, 3, 900, 10, 10), (1, 3, 4, 9000, 9000)]), [0, 1]);
    }

    #[test]
    fn overlapping_transactions_do_not() {
        assert_eq!(generations(&[(1, 1, 100, 10, 10), (1, 1, 200, 13, 13), (1, 2, 4, 10, 10)]), [0, 0, 0]);
        assert_eq!(generations(&[(1, 1, 200, 9000, 9000), (1, 5, 4, 10, 9500)]), [0, 0]);
    }
}
