//! Gives each event between two instants as a pair, in log order.

use std::sync::Arc;

use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::Result;
use snapflight_core::order::Op;
use snapflight_core::position::{PositionBound, ReadBound};

use super::pairs::{PairStream, Pairs};
use super::reader::PairReader;
use crate::index::{EventBatch, EventKinds, EventRange, FileSlice, SliceEvent, events_between};
use crate::read::epoch::SchemaEpoch;
use crate::read::rows::Rows;
use crate::source::CHUNK_ROWS;

pub(super) fn event_pairs(reader: Arc<PairReader>, kinds: EventKinds) -> PairStream {
    let pairs = try_stream! {
        let session = &reader.session;
        let bases = session.choose_base(&reader.table, reader.from)?..=session.choose_base(&reader.table, reader.to)?;
        let range = EventRange { from: reader.from, to: reader.to, bases };
        let mut batches = events_between(session.context(), &reader.table, range, kinds);
        while let Some(batch) = batches.try_next().await? {
            for events in read_together(&batch) {
                let pairs = load_pairs(&reader, &batch.file_slice, events).await?;
                if events[0].op != Op::Truncate {
                    yield pairs;
                    continue;
                }
                // A truncate is given as a delete of each row that was there.
                let mut truncated = reader.snapshot(&reader.table, just_before(&events[0])).await?;
                while let Some(before) = truncated.try_next().await? {
                    let details = pairs.details.as_ref().map(|details| details.repeated(before.count())).transpose()?;
                    yield Pairs { after: Rows::absent(&reader.projection, before.count()), before, details };
                }
            }
        }
    };
    pairs.boxed()
}

/// Divides events into chunks that have one version of the schema. A truncate is a chunk by itself.
fn read_together(batch: &EventBatch) -> Vec<&[SliceEvent]> {
    let schema = batch.file_slice.schema();
    let go_together = |event: &SliceEvent, next: &SliceEvent| {
        let has_truncate = event.op == Op::Truncate || next.op == Op::Truncate;
        !has_truncate && schema.version_at(event.position) == schema.version_at(next.position)
    };
    batch.events.chunk_by(go_together).flat_map(|events| events.chunks(CHUNK_ROWS)).collect()
}

async fn load_pairs(reader: &PairReader, file_slice: &Arc<FileSlice>, events: &[SliceEvent]) -> Result<Pairs> {
    let version = file_slice.schema().version_at(events[0].position);
    let epoch = SchemaEpoch::new(&reader.session, &reader.table, file_slice, version, reader.to.at).await?;
    Pairs::of_events(reader.session.context(), &epoch, &reader.projection, events).await
}

fn just_before(event: &SliceEvent) -> ReadBound {
    ReadBound { at: event.time, before: Some(PositionBound { position: event.position, ceiling: event.time }) }
}
