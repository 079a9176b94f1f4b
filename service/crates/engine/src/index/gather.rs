//! Loads chosen rows of a file slice's parts, and the images of chosen events.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::Admission;
use snapflight_core::Result;
use snapflight_core::version_map::RowAddress;

use super::derived::DerivedEvents;
use super::effect::SliceEvent;
use super::file_slice::{FileSlice, Part};
use super::parts::{load_segment_details, load_values, reserve_to_load, segment_admission};
use super::values::ReadField;
use crate::runtime::Context;

/// How many parts one read by key loads side by side.
pub const PARTS_AT_ONCE: usize = 8;
/// Before images are loaded without a reservation of memory, so fewer segments are loaded side by side.
const DETAILS_AT_ONCE: usize = 2;

/// Rows that were found in one part.
pub struct FoundRows {
    /// For each row, the index of the probe, event or key that it answers.
    pub answers: Vec<u32>,
    pub columns: Vec<ArrayRef>,
}

/// Rows to load from one part, and the answer that each of them is.
#[derive(Default)]
pub struct WantedRows {
    answers: Vec<u32>,
    rows: Vec<u32>,
}

impl WantedRows {
    #[inline]
    pub fn push(&mut self, answer: u32, row: u32) {
        self.answers.push(answer);
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// Events whose images are to be loaded, by segment.
#[derive(Default)]
pub struct WantedEvents(BTreeMap<usize, WantedRows>);

impl WantedEvents {
    #[inline]
    pub fn push(&mut self, answer: u32, address: RowAddress) {
        self.0.entry(address.segment as usize).or_default().push(answer, address.row);
    }

    /// Wants each event that a segment stores, as the answer with the event's own index.
    fn all_of(events: &[SliceEvent]) -> Self {
        let mut wanted = Self::default();
        for (event, answer) in events.iter().zip(0..) {
            if let Some(address) = event.stored_at() {
                wanted.push(answer, address);
            }
        }
        wanted
    }
}

/// The images of some events. An event that no segment stores, such as a `TRUNCATE` statement, is in none of the lists.
#[derive(Default)]
pub struct EventImages {
    pub before: Vec<FoundRows>,
    pub after: Vec<FoundRows>,
    /// The one column of these holds the events' transaction ids.
    pub transactions: Vec<FoundRows>,
    /// The one column of these says whether each event came with a before image.
    pub has_before: Vec<FoundRows>,
}

/// Loads `fields` of both images of some events. The answers are indexes into `events`.
pub async fn load_event_images(
    context: &Context,
    file_slice: &FileSlice,
    events: &[SliceEvent],
    fields: &[ReadField],
) -> Result<EventImages> {
    let mut images = EventImages::default();
    for found in gather_details(context, file_slice, WantedEvents::all_of(events), fields).await? {
        images
            .transactions
            .push(FoundRows { answers: found.before.answers.clone(), columns: vec![found.transactions] });
        images.has_before.push(FoundRows { answers: found.before.answers.clone(), columns: vec![found.has_before] });
        images.before.push(found.before);
    }
    images.after = gather_after_images(context, file_slice, WantedEvents::all_of(events), fields).await?;
    Ok(images)
}

/// Loads some rows of one part. The caller has reserved the memory.
pub async fn gather_rows(
    context: &Context,
    file_slice: &FileSlice,
    part: usize,
    wanted: WantedRows,
    fields: &[ReadField],
    admission: Admission,
) -> Result<FoundRows> {
    let values = load_values(context, file_slice, part, fields, admission).await?;
    let rows = UInt32Array::from(wanted.rows);
    let columns = values.iter().map(|values| values.take(&rows)).collect::<Result<_>>()?;
    Ok(FoundRows { answers: wanted.answers, columns })
}

pub async fn gather_after_images(
    context: &Context,
    file_slice: &FileSlice,
    wanted: WantedEvents,
    fields: &[ReadField],
) -> Result<Vec<FoundRows>> {
    let loads = stream::iter(wanted.0).map(|(segment, rows)| async move {
        let part = file_slice.part_of_segment(segment);
        let _memory = reserve_to_load(context, file_slice, part, fields).await;
        gather_rows(context, file_slice, part, rows, fields, Admission::Keep).await
    });
    loads.buffered(PARTS_AT_ONCE).boxed().try_collect().await
}

/// The before images of some events of one segment, and what is loaded along with them.
pub struct FoundDetails {
    pub before: FoundRows,
    transactions: ArrayRef,
    has_before: ArrayRef,
}

pub async fn gather_details(
    context: &Context,
    file_slice: &FileSlice,
    wanted: WantedEvents,
    fields: &[ReadField],
) -> Result<Vec<FoundDetails>> {
    let admission = segment_admission(context, file_slice);
    let loads = stream::iter(wanted.0).map(|(segment, WantedRows { answers, rows })| async move {
        let rows = UInt32Array::from(rows);
        if let Part::Derived(derived) = file_slice.part(file_slice.part_of_segment(segment)) {
            return derived_details(derived, answers, &rows, fields);
        }
        let details = load_segment_details(context, file_slice, segment, admission).await?;
        let columns = fields.iter().map(|field| field.values_in(&details.before).take(&rows));
        Ok(FoundDetails {
            before: FoundRows { answers, columns: columns.collect::<Result<_>>()? },
            transactions: take(&details.transaction, &rows, None)?,
            has_before: take(&details.has_before, &rows, None)?,
        })
    });
    loads.buffered(DETAILS_AT_ONCE).boxed().try_collect().await
}

fn derived_details(
    derived: &DerivedEvents,
    answers: Vec<u32>,
    rows: &UInt32Array,
    fields: &[ReadField],
) -> Result<FoundDetails> {
    let columns = fields.iter().map(|field| derived.values_before(*field).take(rows));
    Ok(FoundDetails {
        before: FoundRows { answers, columns: columns.collect::<Result<_>>()? },
        transactions: take(&derived.transactions, rows, None)?,
        has_before: Arc::new(BooleanArray::from(vec![true; rows.len()])),
    })
}
