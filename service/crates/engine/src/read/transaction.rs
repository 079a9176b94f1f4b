//! Finds a source's transaction, so that a read can stop just before it or just after it in every table.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::error::quoted;
use snapflight_core::position::{Position, PositionBound, ReadBound};
use snapflight_core::{ErrorKind, Instant, Result};

use super::session::Session;
use crate::catalog::Table;
use crate::log::{Events, Segment, read_segment};
use crate::runtime::Context;

const SEGMENTS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub struct TransactionBounds {
    pub before: ReadBound,
    pub after: ReadBound,
    /// The earliest source time of any of its events. Without GTIDs, each statement has a time of its own.
    pub began: Instant,
}

/// Where and when one of the transaction's events happened.
struct Occurrence {
    position: Position,
    time: Instant,
}

impl TransactionBounds {
    /// `id` is spelled as in the column `_transaction`. A transaction that ran after the ceiling is unknown.
    pub async fn find(session: &Session, id: &str) -> Result<Self> {
        let ceiling = session.scope().ceiling;
        let mut searches = Vec::new();
        for table in session.tables() {
            for segment in &table.log.segments {
                if segment.earliest() <= ceiling && segment.may_hold_transaction(id) {
                    searches.push(occurrences(session.context(), Arc::clone(&table), Arc::clone(segment), id));
                }
            }
        }
        let mut events = stream::iter(searches).buffered(SEGMENTS_AT_ONCE).boxed().try_concat().await?;
        events.retain(|event| event.time <= ceiling);

        let positions = events.iter().map(|event| event.position);
        let latest_time = events.iter().map(|event| event.time).max();
        let (Some(first), Some(last), Some(at)) = (positions.clone().min(), positions.max(), latest_time) else {
            let hint = "take the id from the _transaction column of changes or history";
            return Err(ErrorKind::NotFound.error(format!("unknown transaction {}; {hint}", quoted(id))));
        };
        if first.generation != last.generation {
            let problem = "was used before and after the binlog restarted; use before with an instant";
            return Err(ErrorKind::Invalid.error(format!("transaction id {} {problem}", quoted(id))));
        }
        let mut after_last = last;
        after_last.coordinate.row = last.coordinate.row.saturating_add(1);
        Ok(Self {
            began: events.iter().map(|event| event.time).fold(at, Instant::min),
            before: ReadBound { at, before: Some(PositionBound { position: first, ceiling }) },
            after: ReadBound { at, before: Some(PositionBound { position: after_last, ceiling }) },
        })
    }
}

async fn occurrences(context: &Context, table: Arc<Table>, segment: Arc<Segment>, id: &str) -> Result<Vec<Occurrence>> {
    let id = id.to_owned();
    let generations = Arc::clone(&table.generations);
    let search = move |events: Events| {
        let mut found = Vec::new();
        for (row, transaction) in events.transaction.iter().enumerate() {
            if transaction == Some(&id) {
                let time = Instant(events.headers.time[row]);
                found.push(Occurrence { position: generations.position(events.headers.coordinate(row), time), time });
            }
        }
        Ok(found)
    };
    read_segment(context, &table.source.log, &segment, search).await
}
