//! Compares the counts of END markers with the events that the log has, and notes what is missing.
//!
//! The events are counted in the stored segments each time. So nothing is kept of a transaction that is whole, and it
//! does not matter whether a marker comes before its events, after them, or twice.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use snapflight_core::{ErrorKind, Result};

use super::end_markers::EndCounts;
use super::table_transactions::TableTransactions;
use crate::log::{Commit, Log, Segment, SegmentList, Shortfall, TimeRange, TransactionBoundary};
use crate::runtime::Context;

/// A list of shortfalls that grows beyond this keeps its first half, and has the rest joined into a few.
const MAX_SHORTFALLS: usize = 32;
const JOINED_SHORTFALLS: usize = 8;
const CONCURRENT_COUNTS: usize = 8;

/// Adds to `commit` what its markers, whose counts are `ends`, and its events change in the log's shortfalls.
pub async fn note_shortfalls(context: &Context, log: &Log, mut ends: EndCounts, commit: &mut Commit) -> Result<()> {
    let stored = &log.state.arrival.shortfalls;
    if ends.is_empty() && stored.is_empty() {
        return Ok(());
    }
    let mut brought_by_table: HashMap<String, Vec<&Arc<Segment>>> = HashMap::new();
    for segment in &commit.segments {
        brought_by_table.entry(segment.table.to_string()).or_default().push(segment);
    }
    for table in brought_by_table.keys() {
        for prefix in stored.get(table).into_iter().flat_map(|lists| lists.keys()) {
            ends.entry(table.clone()).or_default().entry(prefix.clone()).or_default();
        }
    }
    let no_segments = SegmentList::default();
    let mut checks = Vec::new();
    for (table, lists) in &mut ends {
        let committed = log.state.table_named(table).map_or(&no_segments, |log| &log.segments);
        let brought = brought_by_table.get(table).map_or(&[][..], Vec::as_slice);
        for (prefix, counts) in lists {
            let events = TableTransactions { context, log_folder: log.folder(), prefix, committed, brought };
            let known = stored.get(table).and_then(|lists| lists.get(prefix)).map_or(&[][..], Vec::as_slice);
            checks.extend(Check::new(table, events, std::mem::take(counts), known));
        }
    }
    let counting: Vec<_> = checks.into_iter().map(|check| check.count().boxed()).collect();
    let counted: Vec<Option<Check<'_>>> = stream::iter(counting).buffered(CONCURRENT_COUNTS).try_collect().await?;
    let mut checks: Vec<_> = counted.into_iter().flatten().collect();
    share_times(&mut checks);

    let mut notes = std::mem::take(&mut commit.arrival);
    for check in &checks {
        notes.boundary = notes.boundary.max(check.boundary);
        let shortfalls = check.shortfalls().await?;
        if shortfalls != check.known {
            notes.shortfalls.entry(check.table.to_owned()).or_default().insert(check.events.prefix.into(), shortfalls);
        }
    }
    commit.arrival = notes;
    Ok(())
}

/// The work on one list of shortfalls.
struct Check<'a> {
    table: &'a str,
    events: TableTransactions<'a>,
    /// The list as the log has it.
    known: &'a [Shortfall],
    /// The known shortfalls on which the commit has no bearing.
    untouched: Vec<Shortfall>,
    /// The transactions to count, in the order of their numbers.
    counted: Vec<Shortfall>,
    boundary: Option<TransactionBoundary>,
}

