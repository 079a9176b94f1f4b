//! Which base serves an instant, and why none does.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::instant::Instant;

/// A whole state of the table, from which its log is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Base {
    /// The start of the window within which the base was read. Events from this effective time on are replayed.
    pub replay_from: Instant,
    /// The end of that window, which is the first instant that the base serves.
    pub usable_from: Instant,
    pub provenance: Provenance,
}

impl Base {
    /// The first instant at which a discontinuity bears on this base.
    pub fn exposed_from(&self) -> Instant {
        match self.provenance {
            // A table may be dropped and created within one tick of the source's clock.
            Provenance::Empty | Provenance::Renamed(_) => self.replay_from.plus(1),
            Provenance::Export(_) | Provenance::PresumedEmpty | Provenance::Snapshot(_) => self.replay_from,
        }
    }
}

/// Where a base's rows come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Provenance {
    /// The table's export with this index.
    Export(usize),
    /// An empty table, as the log shows: it was created, or a snapshot of it follows.
    Empty,
    /// An empty table, for want of anything that says otherwise.
    PresumedEmpty,
    /// Another table's rows, taken over by the rename with this index.
    Renamed(usize),
    /// The rows of the whole snapshot with this index, which lie in the log. A connector took it, or the table is a
    /// managed one and its rows were written down.
    Snapshot(usize),
}

/// A point past which the log alone does not give the table's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discontinuity {
    pub at: Instant,
    /// The last instant that the discontinuity concerns. A base that replays from later on is clear of it.
    pub until: Instant,
    /// What happened, as a clause that a refusal continues with "at" and the instant.
    pub reason: Arc<str>,
}

/// Consecutive instants that can be served. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServedRange {
    pub first: Instant,
    pub last: Instant,
}

/// A table's bases and discontinuities, each in order of time.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    bases: Vec<Base>,
    discontinuities: Vec<Discontinuity>,
    /// For each discontinuity, the last instant that it or any before it concerns.
    concerned_until: Vec<Instant>,
}

impl Timeline {
    pub fn new(mut bases: Vec<Base>, mut discontinuities: Vec<Discontinuity>) -> Self {
        bases.sort_by_key(|base| (base.usable_from, base.replay_from));
        discontinuities.sort_by_key(|discontinuity| discontinuity.at);
        let mut until = Instant::MIN;
        let running_maximum = |discontinuity: &Discontinuity| {
            until = until.max(discontinuity.until);
            until
        };
        let concerned_until = discontinuities.iter().map(running_maximum).collect();
        Self { bases, discontinuities, concerned_until }
    }

    /// The bases in the order in which they become usable. The other methods' indexes refer to this order.
    pub fn bases(&self) -> &[Base] {
        &self.bases
    }

    /// The last instant for which base `index` is the newest.
    pub fn last_instant(&self, index: usize) -> Instant {
        self.bases.get(index + 1).map_or(Instant::MAX, |next| next.usable_from.plus(-1))
    }

    /// The index of the base that serves `instant`. Only the newest usable base can, and only up to a discontinuity.
    pub fn base_at(&self, instant: Instant) -> Option<usize> {
        let index = self.newest_usable(instant)?;
        let crosses_discontinuity = self.first_discontinuity(index).is_some_and(|first| first.at <= instant);
        if crosses_discontinuity {
            return None;
        }
        Some(index)
    }

    /// Chooses like [`Self::base_at`], and gives the reason for a refusal. That mentions no range after `ceiling`.
    pub fn choose(&self, instant: Instant, ceiling: Instant) -> Result<usize> {
        self.base_at(instant).ok_or_else(|| self.refusal(instant, ceiling))
    }

    /// The time ranges that can be served up to `ceiling`.
    pub fn ranges(&self, ceiling: Instant) -> Vec<ServedRange> {
        let mut ranges: Vec<ServedRange> = Vec::new();
        for (index, base) in self.bases.iter().enumerate() {
            let continuous_until = self.first_discontinuity(index).map_or(Instant::MAX, |first| first.at.plus(-1));
            let last = self.last_instant(index).min(continuous_until).min(ceiling);
            let serves_nothing = last < base.usable_from;
            if serves_nothing {
                continue;
            }
            match ranges.last_mut() {
                Some(previous) if previous.last.plus(1) == base.usable_from => previous.last = last,
                _ => ranges.push(ServedRange { first: base.usable_from, last }),
            }
        }
        ranges
    }

    /// The index of the newest base that is usable at `instant`, whatever discontinuities follow it.
    fn newest_usable(&self, instant: Instant) -> Option<usize> {
        self.bases.partition_point(|base| base.usable_from <= instant).checked_sub(1)
    }

    /// The first discontinuity that a replay on base `index` would meet.
    fn first_discontinuity(&self, index: usize) -> Option<&Discontinuity> {
        let exposed_from = self.bases[index].exposed_from();
        self.discontinuities.get(self.concerned_until.partition_point(|until| *until < exposed_from))
    }

    fn refusal(&self, instant: Instant, ceiling: Instant) -> Error {
        let cause = self.refusal_cause(instant);
        let ranges: Vec<String> = self.ranges(ceiling).into_iter().map(describe_range).collect();
        let remedy = if ranges.is_empty() {
            "no instant can be served until it has a complete export".to_owned()
        } else {
            format!("ask for an instant {}", ranges.join(" or "))
        };
        ErrorKind::OutOfRange.error(format!("cannot be served at {instant}: {cause}; {remedy}"))
    }

    fn refusal_cause(&self, instant: Instant) -> String {
        if let Some(index) = self.newest_usable(instant)
            && let Some(discontinuity) = self.first_discontinuity(index)
        {
            return format!("{} at {}", discontinuity.reason, discontinuity.at);
        }
        let starts_with_log = self.bases.first().is_some_and(|base| !matches!(base.provenance, Provenance::Export(_)));
        if starts_with_log {
            return "that is before its log begins".to_owned();
        }
        "that is before its first complete export".to_owned()
    }
}

fn describe_range(ServedRange { first, last }: ServedRange) -> String {
    if last == Instant::MAX { format!("from {first} on") } else { format!("from {first} to {last}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline() -> Timeline {
        let export = |index, start, end| Base {
            replay_from: Instant(start),
            usable_from: Instant(end),
            provenance: Provenance::Export(index),
        };
        let swap = Discontinuity { at: Instant(195), until: Instant(195), reason: "it was replaced".into() };
        Timeline::new(vec![export(2, 290, 300), export(0, 90, 100), export(1, 190, 200)], vec![swap])
    }

    #[test]
    fn an_export_serves_from_the_end_of_its_window_until_a_discontinuity() {
        let bases = [99, 100, 194, 195, 250, 300].map(|instant| timeline().base_at(Instant(instant)));
        assert_eq!(bases, [None, Some(0), Some(0), None, None, Some(2)]);
        assert_eq!(
            timeline().ranges(Instant::MAX),
            [
                ServedRange { first: Instant(100), last: Instant(194) },
                ServedRange { first: Instant(300), last: Instant::MAX }
            ]
        );
    }

    #[test]
    fn a_refusal_gives_the_ranges_up_to_the_ceiling() {
        let message = timeline().choose(Instant(5), Instant(150)).unwrap_err().message;
        assert!(message.ends_with("from 1970-01-01T00:00:00.0001Z to 1970-01-01T00:00:00.00015Z"), "{message}");
    }
}
