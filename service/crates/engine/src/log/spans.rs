//! Where and when a source's events were in the binlog, kept so that a commit touches only its own binlog files.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use snapflight_core::Instant;
use snapflight_core::generation::{Generations, Span};
use snapflight_core::position::Position;

/// The merged spans of all of a source's events.
#[derive(Clone, Debug, Default)]
pub struct Spans {
    /// The spans by the number of their binlog file. Those of different files are never merged.
    by_file: OrdMap<u32, Arc<[Span]>>,
    streamed_ends: OrdSet<SpanEnd>,
    lifetimes: Lifetimes,
    generations: Arc<Generations>,
    /// The span that starts last, if it also reaches furthest in the binlog. What goes on from it is no restart.
    head: Option<Span>,
}

/// Says that a streamed span of a binlog file ends at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SpanEnd {
    latest: Instant,
    file: u32,
}

impl Spans {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Span> {
        self.by_file.values().flat_map(|spans| spans.iter())
    }

    /// The pointer stays the same for as long as the generations do.
    pub fn generations(&self) -> &Arc<Generations> {
        &self.generations
    }

    pub fn lifetimes(&self) -> &[Span] {
        self.lifetimes.spans()
    }

    /// The earliest source time of any event.
    pub fn earliest(&self) -> Option<Instant> {
        self.lifetimes().iter().map(|span| span.earliest).min()
    }

    /// The streamed spans that end at `time` or later.
    pub fn streamed_reaching(&self, time: Instant) -> impl Iterator<Item = &Span> {
        self.streamed_ends.range(SpanEnd { latest: time, file: 0 }..).flat_map(|end| self.ending_at(*end))
    }

    /// The streamed spans that end before `time`.
    pub fn streamed_before(&self, time: Instant) -> impl Iterator<Item = &Span> {
        self.streamed_ends.range(..SpanEnd { latest: time, file: 0 }).flat_map(|end| self.ending_at(*end))
    }

    /// Every span that starts ahead of `position`, and some others.
    pub fn that_may_precede(&self, position: Position) -> impl Iterator<Item = &Span> {
        let last_file = if position.generation == 0 { position.coordinate.file } else { u32::MAX };
        self.by_file.range(..=last_file).flat_map(|(_, spans)| spans.iter())
    }

    fn ending_at(&self, end: SpanEnd) -> impl Iterator<Item = &Span> {
        let of_file = self.by_file.get(&end.file).into_iter().flat_map(|spans| spans.iter());
        of_file.filter(move |span| span.streamed && span.latest == end.latest)
    }

    /// Merges spans in. The generations are inferred anew only if the binlog has done more than to go on.
    pub(super) fn extend<'a>(&mut self, spans: impl Iterator<Item = &'a Span>) {
        let mut added_by_file: BTreeMap<u32, Vec<Span>> = BTreeMap::new();
        for span in spans {
            self.lifetimes.widen(span);
            added_by_file.entry(span.first.file).or_default().push(*span);
        }
        let mut has_only_gone_on = true;
        for (file, added) in added_by_file {
            let known = self.by_file.get(&file).cloned().unwrap_or_default();
            let merged = Span::merge([&known[..], &added].concat());
            has_only_gone_on = has_only_gone_on && self.move_head(&known, &merged);
            for end in streamed_ends(&known) {
                self.streamed_ends.remove(&end);
            }
            self.streamed_ends.extend(streamed_ends(&merged));
            self.by_file.insert(file, merged.into());
        }
        if !has_only_gone_on {
            self.infer_generations();
        }
    }

    /// Follows one file's spans from `known` to `merged`. Returns false if that may bear on the generations.
    fn move_head(&mut self, known: &[Span], merged: &[Span]) -> bool {
        let only_in = |spans: &[Span], other: &[Span]| -> Vec<Span> {
            spans.iter().filter(|span| is_placed(span) && !other.contains(span)).copied().collect()
        };
        let gone = only_in(known, merged);
        let come = only_in(merged, known);
        if gone.is_empty() && come.is_empty() {
            return true;
        }
        let (Some(head), &[next]) = (self.head, &come[..]) else { return false };
        if merged.iter().any(Span::bears_on_wraps) {
            return false;
        }
        let is_head_grown = gone == [head] && next == Span { last: next.last, latest: next.latest, ..head };
        let follows_head = gone.is_empty() && next.earliest >= head.earliest && next.first > head.last;
        if is_head_grown || follows_head {
            self.head = Some(next);
        }
        is_head_grown || follows_head
    }

    fn infer_generations(&mut self) {
        let generations = Generations::infer(self.iter().copied());
        let placed = || self.iter().filter(|span| is_placed(span));
        let furthest = placed().map(|span| *generations.bounds(span).end()).max();
        let last_to_start = placed().max_by_key(|span| (span.earliest, span.first, span.last, span.seen));
        let is_head = |span: &&Span| !span.bears_on_wraps() && Some(*generations.bounds(span).end()) == furthest;
        self.head = last_to_start.filter(is_head).copied();
        if *self.generations != generations {
            self.generations = Arc::new(generations);
        }
    }
}

