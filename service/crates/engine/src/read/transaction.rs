//! Finds a source's transactions by their ids.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::error::quoted;
use snapflight_core::position::{Position, PositionBound, ReadBound};
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::session::Session;
use super::transaction_bounds::TransactionBounds;
use crate::catalog::Table;
use crate::log::{Events, Segment, read_segment};
use crate::request::Moment;
use crate::runtime::Context;

const SEGMENTS_AT_ONCE: usize = 4;

/// Where and when some events of one transaction happened.
#[derive(Clone, Copy)]
struct Extent {
    first: Position,
    last: Position,
    earliest: Instant,
    latest: Instant,
}

impl Extent {
    fn extend(&mut self, other: Self) {
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
    }

    fn bounds(self, ceiling: Instant) -> TransactionBounds {
        let mut after_last = self.last;
        after_last.coordinate.row = self.last.coordinate.row.saturating_add(1);
        let bound = |position| ReadBound { at: self.latest, before: Some(PositionBound { position, ceiling }) };
        TransactionBounds { began: self.earliest, before: bound(self.first), after: bound(after_last) }
    }
}

/// The extent of each wanted transaction, by its id. It is `None` until an event of it has been seen.
type Extents = HashMap<String, Option<Extent>>;

fn note(extents: &mut Extents, id: &str, seen: Extent) {
    if let Some(extent) = extents.get_mut(id) {
        extent.get_or_insert(seen).extend(seen);
    }
}

/// `id` is spelled as in the column `_transaction`. A transaction that ran after the ceiling is unknown.
pub async fn find_transaction(session: &Session, id: &str) -> Result<TransactionBounds> {
    find_transactions(session, &[id]).await?.pop().ok_or_else(|| unknown_transaction(id))
}

/// Gives the bounds for each of `ids`, and reads no segment twice.
pub(super) async fn find_transactions(session: &Session, ids: &[&str]) -> Result<Vec<TransactionBounds>> {
    let scope = session.scope();
    let ceiling = scope.ceiling_for_positions();
    let mut searches = Vec::new();
    for table in session.tables() {
        for segment in table.log.segments.iter().filter(|segment| segment.earliest() <= ceiling) {
            let wanted = ids.iter().filter(|id| segment.may_hold_transaction(id));
            let wanted: Extents = wanted.map(|id| ((*id).to_owned(), None)).collect();
            if !wanted.is_empty() {
                searches.push(search(session.context(), Arc::clone(&table), Arc::clone(segment), wanted, ceiling));
            }
        }
    }
    let mut extents: Extents = ids.iter().map(|id| ((*id).to_owned(), None)).collect();
    let mut found = stream::iter(searches).buffered(SEGMENTS_AT_ONCE).boxed();
    while let Some(of_segment) = found.try_next().await? {
        for (id, extent) in of_segment {
            extent.into_iter().for_each(|extent| note(&mut extents, &id, extent));
        }
    }
    let bounds_of = |id: &&str| {
        let extent = extents[*id].ok_or_else(|| unknown_transaction(id))?;
        if extent.first.generation != extent.last.generation {
            let problem = "was used before and after the binlog restarted; use before with an instant";
            return Err(Error::invalid(format!("transaction id {} {problem}", quoted(id))));
        }
        let bounds = extent.bounds(ceiling);
        if scope.frozen_before.as_ref().is_some_and(|frozen| !frozen.bounds.follows(bounds.before)) {
            return Err(unknown_transaction(id));
        }
        Ok(bounds)
    };
    ids.iter().map(bounds_of).collect()
}

/// Where a read stops that goes up to an instant, or to one side of a transaction.
pub(super) async fn bound_at(session: &Session, moment: &str) -> Result<ReadBound> {
    Ok(match Moment::of(moment) {
        Moment::At(instant) => Instant::parse(instant, &session.scope().zone)?.into(),
        Moment::BeforeTransaction(id) => Box::pin(find_transaction(session, id)).await?.before,
        Moment::AfterTransaction(id) => Box::pin(find_transaction(session, id)).await?.after,
    })
}

fn unknown_transaction(id: &str) -> Error {
    let hint = "take the id from the _transaction column of changes or history";
    ErrorKind::NotFound.error(format!("unknown transaction {}; {hint}", quoted(id)))
}

async fn search(
    context: &Context,
    table: Arc<Table>,
    segment: Arc<Segment>,
    mut wanted: Extents,
    ceiling: Instant,
) -> Result<Extents> {
    let generations = Arc::clone(&table.generations);
    let search = move |events: Events| {
        for (row, id) in events.transaction.iter().enumerate() {
            let time = Instant(events.headers.time[row]);
            if let Some(id) = id.filter(|id| time <= ceiling && wanted.contains_key(*id)) {
                let position = generations.position(events.headers.coordinate(row), time);
                note(&mut wanted, id, Extent { first: position, last: position, earliest: time, latest: time });
            }
        }
        Ok(wanted)
    };
    read_segment(context, &table.source.log, &segment, search).await
}
