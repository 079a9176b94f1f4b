//! A table's segments in log order, which a later version of the log extends and a read searches.

use std::collections::HashSet;
use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;

use super::positioned::PositionedSegment;
use crate::log::{Segment, SegmentList, SharedList};

/// Segments in the order of their first positions, and else in that of their arrival.
#[derive(Clone, Default)]
pub struct OrderedSegments {
    entries: SharedList<Entry>,
}

#[derive(Clone)]
struct Entry {
    positioned: PositionedSegment,
    so_far: Extent,
}

/// What a segment and all before it come to. Each bound moves only one way along the list, which allows searching.
#[derive(Clone, Copy)]
struct Extent {
    last: Position,
    earliest: Instant,
    latest: Instant,
    /// By how much, at most, a segment's earliest time lies before the latest time so far, in microseconds.
    greatest_lag: i64,
    has_snapshot: bool,
}

impl OrderedSegments {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &PositionedSegment> + Clone {
        self.entries.iter().map(|entry| &entry.positioned)
    }

    pub fn first(&self) -> Option<&PositionedSegment> {
        self.entries.get(0).map(|entry| &entry.positioned)
    }

    /// The earliest source time of any event.
    pub fn earliest(&self) -> Option<Instant> {
        self.extent().map(|extent| extent.earliest)
    }

    /// The latest source time of any event.
    pub fn latest(&self) -> Option<Instant> {
        self.extent().map(|extent| extent.latest)
    }

    /// A bound on the positions of all events.
    pub fn last_position(&self) -> Option<Position> {
        self.extent().map(|extent| extent.last)
    }

    /// Whether any segment holds rows of a consistent snapshot.
    pub fn has_snapshot(&self) -> bool {
        self.extent().is_some_and(|extent| extent.has_snapshot)
    }

    fn extent(&self) -> Option<Extent> {
        self.entries.last().map(|entry| entry.so_far)
    }

    /// The segments that have an event at `time` or later.
    pub fn reaching_time(&self, time: Instant) -> impl Iterator<Item = &PositionedSegment> {
        let start = self.entries.partition_point(|_, entry| entry.so_far.latest < time);
        self.entries.range(start..).map(|entry| &entry.positioned).filter(move |segment| segment.latest >= time)
    }

    /// The segments that may have an event at `start..=end`.
    pub fn overlapping(&self, start: Position, end: Position) -> impl Iterator<Item = &PositionedSegment> {
        let first = self.entries.partition_point(|_, entry| entry.so_far.last < start);
        let candidates = self.entries.range(first..).map(|entry| &entry.positioned);
        candidates.take_while(move |segment| segment.first <= end).filter(move |segment| segment.last >= start)
    }

    /// The last position of the segments that have an event at `time` or earlier.
    pub fn last_position_until(&self, time: Instant) -> Option<Position> {
        let reach = time.plus(self.extent()?.greatest_lag);
        let end = self.entries.partition_point(|_, entry| entry.so_far.latest <= reach);
        let mut last = None;
        for entry in self.entries.range(..end).rev() {
            if Some(entry.so_far.last) <= last {
                break;
            }
            if entry.positioned.earliest <= time {
                last = last.max(Some(entry.positioned.last));
            }
        }
        last
    }

    /// The segments that begin ahead of `end`.
    pub(super) fn starting_before(&self, end: Position) -> Self {
        let mut earlier = self.clone();
        earlier.keep_those_before(end);
        earlier
    }

    /// Takes off the segments that begin at `end` or later, and returns them in order.
    fn keep_those_before(&mut self, end: Position) -> Vec<PositionedSegment> {
        let mut taken_off = Vec::new();
        while self.entries.last().is_some_and(|entry| entry.positioned.first >= end) {
            taken_off.extend(self.entries.pop().map(|entry| entry.positioned));
        }
        taken_off.reverse();
        taken_off
    }

    /// Turns the order of the segments in `from` into that of those in `to`. Only what lies behind the first segment
    /// that has come or gone is ordered anew.
    pub(super) fn update(&mut self, from: &SegmentList, to: &SegmentList, generations: &Generations) {
        let place = |segment: &Arc<Segment>| PositionedSegment::new(segment, generations);
        let gone: Vec<PositionedSegment> = from.beyond_shared_start(to).filter_map(place).collect();
        let come: Vec<PositionedSegment> = to.beyond_shared_start(from).filter_map(place).collect();
        let Some(first_changed) = gone.iter().chain(&come).map(|segment| segment.first).min() else { return };

        let gone_ids: HashSet<&String> = gone.iter().map(|gone| &gone.segment.id).collect();
        let mut unordered = self.keep_those_before(first_changed);
        unordered.retain(|behind| !gone_ids.contains(&behind.segment.id));
        unordered.extend(come);
        unordered.sort_by_key(|segment| segment.first);
        unordered.into_iter().for_each(|segment| self.push(segment));
    }