/// Whether a span says where the binlog stood at its time. Only such spans bear on the generations.
fn is_placed(span: &Span) -> bool {
    span.streamed && !span.first.is_blank()
}

fn streamed_ends(spans: &[Span]) -> impl Iterator<Item = SpanEnd> {
    spans.iter().filter(|span| span.streamed).map(|span| SpanEnd { latest: span.latest, file: span.first.file })
}

/// For each server and connector, one span around all of its streamed events, and one around its snapshots. Events
/// without coordinates are kept apart too.
#[derive(Clone, Debug, Default)]
pub(super) struct Lifetimes(Vec<Span>);

impl Lifetimes {
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    pub fn widen(&mut self, span: &Span) {
        let writer = |span: &Span| (span.server, span.connector, span.streamed, span.first.is_blank());
        let Some(lifetime) = self.0.iter_mut().find(|lifetime| writer(lifetime) == writer(span)) else {
            return self.0.push(*span);
        };
        lifetime.first = lifetime.first.min(span.first);
        lifetime.last = lifetime.last.max(span.last);
        lifetime.earliest = lifetime.earliest.min(span.earliest);
        lifetime.latest = lifetime.latest.max(span.latest);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use snapflight_core::instant::MINUTE;
    use snapflight_core::position::Coordinate;

    use super::*;

    /// Events of a binlog that moves to new files, restarts, wraps and changes its server. Some arrive late.
    fn random_events(random: &mut StdRng) -> Vec<Span> {
        let mut coordinate = Coordinate { file: 5, pos: 4, row: 0 };
        let mut time = Instant(0);
        let mut server = 1;
        let mut events = Vec::new();
        for _ in 0..120 {
            time = time.plus(random.random_range(-1..40) * MINUTE);
            coordinate.pos = (coordinate.pos + 100) % (1 << 32);
            match random.random_range(0..50) {
                0..8 => coordinate = Coordinate { file: coordinate.file + 1, pos: 4, row: 0 },
                8 => coordinate = Coordinate { file: random.random_range(1..6), pos: 4, row: 0 },
                9 => coordinate.pos = (1 << 32) - 150,
                10 => server += 1,
                _ => {}
            }
            events.push(Span::of_event(server, coordinate, time, None, random.random_bool(0.95)));
        }
        for _ in 0..random.random_range(0..8) {
            let late = events.remove(random.random_range(0..100));
            events.insert(random.random_range(0..events.len()), late);
        }
        events
    }

    #[test]
    fn spans_that_come_commit_by_commit_give_the_generations_of_all_of_them() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut spans = Spans::default();
            let mut whole = Vec::new();
            for commit in random_events(&mut random).chunks(random.random_range(1..4)) {
                spans.extend(commit.iter());
                whole = Span::merge([&whole[..], commit].concat());
                assert_eq!(spans.iter().count(), whole.len(), "seed {seed}");
                assert_eq!(**spans.generations(), Generations::infer(spans.iter().copied()), "seed {seed}");

                let time = commit[0].latest;
                let reaches = |span: &&Span| span.streamed && span.latest >= time;
                assert_eq!(spans.streamed_reaching(time).count(), whole.iter().filter(reaches).count(), "seed {seed}");
            }
        }
    }
}
