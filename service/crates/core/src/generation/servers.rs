//! Tells two servers that wrote side by side from one that took over from the other.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::span::Span;
use crate::instant::Instant;

/// The times within which a table has events of two servers that were active at once. Their coordinates cannot be
/// compared, and their rows are not those of one table. `source` has the spans of all tables.
pub fn mixed_servers<'a>(
    table: impl Iterator<Item = &'a Span> + Clone,
    source: &[Span],
) -> Vec<RangeInclusive<Instant>> {
    let mut mixed = mixed_by(connector_of, table.clone(), source, lifetimes_overlap);
    mixed.extend(mixed_by(server_of, table, source, spans_overlap));
    mixed
}

/// Gives the number by which a span's writer is known, if it has one.
type Writer = fn(&Span) -> Option<u32>;

fn connector_of(span: &Span) -> Option<u32> {
    (span.connector != 0).then_some(span.connector)
}

/// A snapshot's rows do not name their server, and nor do events without coordinates.
fn server_of(span: &Span) -> Option<u32> {
    (span.streamed && !span.first.is_blank()).then_some(span.server)
}

fn mixed_by<'a>(
    writer_of: Writer,
    table: impl Iterator<Item = &'a Span>,
    source: &[Span],
    end_of_overlap: fn(&[&Span], &[&Span]) -> Option<Instant>,
) -> Vec<RangeInclusive<Instant>> {
    let mut first_times: BTreeMap<u32, Instant> = BTreeMap::new();
    for span in table {
        if let Some(writer) = writer_of(span) {
            let first = first_times.entry(writer).or_insert(span.earliest);
            *first = span.earliest.min(*first);
        }
    }
    let spans_of = |writer: u32| source.iter().filter(|span| writer_of(span) == Some(writer)).collect::<Vec<_>>();
    let mut mixed = Vec::new();
    for (one, first_of_one) in &first_times {
        for (other, first_of_other) in first_times.range(..one) {
            if let Some(end) = end_of_overlap(&spans_of(*one), &spans_of(*other)) {
                let start = *first_of_one.max(first_of_other);
                mixed.push(start..=end.max(start));
            }
        }
    }
    mixed
}

fn start(spans: &[&Span]) -> Option<Instant> {
    spans.iter().map(|span| span.earliest).min()
}

fn end(spans: &[&Span]) -> Option<Instant> {
    spans.iter().map(|span| span.latest).max()
}

/// A connector that has been replaced does not come back, so any two that take turns follow different servers.
fn lifetimes_overlap(one: &[&Span], other: &[&Span]) -> Option<Instant> {
    if start(one)? < end(other)? && start(other)? < end(one)? {
        return end(one).min(end(other));
    }
    None
}

/// A server may take over again after a second failover, so only spans that overlap count.
fn spans_overlap(one: &[&Span], other: &[&Span]) -> Option<Instant> {
    // After a failover there are many spans on either side, which need not be compared one by one.
    if start(one) > end(other) || start(other) > end(one) {
        return None;
    }
    let pairs = one.iter().flat_map(|left| other.iter().map(move |right| (left, right)));
    let overlapping = pairs.filter(|(left, right)| !follows(left, right) && !follows(right, left));
    overlapping.map(|(left, right)| left.latest.min(right.latest)).max()
}

/// Whether the events of `later` are put after all those of `earlier`. At one time, the coordinates decide.
fn follows(later: &Span, earlier: &Span) -> bool {
    (later.earliest, later.first) > (earlier.latest, earlier.last)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes one table's events as (connector, server, file, time).
    fn mixed(events: &[(u32, u32, u32, i64)]) -> Vec<RangeInclusive<Instant>> {
        let span = |&(connector, server, file, time): &(u32, u32, u32, i64)| Span {
            connector,
            ..Span::of_event(server, (file, time as u64, 0).into(), Instant(time), None, true)
        };
        let spans = Span::merge(events.iter().map(span).collect());
        mixed_servers(spans.iter(), &spans)
    }

    #[test]
    fn servers_or_connectors_that_take_turns_are_mixed() {
        let both = [Instant(2)..=Instant(3)];
        assert_eq!(mixed(&[(0, 1, 9, 1), (0, 2, 1, 2), (0, 1, 9, 3), (0, 2, 1, 4)]), both);
        assert_eq!(mixed(&[(1, 1, 1, 1), (2, 1, 1, 2), (1, 1, 2, 3), (2, 1, 2, 4)]), both);
    }

    #[test]
    fn a_switch_and_a_switch_back_are_not() {
        assert_eq!(mixed(&[(1, 1, 9, 1), (1, 1, 9, 2), (2, 2, 1, 3), (2, 2, 1, 4)]), []);
        assert_eq!(mixed(&[(1, 1, 9, 1), (1, 2, 1, 2), (1, 1, 10, 3)]), []);
    }
}
