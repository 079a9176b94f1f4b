//! Writes down the rows of a table that is followed in the binlog, once most of its events set no current row.
//!
//! Such a source may have no exports, and a read would otherwise replay all events since the table was first read. The
//! rows come from the log, so MySQL has no part in it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use snapflight_core::Result;

use super::written_bases::due_tables;
use crate::catalog::{Premise, SourceLog, Table};
use crate::log::{Commit, Hints, Segment, SegmentBuilder, State, WrittenBase, store_segments};
use crate::managed::images;
use crate::read::{Plan, Scan, Selection, Session, SessionOpener, When, completeness_at};
use crate::request::{Headers, SessionOptions};
use crate::source::mysql::{Anchor, Cursor, exact_hints, has_pending_read, push_base_row};

/// A busy table of a few rows gets a base no more often than once in this many events.
const LEAST_OUTDATED_EVENTS: u64 = 100_000;
const ORIGIN: &str = "rows that were written down";
/// A base is given up if the watermark has not passed it after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Writes a base for each table that has changed since `maintained`, and needs one.
pub(super) async fn write_due_bases(
    sessions: &SessionOpener,
    source_log: &SourceLog,
    maintained: &State,
) -> Result<()> {
    let catalog = source_log.catalog();
    let due = due_tables(&catalog, maintained, LEAST_OUTDATED_EVENTS);
    let Some(cursor) = Cursor::stored_in(&catalog.state)?.filter(|_| !due.is_empty()) else { return Ok(()) };
    let session =
        sessions.open(&SessionOptions::default(), &Headers { is_background: true, ..Headers::default() }).await?;
    let mut outcome = Ok(());
    for table in due {
        // One table's damaged segment does not hold up the others.
        outcome = outcome.and(write_base(&session, source_log, &table, cursor.anchor()).await);
    }
    outcome
}

/// `end` is where the table's version of the log ends.
async fn write_base(session: &Session, source_log: &SourceLog, table: &Arc<Table>, end: Anchor) -> Result<()> {
    if !can_be_written_down(session, table, end).await? {
        return Ok(());
    }
    let usable_from = end.time.plus(1);
    let segments = store_rows(session, table, end).await?;
    // A base beyond the watermark would be taken for the latest state, and be flagged.
    let mut catalogs = source_log.subscribe();
    let passing = catalogs.wait_for(|catalog| catalog.state.has_passed(usable_from));
    if tokio::time::timeout(LONGEST_WAIT, passing).await.is_err() {
        return Ok(());
    }
    let base = Arc::new(WrittenBase {
        table: table.name.clone(),
        read_from: None,
        usable_from,
        end: end.coordinate,
        segments,
    });
    source_log.commit(|_| Some(Commit { written_bases: vec![Arc::clone(&base)], ..Commit::default() })).await.map(drop)
}

/// A base is clear of all doubts before it, so it may be made only of rows that are in none.
async fn can_be_written_down(session: &Session, table: &Arc<Table>, end: Anchor) -> Result<bool> {
    // The rows of a bag are told by their images, which only MySQL's own values give.
    if table.is_bag(end.time) || has_pending_read(&table.state, &table.name)? || session.scope().has_ceiling() {
        return Ok(false);
    }
    if table.timeline.bases().last().is_none_or(|newest| newest.usable_from > end.time) {
        return Ok(false);
    }
    // More events may yet come at the same time. They lie beyond the end, and are replayed.
    let completeness = completeness_at(session, table, end.time).await?;
    Ok(completeness.reasons().all(|reason| reason.premise() == Premise::Arrival))
}

async fn store_rows(session: &Session, table: &Arc<Table>, end: Anchor) -> Result<Vec<Arc<Segment>>> {
    let plan = Plan::new(session, table, When::One(end.time.into())).await?;
    let mut writer =
        RowWriter { table: Arc::clone(table), hints: exact_hints(plan.column_types()), end, rows: 0, open: None };
    let mut batches = Scan::new(&plan, &Selection::default())?.batches();
    let mut stored = Vec::new();
    let mut has_ended = false;
    while !has_ended {
        let batch = batches.try_next().await?;
        has_ended = batch.is_none();
        let mut full;
        (full, writer) = session.context().compute(move || Ok((writer.write(batch)?, writer))).await?;
        store_segments(&table.source.log, &mut full).await?;
        stored.extend(full);
    }
    Ok(stored)
}

/// Turns rows into inserts at the base's end.
struct RowWriter {
    table: Arc<Table>,
    hints: Hints,
    end: Anchor,
    rows: u32,
    open: Option<SegmentBuilder>,
}

impl RowWriter {
    /// Returns the segments that have become full. With no batch, it returns the last.
    fn write(&mut self, batch: Option<RecordBatch>) -> Result<Vec<Arc<Segment>>> {
        let Some(batch) = batch else { return self.open.take().into_iter().map(finish).collect() };
        let names: Vec<String> = self.hints.iter().map(|(name, _)| name.clone()).collect();
        let mut full = Vec::new();
        for image in images(&names, batch.columns())? {
            self.rows += 1;
            let open =
                self.open.get_or_insert_with(|| SegmentBuilder::new(self.table.name.clone(), Arc::clone(&self.hints)));
            push_base_row(open, self.end, self.rows, &image, ORIGIN);
            full.extend(self.open.take_if(|open| open.is_full()));
        }
        full.into_iter().map(finish).collect()
    }
}

fn finish(builder: SegmentBuilder) -> Result<Arc<Segment>> {
    builder.finish().map(Arc::new)
}