impl<'a> Check<'a> {
    /// `ends` are the commit's markers. Returns `None` if there is nothing to count.
    fn new(
        table: &'a str,
        events: TableTransactions<'a>,
        mut ends: Vec<Shortfall>,
        known: &'a [Shortfall],
    ) -> Option<Self> {
        ends.retain(|end| !known.iter().any(|own| (own.first..=own.last).contains(&end.first)));
        let (mut counted, untouched): (Vec<Shortfall>, _) =
            known.iter().partition(|own| events.brought.iter().any(|segment| events.may_hold(segment, &[**own])));
        if !events.can_be_counted() {
            // Shortfalls that were noted before the table's first events came are dropped.
            let is_dropping = !known.is_empty();
            let (untouched, counted) = Default::default();
            return is_dropping.then_some(Self { table, events, known, untouched, counted, boundary: None });
        }
        counted.append(&mut ends);
        counted.sort_by_key(|own| (own.first, std::cmp::Reverse(own.expected)));
        counted.dedup_by_key(|own| own.first);
        (!counted.is_empty()).then_some(Self { table, events, known, untouched, counted, boundary: None })
    }

    /// Returns `None` if a segment is lost. That fails the reads that need it, and must not stop the intake too.
    async fn count(mut self) -> Result<Option<Self>> {
        match self.events.count(&mut self.counted).await {
            Ok(boundary) => Ok(Some(Self { boundary, ..self })),
            Err(error) if is_loss(error.kind) => {
                tracing::warn!("the events of {} cannot be compared with their END markers: {error}", self.table);
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The list as it is after the commit.
    async fn shortfalls(&self) -> Result<Vec<Shortfall>> {
        let short = self.counted.iter().filter(|own| own.missing() > 0);
        let mut shortfalls: Vec<Shortfall> = short.chain(&self.untouched).copied().collect();
        shortfalls.sort_by_key(|own| own.first);
        if shortfalls.len() > MAX_SHORTFALLS {
            match self.join(&shortfalls[MAX_SHORTFALLS / 2..]).await {
                Ok(joined) => drop(shortfalls.splice(MAX_SHORTFALLS / 2.., joined)),
                Err(error) if is_loss(error.kind) => {}
                Err(error) => return Err(error),
            }
        }
        for shortfall in shortfalls.iter_mut().filter(|own| own.times == TimeRange::EMPTY) {
            shortfall.times = self.events.times_around(shortfall);
        }
        Ok(shortfalls)
    }

    /// Joins neighbours. A joined shortfall also expects the events of the whole transactions between them.
    async fn join(&self, shortfalls: &[Shortfall]) -> Result<Vec<Shortfall>> {
        let mut joined = Vec::new();
        for neighbours in shortfalls.chunks(shortfalls.len().div_ceil(JOINED_SHORTFALLS)) {
            joined.push(Shortfall {
                first: neighbours[0].first,
                last: neighbours[neighbours.len() - 1].last,
                expected: neighbours.iter().map(Shortfall::missing).fold(0, u64::saturating_add),
                arrived: 0,
                times: neighbours.iter().map(|own| own.times).fold(TimeRange::EMPTY, TimeRange::union),
            });
        }
        self.events.count(&mut joined).await?;
        for shortfall in &mut joined {
            shortfall.expected = shortfall.expected.saturating_add(shortfall.arrived);
        }
        Ok(joined)
    }
}

fn is_loss(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Damaged | ErrorKind::NotFound)
}

/// Gives each transaction that lacks events the times of its events in the other tables too.
fn share_times(checks: &mut [Check<'_>]) {
    let mut times: HashMap<(&str, u64), TimeRange> = HashMap::new();
    for check in checks.iter() {
        let short = check.counted.iter().filter(|own| own.missing() > 0 && own.first == own.last);
        times.extend(short.map(|own| ((check.events.prefix, own.first), TimeRange::EMPTY)));
    }
    if times.is_empty() {
        return;
    }
    for check in checks.iter() {
        for own in check.counted.iter().filter(|own| own.first == own.last) {
            times.entry((check.events.prefix, own.first)).and_modify(|shared| *shared = shared.union(own.times));
        }
    }
    for check in checks {
        for own in &mut check.counted {
            if let Some(shared) = times.get(&(check.events.prefix, own.first)) {
                own.times = own.times.union(*shared);
            }
        }
    }
}
