//! Finds the last event that a connector sent before it began anew, and records it in the log.
//!
//! The log's summaries join the events on both sides of such a start. Until the search has run, the outage is taken to
//! begin where those summaries do.

use std::sync::Arc;

use snapflight_core::position::{Coordinate, Position};
use snapflight_core::{Instant, Result};

use crate::catalog::{Catalog, SourceLog, Table, connector_starts};
use crate::log::{Commit, Events, LastStreamed, Snapshot, Snapshots, State, read_segment};
use crate::runtime::Context;

/// A streamed event. The later of two is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Streamed {
    time: Instant,
    coordinate: Coordinate,
}

pub(crate) async fn date_outages(context: &Context, source_log: &SourceLog) -> Result<()> {
    let catalog = source_log.catalog();
    let state = &catalog.state;
    if state.snapshots.taken.is_empty() {
        return Ok(());
    }
    let dated = source_log.outages_dated.get();
    let new_segments = state.tables_changed_since(&dated).flat_map(|table| table.new_segments());
    let earliest_new = new_segments.map(|segment| segment.earliest()).min().unwrap_or(Instant::MAX);
    // Where nothing but later events has come, the whole log need not be gone through for each start.
    let has_same_snapshots = state.snapshots == dated.snapshots;
    let is_as_it_was =
        |snapshot: &Snapshot| has_same_snapshots && snapshot.last_streamed.is_some() && snapshot.began <= earliest_new;
    if state.snapshots.taken.iter().any(|snapshot| !is_as_it_was(snapshot) && may_need_search(snapshot, state)) {
        search(context, source_log, &catalog).await?;
    }
    source_log.outages_dated.set(state);
    Ok(())
}

async fn search(context: &Context, source_log: &SourceLog, catalog: &Catalog) -> Result<()> {
    let state = &catalog.state;
    let Some(any_table) = catalog.tables().next() else { return Ok(()) };
    let mut taken = Vec::new();
    for start in connector_starts(state, &any_table.generations) {
        if may_need_search(start.snapshot, state) {
            let found = last_streamed_before(context, catalog, start.position).await?;
            let last_streamed = Some(LastStreamed {
                version: state.sequence,
                time: found.map(|event| event.time),
                coordinate: found.map(|event| event.coordinate).unwrap_or_default(),
            });
            let Snapshot { coordinate, began, .. } = *start.snapshot;
            taken.push(Snapshot { coordinate, began, last_streamed, ..Snapshot::default() });
        }
    }
    if !taken.is_empty() {
        let snapshots = Snapshots { taken, ..Snapshots::default() };
        source_log.commit(|_| Some(Commit { snapshots: snapshots.clone(), ..Commit::default() })).await?;
    }
    Ok(())
}

/// Whether a snapshot may be a start, and streamed events from before it have arrived since it was searched for.
fn may_need_search(snapshot: &Snapshot, state: &State) -> bool {
    let may_be_start = snapshot.opened.is_some() || snapshot.lacks_server;
    let follows_events = state.spans.lifetimes().iter().any(|span| span.streamed && span.earliest < snapshot.began);
    if !may_be_start || !follows_events {
        return false;
    }
    let Some(searched) = snapshot.last_streamed else { return true };
    let mut segments = state.tables.values().flat_map(|table| &table.segments);
    segments.any(|segment| segment.arrived > searched.version && segment.earliest() < snapshot.began)
}

async fn last_streamed_before(context: &Context, catalog: &Catalog, start: Position) -> Result<Option<Streamed>> {
    let mut last = None;
    for table in catalog.tables() {
        last = last.max(last_of_table(context, &table, start).await?);
    }
    Ok(last)
}

/// Only the segments that reach across `start` are read.
async fn last_of_table(context: &Context, table: &Table, start: Position) -> Result<Option<Streamed>> {
    let earlier_ddl = table.ddl.iter().filter(|change| change.position < start).map(|change| &change.ddl);
    let mut last = earlier_ddl.map(|ddl| Streamed { time: ddl.time, coordinate: ddl.coordinate }).max();
    for positioned in table.segments.iter().filter(|positioned| positioned.first < start) {
        let segment = &positioned.segment;
        let of_segment = if positioned.last < start {
            let streamed = segment.spans.iter().filter(|span| span.streamed);
            streamed.map(|span| Streamed { time: span.latest, coordinate: span.last }).max()
        } else {
            let generations = Arc::clone(&table.generations);
            let search = move |Events { headers, .. }| {
                let rows = (0..headers.op.len()).filter(|row| !headers.op[*row].is_read());
                let events =
                    rows.map(|row| Streamed { time: Instant(headers.time[row]), coordinate: headers.coordinate(row) });
                Ok(events.filter(|event| generations.position(event.coordinate, event.time) < start).max())
            };
            read_segment(context, &table.source.log, segment, search).await?
        };
        last = last.max(of_segment);
    }
    Ok(last)
}
