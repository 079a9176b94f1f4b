//! Finds a transaction, so that a read can stop just short of it in every table.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::error::quoted;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::{ErrorKind, Instant, Result};

use super::Session;
use crate::log::format::Segment;
use crate::log::segment::{self, Events};
use crate::table::Table;

impl Session {
    /// `id` is as `_transaction` spells it. One that ran after the ceiling is unknown.
    pub async fn before_transaction(&self, id: &str) -> Result<ReadBound> {
        self.around_transaction(id).await.map(|(before, _)| before)
    }

    /// The moments just before a transaction and just after it.
    pub async fn around_transaction(&self, id: &str) -> Result<(ReadBound, ReadBound)> {
        let (ceiling, tables) = (self.scope().ceiling, self.tables());
        let mut candidates: Vec<(Arc<Table>, Arc<Segment>)> = Vec::new();
        for table in &tables {
            let segments = table
                .log
                .segments
                .iter()
                .filter(|segment| segment.earliest() <= ceiling && segment.may_hold_transaction(id));
            candidates.extend(segments.map(|segment| (Arc::clone(table), Arc::clone(segment))));
        }
        let search = async |(table, summary): (Arc<Table>, Arc<Segment>)| {
            let (id, generations) = (id.to_owned(), Arc::clone(&table.generations));
            let matching = move |events: Events| {
                let rows = events.transaction.iter().enumerate().filter(|(_, other)| *other == Some(&id));
                let times = rows.map(|(row, _)| (events.headers.coordinate(row), Instant(events.headers.time[row])));
                Ok(times.map(|(coordinate, time)| (generations.position(coordinate, time), time)).collect::<Vec<_>>())
            };
            segment::read(self.context(), &table.source.log, &summary, matching).await
        };
        let mut events: Vec<(Position, Instant)> =
            stream::iter(candidates).map(search).buffered(4).boxed().try_concat().await?;
        events.retain(|(_, time)| *time <= ceiling);
        let Some((start, at)) = events.iter().map(|event| event.0).min().zip(events.iter().map(|event| event.1).max())
        else {
            let hint = "take the id from the _transaction column of changes or history";
            return Err(ErrorKind::NotFound.error(format!("unknown transaction {}; {hint}", quoted(id))));
        };
        if events.iter().any(|(position, _)| position.generation != start.generation) {
            let problem = "was used before and after the binlog restarted; use before with an instant";
            return Err(ErrorKind::Invalid.error(format!("transaction id {} {problem}", quoted(id))));
        }
        let mut end = events.iter().map(|event| event.0).fold(start, Position::max);
        end.coordinate.row = end.coordinate.row.saturating_add(1);
        Ok((ReadBound { at, before: Some((start, ceiling)) }, ReadBound { at, before: Some((end, ceiling)) }))
    }
}
