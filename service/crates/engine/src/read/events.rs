//! The events between two instants, in log order, as pairs of images.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::order::{Op, SequencedEvent};
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Instant, Result};

use super::Session;
use super::changes::{PairStream, Pairs, Reader};
use super::lookup::{Rows, assemble};
use super::plan::SchemaEpoch;
use super::projection::{Projection, timestamps};
use crate::export::CHUNK_ROWS;
use crate::file_slice::{FileSlice, FoundRows, NO_SEGMENT, OrderedEvents};

/// An event that a caller may be shown.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub place: RowAddress,
    pub op: Op,
    pub time: Instant,
}

impl Reader {
    /// A truncate is a delete of each row that was there.
    pub fn events(self: Arc<Self>, only_inserts: bool) -> PairStream {
        let pairs = try_stream! {
            let (session, context) = (&self.session, self.session.context());
            for base in session.base(&self.table, self.from)?..=session.base(&self.table, self.to)? {
                let file_slice = FileSlice::open(context, &self.table, base).await?;
                let first = base == session.base(&self.table, self.from)?;
                let last = base == session.base(&self.table, self.to)?;
                // Windows overlap. Each event is taken from the one that serves its instant.
                let wanted = |stamp: &SequencedEvent<RowAddress>| {
                    (if first { !self.from.includes(stamp.time, stamp.position) } else { stamp.time >= self.table.timeline.bases()[base].usable_from })
                        && (last || stamp.time <= file_slice.manifest.last)
                        && self.to.includes(stamp.time, stamp.position)
                        && if only_inserts { stamp.op == Op::Create } else { stamp.op != Op::Define }
                };
                let mut ordered = file_slice.ordered(context, file_slice.whole_run());
                while let Some(OrderedEvents { mut stamps, segments }) = ordered.try_next().await? {
                    let applied = |place: RowAddress| segments.get(&place.segment).is_none_or(|rows| rows.defects(place.row).iter().all(|defect| !defect.fatal));
                    stamps.retain(|stamp| wanted(stamp) && applied(stamp.item));
                    let version = |stamp: &SequencedEvent<RowAddress>| file_slice.schema().version_at(stamp.position);
                    let alike = |a: &SequencedEvent<RowAddress>, b: &SequencedEvent<RowAddress>| a.op != Op::Truncate && b.op != Op::Truncate && version(a) == version(b);
                    let runs: Vec<&[SequencedEvent<RowAddress>]> = stamps.chunk_by(alike).flat_map(|run| run.chunks(CHUNK_ROWS)).collect();
                    for run in runs {
                        let shown: Vec<Shown> = run.iter().map(|stamp| Shown { place: stamp.item, op: stamp.op, time: stamp.time }).collect();
                        let columns = file_slice.schema().columns_at(version(&run[0]), self.to.at).cloned().collect();
                        let epoch = session.epoch(&self.table, &file_slice, columns, Vec::new()).await?;
                        let pairs = session.images(&epoch, &self.projection, &shown).await?;
                        if run[0].op != Op::Truncate {
                            yield pairs;
                            continue;
                        }
                        let just_before = ReadBound { at: run[0].time, before: Some((run[0].position, run[0].time)) };
                        let mut rows = self.snapshot(&self.table, just_before).await?;
                        while let Some(before) = rows.try_next().await? {
                            let count = before.exists.len();
                            let about = pairs.about.iter().map(|one| crate::file_slice::repeat(one, count)).collect::<Result<_>>()?;
                            yield Pairs { before, after: Rows::none(&self.projection, count), about };
                        }
                    }
                }
            }
        };
        pairs.boxed()
    }
}

impl Session {
    /// The images of some events of one step, with their time, transaction and operation.
    pub(crate) async fn images(&self, epoch: &SchemaEpoch, projection: &Projection, events: &[Shown]) -> Result<Pairs> {
        let (file_slice, context, fields) =
            (&epoch.file_slice, self.context(), [projection.fields(epoch)?, epoch.policy.fields.clone()].concat());
        let stored = events.iter().zip(0..).filter(|(event, _)| event.place.segment != NO_SEGMENT);
        let places: Vec<(u32, RowAddress)> = stored.map(|(event, row)| (row, event.place)).collect();
        let (befores, transactions) = file_slice.gather_befores(context, places.clone(), &fields).await?;
        let afters = file_slice.gather_changes(context, places, &fields).await?;
        let side = |found: Vec<FoundRows>, has_image: fn(Op) -> bool| -> Result<Rows> {
            let finish = |part: FoundRows| {
                let part = epoch.policy.narrow(part)?;
                Ok(FoundRows {
                    columns: projection.finish(epoch, part.columns, part.answers.len(), Instant::MAX)?,
                    ..part
                })
            };
            let rows = Rows::of(projection, events.len(), found.into_iter().map(finish).collect::<Result<_>>()?)?;
            let exists =
                BooleanBuffer::collect_bool(events.len(), |row| rows.exists.value(row) && has_image(events[row].op));
            Ok(Rows { exists, ..rows })
        };
        let mut before = side(befores, |op| matches!(op, Op::Update | Op::Delete))?;
        let after = side(afters, |op| !matches!(op, Op::Delete | Op::Truncate))?;
        let transactions = assemble(events.len(), transactions)?.map(|(mut columns, _)| {
            // A flattened update has no before image.
            before.exists = &before.exists & columns[1].as_boolean().values();
            columns.swap_remove(0)
        });
        let about: Vec<ArrayRef> = vec![
            timestamps(events.iter().map(|event| Some(event.time))),
            transactions.unwrap_or_else(|| new_null_array(&DataType::Utf8, events.len())),
            Arc::new(StringArray::from_iter_values(events.iter().map(|event| event.op.name()))),
        ];
        Ok(Pairs { before, after, about })
    }
}
