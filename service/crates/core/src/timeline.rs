//! Which base serves an instant, and why none does.

use crate::{Error, ErrorKind, Instant, Result};

/// A state of the table from which its log is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Base {
    /// Events from this effective time on are replayed (`lo`).
    pub replay_from: Instant,
    /// The first instant that it serves (`hi`).
    pub usable_from: Instant,
    pub origin: Provenance,
}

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
}

/// A point past which the log alone does not give the table's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discontinuity {
    pub at: Instant,
    /// The last instant that it concerns. A base that replays from later on is clear of it.
    pub until: Instant,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    bases: Vec<Base>,
    breaks: Vec<Discontinuity>,
}

impl Timeline {
    pub fn new(mut bases: Vec<Base>, mut breaks: Vec<Discontinuity>) -> Self {
        bases.sort_by_key(|base| (base.usable_from, base.replay_from));
        breaks.sort_by_key(|item| item.at);
        Self { bases, breaks }
    }

    pub fn bases(&self) -> &[Base] {
        &self.bases
    }

    /// The last instant for which base `index` is the newest.
    pub fn last_instant(&self, index: usize) -> Instant {
        self.bases.get(index + 1).map_or(Instant::MAX, |next| next.usable_from.plus(-1))
    }

    /// The first break that base `index` would have to replay.
    fn break_after(&self, index: usize) -> Option<&Discontinuity> {
        let base = &self.bases[index];
        // A table may be dropped and created within one tick of the source's clock.
        let from = base.replay_from.plus(i64::from(matches!(base.origin, Provenance::Empty | Provenance::Renamed(_))));
        self.breaks.iter().find(|item| item.until >= from)
    }

    /// The index of the base that serves `instant`.
    pub fn base_at(&self, instant: Instant) -> Option<usize> {
        let index = self.bases.partition_point(|base| base.usable_from <= instant).checked_sub(1)?;
        self.break_after(index).is_none_or(|item| instant < item.at).then_some(index)
    }

    /// As [`Self::base_at`], with the reason for a refusal. It mentions nothing after `ceiling`.
    pub fn choose(&self, instant: Instant, ceiling: Instant) -> Result<usize> {
        self.base_at(instant).ok_or_else(|| self.refusal(instant, ceiling))
    }

    fn refusal(&self, instant: Instant, ceiling: Instant) -> Error {
        let newest = self.bases.partition_point(|base| base.usable_from <= instant).checked_sub(1);
        let cause = match newest.and_then(|index| self.break_after(index)) {
            Some(item) => format!("{} at {}", item.reason, item.at),
            None if self.bases.first().is_some_and(|base| !matches!(base.origin, Provenance::Export(_))) => {
                "that is before its log begins".to_owned()
            }
            None => "that is before its first complete export".to_owned(),
        };
        let spell = |&(from, to): &(Instant, Instant)| match to {
            Instant::MAX => format!("from {from} on"),
            _ => format!("from {from} to {to}"),
        };
        let ranges: Vec<String> = self.ranges(ceiling).iter().map(spell).collect();
        let remedy = match ranges[..] {
            [] => "no instant can be served until it has a complete export".to_owned(),
            _ => format!("ask for an instant {}", ranges.join(" or ")),
        };
        ErrorKind::OutOfRange.error(format!("cannot be served at {instant}: {cause}; {remedy}"))
    }

    /// The stretches that can be served, both ends inclusive, up to `ceiling`.
    pub fn ranges(&self, ceiling: Instant) -> Vec<(Instant, Instant)> {
        let mut ranges: Vec<(Instant, Instant)> = Vec::new();
        for (index, base) in self.bases.iter().enumerate() {
            let unbroken = self.break_after(index).map_or(Instant::MAX, |item| item.at.plus(-1));
            let to = self.last_instant(index).min(unbroken).min(ceiling);
            match ranges.last_mut() {
                _ if to < base.usable_from => {}
                Some((_, end)) if end.plus(1) == base.usable_from => *end = to,
                _ => ranges.push((base.usable_from, to)),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeline() -> Timeline {
        let export = |index, lo, hi| Base {
            replay_from: Instant(lo),
            usable_from: Instant(hi),
            origin: Provenance::Export(index),
        };
        let swap = Discontinuity { at: Instant(195), until: Instant(195), reason: "it was replaced".into() };
        Timeline::new(vec![export(2, 290, 300), export(0, 90, 100), export(1, 190, 200)], vec![swap])
    }

    #[test]
    fn an_export_serves_from_the_end_of_its_window_until_a_break() {
        let bases = [99, 100, 194, 195, 250, 300].map(|instant| timeline().base_at(Instant(instant)));
        assert_eq!(bases, [None, Some(0), Some(0), None, None, Some(2)]);
        assert_eq!(timeline().ranges(Instant::MAX), [(Instant(100), Instant(194)), (Instant(300), Instant::MAX)]);
    }

    #[test]
    fn a_refusal_gives_the_ranges_up_to_the_ceiling() {
        let message = timeline().choose(Instant(5), Instant(150)).unwrap_err().message;
        assert!(message.ends_with("from 1970-01-01T00:00:00.0001Z to 1970-01-01T00:00:00.00015Z"), "{message}");
    }
}