    fn push(&mut self, positioned: PositionedSegment) {
        let earlier = self.extent().unwrap_or(Extent {
            last: positioned.last,
            earliest: positioned.earliest,
            latest: positioned.latest,
            greatest_lag: 0,
            has_snapshot: false,
        });
        let latest = earlier.latest.max(positioned.latest);
        let so_far = Extent {
            last: earlier.last.max(positioned.last),
            earliest: earlier.earliest.min(positioned.earliest),
            latest,
            greatest_lag: earlier.greatest_lag.max(latest.0.saturating_sub(positioned.earliest.0)),
            has_snapshot: earlier.has_snapshot || positioned.segment.has_snapshot,
        };
        self.entries.push(Entry { positioned, so_far });
    }
}

/// The segments must come in log order.
impl FromIterator<PositionedSegment> for OrderedSegments {
    fn from_iter<I: IntoIterator<Item = PositionedSegment>>(segments: I) -> Self {
        let mut ordered = Self::default();
        segments.into_iter().for_each(|segment| ordered.push(segment));
        ordered
    }
}

impl<'a> IntoIterator for &'a OrderedSegments {
    type Item = &'a PositionedSegment;
    type IntoIter = Box<dyn Iterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use snapflight_core::position::Coordinate;

    use super::*;

    /// A segment near `place` in the log. Its times and positions overlap those of its neighbours, or are far off.
    fn random_segment(random: &mut StdRng, id: usize, place: i64) -> Arc<Segment> {
        let mut near = || place - if random.random_bool(0.05) { random.random_range(0..=place) } else { 0 };
        let (time, pos) = (near(), near() as u64 + 1);
        let at = |pos| Coordinate { file: 1, pos, row: 0 };
        let span = serde_json::json!({
            "lineage": 0, "first": at(pos), "last": at(pos + random.random_range(0..4)), "streamed": true,
            "earliest": Instant(time), "latest": Instant(time + random.random_range(0..4)),
        });
        let segment = serde_json::json!({
            "id": id.to_string(), "table": snapflight_core::TableName::new("shop", "t"), "rows": 1, "file_bytes": 0,
            "checksum": 0, "image_bytes": 0, "spans": [span], "has_snapshot": false, "has_fractions": false,
            "fields": [], "key": [], "origins": [],
        });
        Arc::new(serde_json::from_value(segment).unwrap())
    }

    fn ids<'a>(segments: impl Iterator<Item = &'a PositionedSegment>) -> Vec<&'a str> {
        segments.map(|positioned| positioned.segment.id.as_str()).collect()
    }

    #[test]
    fn an_order_that_is_updated_from_any_version_answers_as_going_through_all_segments_does() {
        let generations = Generations::default();
        for seed in 0..20 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut versions = vec![SegmentList::default()];
            let mut from = SegmentList::default();
            let mut ordered = OrderedSegments::default();
            for id in 0..150 {
                // A version that follows an older one has lost segments, as one does after a compaction.
                let mut to = versions[versions.len().saturating_sub(3)..].choose(&mut random).unwrap().clone();
                to.push(&random_segment(&mut random, id, id as i64 / 2));
                ordered.update(&from, &to, &generations);

                let mut all: Vec<_> = to.iter().filter_map(|own| PositionedSegment::new(own, &generations)).collect();
                all.sort_by_key(|segment| segment.first);
                assert_eq!(ids(ordered.iter()), ids(all.iter()), "seed {seed}");
                let PositionedSegment { first, last, earliest: time, .. } = *all.choose(&mut random).unwrap();
                let until = all.iter().filter(|own| own.earliest <= time).map(|own| own.last).max();
                assert_eq!(ordered.last_position_until(time), until, "seed {seed}");
                assert_eq!(ids(ordered.reaching_time(time)), ids(all.iter().filter(|own| own.latest >= time)));
                let overlapping = all.iter().filter(|own| own.last >= first && own.first <= last);
                assert_eq!(ids(ordered.overlapping(first, last)), ids(overlapping), "seed {seed}");
                versions.push(to.clone());
                from = to;
            }
        }
    }
}
