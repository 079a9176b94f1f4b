//! Changes as pairs of a row before and the row after.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field};
use futures::stream::BoxStream;
use snapflight_core::order::Op;
use snapflight_core::{Instant, Result};

use crate::index::{FoundRows, SliceEvent, load_event_images, repeat};
use crate::read::batches::timestamps;
use crate::read::epoch::SchemaEpoch;
use crate::read::projection::Projection;
use crate::read::rows::Rows;
use crate::runtime::Context;

pub(super) type PairStream = BoxStream<'static, Result<Pairs>>;

/// The last column of events and of a row's history, where foreign keys act on the table.
pub(in crate::read) fn derived_field() -> Field {
    Field::new("_derived", DataType::Boolean, false)
}

/// What is known of each change besides its rows, where a change is one event.
pub(in crate::read) struct EventDetails {
    pub times: ArrayRef,
    pub transactions: ArrayRef,
    pub operations: ArrayRef,
    /// Whether a foreign key made the change.
    pub derived: ArrayRef,
}

impl EventDetails {
    /// Repeats the details of the first event.
    pub fn repeated(&self, count: usize) -> Result<Self> {
        Ok(Self {
            times: repeat(&self.times, count)?,
            transactions: repeat(&self.transactions, count)?,
            operations: repeat(&self.operations, count)?,
            derived: repeat(&self.derived, count)?,
        })
    }
}

/// Changes, with all of the table's columns. An insert has no row before, and a delete has none after.
pub(in crate::read) struct Pairs {
    pub before: Rows,
    pub after: Rows,
    /// Net changes have no details.
    pub details: Option<EventDetails>,
}

impl Pairs {
    pub fn net(before: Rows, after: Rows) -> Self {
        Self { before, after, details: None }
    }

    /// Loads the images of some events of one schema epoch, as far as the caller may see them.
    pub async fn of_events(
        context: &Context,
        epoch: &SchemaEpoch,
        projection: &Projection,
        events: &[SliceEvent],
    ) -> Result<Self> {
        let fields = projection.fields_with_policy(epoch)?;
        let images = load_event_images(context, &epoch.file_slice, events, &fields).await?;
        let mut before = image_rows(epoch, projection, events, images.before, has_before_image)?;
        let after = image_rows(epoch, projection, events, images.after, has_after_image)?;
        // An update that was flattened on its way has no before image.
        if let Some(has_before) = Rows::assemble(events.len(), images.has_before)? {
            before.exists = &before.exists & has_before.columns[0].as_boolean().values();
        }
        let transactions = match Rows::assemble(events.len(), images.transactions)? {
            Some(mut rows) => rows.columns.swap_remove(0),
            None => new_null_array(&DataType::Utf8, events.len()),
        };
        let details = EventDetails {
            times: timestamps(events.iter().map(|event| Some(event.time))),
            transactions,
            operations: Arc::new(StringArray::from_iter_values(events.iter().map(|event| event.op.name()))),
            derived: Arc::new(events.iter().map(|event| Some(event.is_derived())).collect::<BooleanArray>()),
        };
        Ok(Self { before, after, details: Some(details) })
    }
}

fn has_before_image(op: Op) -> bool {
    matches!(op, Op::Update | Op::Delete)
}

fn has_after_image(op: Op) -> bool {
    !matches!(op, Op::Delete | Op::Truncate)
}

/// Gives one row for each event. It exists if the event has such an image and the access policy admits it.
fn image_rows(
    epoch: &SchemaEpoch,
    projection: &Projection,
    events: &[SliceEvent],
    images: Vec<FoundRows>,
    has_image: fn(Op) -> bool,
) -> Result<Rows> {
    let admitted = images.into_iter().map(|found| projection.finish_found(epoch, found, Instant::MAX));
    let rows = Rows::of(projection, events.len(), admitted.collect::<Result<_>>()?)?;
    let exists = BooleanBuffer::collect_bool(events.len(), |row| rows.exists.value(row) && has_image(events[row].op));
    Ok(Rows { exists, ..rows })
}
