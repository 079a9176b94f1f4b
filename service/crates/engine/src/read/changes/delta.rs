//! The rows that a stream gives for the way from one offset of a table to another.

use std::collections::HashSet;
use std::sync::Arc;

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::Result;
use snapflight_core::position::Position;

use super::offset::Offset;
use super::pairs::{PairStream, Pairs};
use super::query::ChangesQuery;
use super::reader::{Endpoints, PairReader};
use super::renames::Renames;
use super::writer::ChangeWriter;
use crate::catalog::{PositionedSegment, Table};
use crate::index::{
    ChangedKey, FileSlice, IndexLevels, SliceEvent, first_position_after, inserts_up_to, keys_changed_since,
};
use crate::read::answer::Answer;
use crate::read::epoch::SchemaEpoch;
use crate::read::output_schema::OutputSchema;
use crate::read::receipt::Receipt;
use crate::read::resolve::{epochs, epochs_with_receipt};
use crate::read::rows::Rows;
use crate::read::session::Session;
use crate::request::ChangeMode;
use crate::runtime::Digest;
use crate::source::CHUNK_ROWS;

/// Which rows a stream gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delta {
    /// The difference between the snapshots at the two offsets.
    Net,
    /// The inserts that the later offset covers and the earlier one does not.
    Inserts,
    /// Every row at the later offset, as an insert.
    Whole,
}

pub async fn delta(session: &Session, from: &Offset, to: &Offset, delta: Delta) -> Result<Answer> {
    // A stream gives all that has arrived. Its next read brings the rest of a transaction.
    let session = &session.reading_latest();
    let old_table = from.table_at_version(session).await?;
    let table = to.table_at_version(session).await?;
    let mut receipt = Receipt::of_table(session, &table);
    let new = epochs_with_receipt(session, &table, &[to.bound], &mut receipt).await?.remove(0);
    receipt.enforce(session)?;
    let renames = Renames::between(&old_table, from.bound, &table, to.bound);
    let old = match delta {
        Delta::Net => renames.applied_to(epochs(session, &old_table, &[from.bound]).await?.remove(0)),
        Delta::Inserts | Delta::Whole => new.clone(),
    };
    // The columns are the table's present ones, each as wide as it is at either offset.
    let mut output_schema = OutputSchema::of(&table, [&new, &old])?;
    output_schema.columns.truncate(new.columns.len());

    let query = ChangesQuery::new(from.bound, to.bound, ChangeMode::Net);
    let reader = PairReader::new(session, &table, output_schema, &query)?;
    let writer = ChangeWriter::new(&reader, &query)?;
    let pairs = match delta {
        Delta::Net => net_pairs(reader, from.clone(), Endpoints { old_table, old, new, renames }),
        Delta::Inserts => new_inserts(reader, from.clone(), old_table),
        Delta::Whole => all_rows_as_inserts(reader),
    };
    Ok(writer.answer(pairs, receipt))
}

fn all_rows_as_inserts(reader: Arc<PairReader>) -> PairStream {
    let pairs = try_stream! {
        let mut snapshot = reader.snapshot(&reader.table, reader.to).await?;
        while let Some(rows) = snapshot.try_next().await? {
            yield reader.inserted(rows);
        }
    };
    pairs.boxed()
}

fn net_pairs(reader: Arc<PairReader>, from: Offset, ends: Endpoints) -> PairStream {
    let pairs = try_stream! {
        reader.check_same_key(&ends)?;
        if let Some(changed_keys) = keys_that_may_differ(&reader, &from, &ends).await? {
            for keys in changed_keys.chunks(CHUNK_ROWS) {
                yield reader.pair_changed_keys(&ends, keys).await?;
            }
        } else {
            for await pairs in reader.pair_all_rows(ends) {
                yield pairs?;
            }
        }
    };
    pairs.boxed()
}

/// Gives `None` if any row may differ: after a new base, a schema change or a truncate.
async fn keys_that_may_differ(reader: &PairReader, from: &Offset, ends: &Endpoints) -> Result<Option<Vec<ChangedKey>>> {
    let has_same_identity = ends.old_table.snapshot_identity(reader.from) == reader.table.snapshot_identity(reader.to);
    if !has_same_identity || ends.old.columns != ends.new.columns {
        return Ok(None);
    }
    let is_new = |segment: &PositionedSegment| from.may_precede(segment);
    keys_changed_since(reader.session.context(), &ends.new.file_slice, &ends.old.file_slice, from.bound, is_new).await
}

fn new_inserts(reader: Arc<PairReader>, from: Offset, old_table: Arc<Table>) -> PairStream {
    let pairs = try_stream! {
        let delayed_from = match from.file_slice(reader.session.context(), &old_table).await? {
            Some(consumed) => first_position_after(reader.session.context(), &consumed, from.bound).await?,
            None => Position::MAX,
        };
        let is_new = move |segment: &PositionedSegment| from.may_precede(segment) || segment.last > delayed_from;
        let mut given = consumed_inserts(&reader, &old_table, &is_new).await?;
        let mut batches = inserts_up_to(reader.session.context(), &reader.table, reader.to, is_new);
        while let Some(mut batch) = batches.try_next().await? {
            batch.inserts.retain(|insert| given.insert(insert.identity));
            let events: Vec<SliceEvent> = batch.inserts.iter().map(|insert| insert.event).collect();
            if !events.is_empty() {
                yield reader.inserted(inserted_rows(&reader, &batch.file_slice, &events).await?);
            }
        }
    };
    pairs.boxed()
}

/// Finds the inserts that were consumed and that a new segment may deliver again, which needs their times to overlap.
async fn consumed_inserts(
    reader: &PairReader,
    old_table: &Arc<Table>,
    is_new: &(impl Fn(&PositionedSegment) -> bool + Sync),
) -> Result<HashSet<Digest>> {
    let new_segments = reader.table.segments.iter().filter(|segment| is_new(segment));
    let new_times: Vec<_> = new_segments.map(|segment| segment.earliest..=segment.latest).collect();
    let overlaps_new = move |segment: &PositionedSegment| {
        new_times.iter().any(|times| *times.start() <= segment.latest && segment.earliest <= *times.end())
    };
    let mut consumed = HashSet::new();
    let mut batches = inserts_up_to(reader.session.context(), old_table, reader.from, overlaps_new);
    while let Some(batch) = batches.try_next().await? {
        consumed.extend(batch.inserts.into_iter().map(|insert| insert.identity));
    }
    Ok(consumed)
}

/// The rows come under the names that their columns have at the later offset, or at the end of an earlier file slice.
async fn inserted_rows(reader: &PairReader, file_slice: &Arc<FileSlice>, events: &[SliceEvent]) -> Result<Rows> {
    let context = reader.session.context();
    let version = IndexLevels::of(context, file_slice).await?.version_at(file_slice, reader.to);
    let epoch = SchemaEpoch::new(&reader.session, &reader.table, file_slice, version, reader.to.at).await?;
    Ok(Pairs::of_events(context, &epoch, &reader.projection, events).await?.after)
}
