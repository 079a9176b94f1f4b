//! Finds where the connector began anew, and which changes it may have missed by that.
//!
//! A connector with no offset takes a snapshot of the schema, and follows the binlog from there on. Whatever lies
//! between that position and the last event that it had sent is lost.

use snapflight_core::Instant;
use snapflight_core::generation::Generations;
use snapflight_core::instant::MINUTE;
use snapflight_core::position::{Coordinate, Position};

use crate::log::{Snapshot, State};

/// Nothing records when a connector stopped. On a quiet source, it is assumed to have gone on for this long.
const ASSUMED_AFTERLIFE: i64 = MINUTE;
/// A source was quiet if no more of the binlog than this was missed.
const QUIET_BINLOG_BYTES: u64 = 64 << 10;
/// The clocks of the connector and of the source are taken to differ by no more than this.
const CLOCK_SKEW: i64 = MINUTE;

/// A snapshot that a connector took before it began to read the binlog.
#[derive(Clone, Copy)]
pub struct ConnectorStart<'a> {
    pub snapshot: &'a Snapshot,
    pub position: Position,
}

/// The time ahead of a connector's start of which the changes may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// The last instant at which the connector is known to have followed the binlog.
    pub last_sign: Instant,
    pub from: Instant,
    pub until: Instant,
}

/// A point that the connector is known to have reached.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sign {
    time: Instant,
    /// Where the very last event stood, if that is known.
    coordinate: Option<Coordinate>,
}

/// The connector's starts, in log order.
pub fn connector_starts<'a>(state: &'a State, generations: &Generations) -> Vec<ConnectorStart<'a>> {
    let snapshots = state.snapshots.taken.iter().filter(|snapshot| is_start(snapshot, state));
    let mut starts: Vec<_> =
        snapshots.map(|snapshot| ConnectorStart { snapshot, position: position_of(snapshot, generations) }).collect();
    starts.sort_by_key(|start| start.position);
    starts
}

pub fn position_of(snapshot: &Snapshot, generations: &Generations) -> Position {
    generations.position(snapshot.coordinate, snapshot.began)
}

/// Whether a snapshot was taken at a start, and not on a signal while the binlog was being read.
pub fn is_start(snapshot: &Snapshot, state: &State) -> bool {
    if snapshot.opened.is_some() {
        return true;
    }
    // This source's starts come with statements on databases, and this snapshot's statements have none among them.
    let lacks_usual_opening =
        snapshot.has_definitions && state.snapshots.taken.iter().any(|other| other.opened.is_some());
    snapshot.lacks_server && !lacks_usual_opening
}

impl ConnectorStart<'_> {
    /// Whether the start read no rows. Rows at its position are then those of a blocking snapshot.
    pub fn read_no_rows(&self) -> bool {
        let Snapshot { ended_without_rows, opened, .. } = *self.snapshot;
        self.snapshot.tables.is_empty() || ended_without_rows.is_some_and(|ended| Some(ended) >= opened)
    }

    /// The time of the last event that is older than the start, and yet stands after it. There is one where the
    /// binlog has restarted, until an event of the new binlog shows that.
    pub fn last_misplaced_event(&self, state: &State, generations: &Generations) -> Option<Instant> {
        let before_start = self.snapshot.began.plus(-CLOCK_SKEW);
        let older = state.spans.streamed_before(before_start);
        older.filter(|span| *generations.bounds(span).end() > self.position).map(|span| span.latest).max()
    }

    /// Whether the connector went on to read the binlog before `next`, which it does only after a whole snapshot.
    pub fn led_to_streaming(&self, next: Option<&Self>, state: &State, generations: &Generations) -> bool {
        let Some(next) = next else {
            let mut streamed = state.spans.iter().rev().filter(|span| span.streamed && !span.first.is_blank());
            return streamed.any(|span| *generations.bounds(span).end() >= self.position);
        };
        let Some(last) = next.snapshot.last_streamed else { return false };
        last.time.is_some_and(|time| generations.position(last.coordinate, time) >= self.position)
    }

    /// What was missed ahead of this start. `None` if nothing shows that a connector ran before it.
    pub fn outage(&self, previous: Option<&Self>, state: &State, generations: &Generations) -> Option<Outage> {
        let streamed =
            state.spans.that_may_precede(self.position).filter(|span| span.streamed && !span.first.is_blank());
        let of_spans = streamed.filter_map(|span| {
            let positions = generations.bounds(span);
            // A span that reaches beyond the start says only that the connector ran when the span began.
            let time = if *positions.end() < self.position { span.latest } else { span.earliest };
            (*positions.start() < self.position).then_some(Sign { time, coordinate: None })
        });
        let searched = self.snapshot.last_streamed;
        let of_search = searched.and_then(|last| Some(Sign { time: last.time?, coordinate: Some(last.coordinate) }));
        let of_previous =
            previous.map(|start| Sign { time: start.snapshot.began, coordinate: Some(start.snapshot.coordinate) });
        let misplaced = self.last_misplaced_event(state, generations).map(|time| Sign { time, coordinate: None });
        let last_sign = of_spans.chain(of_search).chain(of_previous).chain(misplaced).max()?;
        Some(outage_between(last_sign, self.snapshot.coordinate, self.snapshot.began))
    }
}

fn outage_between(last_sign: Sign, start: Coordinate, began: Instant) -> Outage {
    let missed_little = last_sign
        .coordinate
        .is_some_and(|last| last.file == start.file && start.pos.abs_diff(last.pos) <= QUIET_BINLOG_BYTES);
    let was_quiet = missed_little && last_sign.time.plus(2 * ASSUMED_AFTERLIFE) <= began;
    let until = began.plus(-1);
    let from = last_sign.time.plus(if was_quiet { ASSUMED_AFTERLIFE } else { 1 });
    Outage { last_sign: last_sign.time, from: from.min(until), until }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outage_from(missed_bytes: u64, silence: i64) -> Instant {
        let last_sign = Sign { time: Instant(0), coordinate: Some((1, 100, 0).into()) };
        outage_between(last_sign, (1, 100 + missed_bytes, 0).into(), Instant(silence)).from
    }

    #[test]
    fn an_outage_follows_the_last_event_at_once_unless_the_source_was_quiet() {
        assert_eq!(outage_from(1 << 20, 10 * MINUTE), Instant(1));
        assert_eq!(outage_from(500, MINUTE), Instant(1));
        assert_eq!(outage_from(500, 10 * MINUTE), Instant(MINUTE));
    }
}
