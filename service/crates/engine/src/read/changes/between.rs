//! The changes between two instants, at one version of the log.

use std::sync::Arc;

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Result};

use super::events::event_pairs;
use super::pairs::PairStream;
use super::query::ChangesQuery;
use super::reader::{Endpoints, PairReader};
use super::renames::Renames;
use super::writer::ChangeWriter;
use crate::catalog::Table;
use crate::index::{EventKinds, keys_changed_between};
use crate::read::answer::Answer;
use crate::read::epoch::SchemaEpoch;
use crate::read::late_commit::past_outlived_bases;
use crate::read::output_schema::OutputSchema;
use crate::read::receipt::Receipt;
use crate::read::resolve::{epochs_with_receipt, file_slice_edges, output_schema_between};
use crate::read::session::Session;
use crate::request::ChangeMode;
use crate::source::CHUNK_ROWS;

pub async fn changes(session: &Session, table: &Arc<Table>, mut query: ChangesQuery) -> Result<Answer> {
    for bound in [&mut query.from, &mut query.to].into_iter().filter(|bound| bound.before.is_some()) {
        *bound = Box::pin(past_outlived_bases(session, table, *bound)).await?;
    }
    if query.to.precedes(query.from) {
        return Err(Error::invalid(format!("to ({}) is before from ({}); swap them", query.to.at, query.from.at)));
    }
    match query.mode {
        ChangeMode::Net => net_changes(session, table, &query).await,
        ChangeMode::AppendOnly => events(session, table, &query, EventKinds::Inserts).await,
        ChangeMode::All => events(session, table, &query, EventKinds::All).await,
    }
}

/// The events rest on every file slice in the range, so the receipt covers them all.
async fn events(session: &Session, table: &Arc<Table>, query: &ChangesQuery, kinds: EventKinds) -> Result<Answer> {
    let mut bounds = vec![query.from, query.to];
    let edges = file_slice_edges(table, query.from.base_instant(), query.to.base_instant());
    bounds.extend(edges.into_iter().map(|edge| ReadBound::from(edge.at.min(session.scope().ceiling))));
    let mut receipt = Receipt::of_table(session, table);
    let epochs = epochs_with_receipt(session, table, &bounds, &mut receipt).await?;
    receipt.enforce(session)?;
    let output_schema = if query.to.at > session.scope().ceiling || query.to.at < query.from.at {
        // The range's end is at a transaction, for which no instant can stand.
        OutputSchema::of(table, &epochs)?
    } else {
        output_schema_between(session, table, query.from.base_instant(), query.to.at).await?
    };
    let reader = PairReader::new(session, table, output_schema, query)?;
    Ok(ChangeWriter::new(&reader, query)?.answer(event_pairs(reader, kinds), receipt))
}

/// The net changes rest on the two snapshots alone.
async fn net_changes(session: &Session, table: &Arc<Table>, query: &ChangesQuery) -> Result<Answer> {
    let mut receipt = Receipt::of_table(session, table);
    let epochs = epochs_with_receipt(session, table, &[query.from, query.to], &mut receipt).await?;
    receipt.enforce(session)?;
    let reader = PairReader::new(session, table, OutputSchema::of(table, &epochs)?, query)?;
    let ends = Endpoints {
        old_table: Arc::clone(table),
        old: epoch_of(&epochs, 0)?,
        new: epoch_of(&epochs, 1)?,
        renames: Renames::default(),
    };
    Ok(ChangeWriter::new(&reader, query)?.answer(net_pairs(reader, ends), receipt))
}

fn epoch_of(epochs: &[SchemaEpoch], member: u32) -> Result<SchemaEpoch> {
    let epoch = epochs.iter().find(|epoch| epoch.members.contains(&member));
    epoch.cloned().ok_or_else(|| Error::internal("an end of the range has no schema epoch"))
}

/// Within one schema epoch, only the keys that events touched can differ. Across a change of base or of schema, or
/// across a truncate, any row can.
fn net_pairs(reader: Arc<PairReader>, ends: Endpoints) -> PairStream {
    let pairs = try_stream! {
        reader.check_same_key(&ends)?;
        let is_one_epoch = ends.old.members == ends.new.members;
        let changed_keys = if is_one_epoch {
            keys_changed_between(reader.session.context(), &ends.old.file_slice, reader.from, reader.to).await?
        } else {
            None
        };
        if let Some(mut changed_keys) = changed_keys {
            while let Some(keys) = changed_keys.try_next().await? {
                for keys in keys.chunks(CHUNK_ROWS) {
                    yield reader.pair_changed_keys(&ends, keys).await?;
                }
            }
        } else {
            for await pairs in reader.pair_all_rows(ends) {
                yield pairs?;
            }
        }
    };
    pairs.boxed()
}
