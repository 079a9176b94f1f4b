//! Replays a range of a file slice's events into an index, in memory if it fits and in scratch space if not.

use std::sync::Arc;

use futures::TryStreamExt;
use snapflight_core::key::Key;
use snapflight_core::order::Op;
use snapflight_core::position::Position;
use snapflight_core::version_map::{Change, RowAddress, VersionMap, VersionMapBuilder};
use snapflight_core::{Instant, Result};

use super::bag::Bag;
use super::decoded::{EventDefect, SegmentRows};
use super::effect::{Effect, KeyWrites, SliceEvent};
use super::file_slice::FileSlice;
use super::replay::{ReplayRange, ReplayedBatch, replayed_events};
use super::spilled::{SpilledIndex, SpilledIndexBuilder};
use crate::catalog::{DefectiveEvent, KeyBasis};
use crate::runtime::Context;

/// About how much memory one event takes in an index that is being built.
pub(super) const BYTES_PER_EVENT: u64 = 128;
const MOST_PARTITIONS: u64 = 4096;

/// How much memory the building of one index may take.
fn memory_quota(context: &Context) -> u64 {
    (context.resources.memory.indexes / 2).max(1)
}

/// How many events can be indexed without scratch space.
pub fn events_that_fit_in_memory(context: &Context) -> u64 {
    memory_quota(context) / BYTES_PER_EVENT
}

/// The changes that a range of events made.
pub enum IndexedChanges {
    InMemory(VersionMap),
    Spilled(SpilledIndex),
}

/// What replaying a range of events has shown, besides its changes.
pub struct ReplayNotes {
    /// The effective time of the last streamed event.
    pub clock: Instant,
    pub schema_changes: Vec<EffectiveDdl>,
    pub first_defect: Option<DefectiveEvent>,
    pub later_events: LaterEvents,
}

/// Where the streamed events begin that are too late for a file slice. A position is the greatest if there are none.
#[derive(Clone, Copy)]
pub struct LaterEvents {
    /// The first that happened when the next base took over, or later.
    pub from_takeover: Position,
    /// The first that happened later than that, and so after the next base was read.
    pub after_takeover: Position,
}

impl LaterEvents {
    pub const NONE: Self = Self { from_takeover: Position::MAX, after_takeover: Position::MAX };

    /// Takes account of one event. `last` is the last instant of the file slice.
    #[inline]
    pub fn note(&mut self, time: Instant, position: Position, last: Instant) {
        if time <= last {
            return;
        }
        self.from_takeover = self.from_takeover.min(position);
        if time > last.plus(1) {
            self.after_takeover = self.after_takeover.min(position);
        }
    }
}

/// When a schema change took effect. That is later than its source time if an event ahead of it was.
pub struct EffectiveDdl {
    pub position: Position,
    pub time: Instant,
}

/// Indexes the events of `range`. It first waits for memory, which it holds until `finish`, run off the I/O threads,
/// has made the result.
pub async fn index_events<T: Send + 'static>(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    range: ReplayRange,
    finish: impl FnOnce(IndexedChanges, ReplayNotes) -> T + Send + 'static,
) -> Result<T> {
    file_slice.check_settled(&[])?;
    let events = file_slice.manifest.events_in(range.logged.segments.clone()) + range.derived.len() as u64;
    let _memory = context.resources.reserve_for_index((events * BYTES_PER_EVENT).min(memory_quota(context))).await;
    let mut builder = IndexBuilder {
        file_slice: Arc::clone(file_slice),
        sink: Sink::for_events(context, events)?,
        bag: (file_slice.key_basis == KeyBasis::Bag).then(Bag::default),
        notes: ReplayNotes {
            clock: range.logged.clock,
            schema_changes: Vec::new(),
            first_defect: None,
            later_events: LaterEvents::NONE,
        },
    };
    let mut ordered = replayed_events(context, file_slice, range);
    while let Some(batch) = ordered.try_next().await? {
        let apply_batch = move || {
            builder.apply(&batch)?;
            Ok(builder)
        };
        builder = context.compute(apply_batch).await?;
    }
    context.compute(move || Ok(finish(builder.sink.finish()?, builder.notes))).await
}

struct IndexBuilder {
    file_slice: Arc<FileSlice>,
    sink: Sink,
    /// It is `None` for a table with a key.
    bag: Option<Bag>,
    notes: ReplayNotes,
}

impl IndexBuilder {
    fn apply(&mut self, batch: &ReplayedBatch) -> Result<()> {
        let replayed = self.file_slice.manifest.replayed_times();
        for next in batch.iter() {
            let event = &next.event;
            if !event.op.is_read() {
                self.notes.clock = event.time;
                self.notes.later_events.note(event.time, event.position, *replayed.end());
            }
            if event.stored_at().is_none() {
                self.notes.schema_changes.push(EffectiveDdl { position: event.position, time: event.time });
            }
            match next.effect(&replayed) {
                Effect::OutOfRange | Effect::ChangesSchema => continue,
                Effect::SetAside => {}
                Effect::RemovesAllRows => {
                    self.bag.iter_mut().for_each(Bag::clear);
                    self.sink.push(removal(event), None)?;
                }
                Effect::Writes(_) if self.bag.is_some() => self.apply_to_bag(event, next.rows)?,
                Effect::Writes(KeyWrites { removes, sets }) => {
                    if removes.is_some() {
                        self.sink.push(removal(event), removes)?;
                    }
                    if sets.is_some() {
                        self.sink.push(Change { sets_row: true, ..removal(event) }, sets)?;
                    }
                }
            }
            if self.notes.first_defect.is_none()
                && let Some(rows) = next.rows
                && let Some(defect) = rows.defects_of(event.address.row).first()
            {
                let description = describe_defect(&self.file_slice, rows, event.address, defect);
                self.notes.first_defect = Some(DefectiveEvent { time: event.time, description });
            }
        }
        Ok(())
    }

    fn apply_to_bag(&mut self, event: &SliceEvent, rows: Option<&SegmentRows>) -> Result<()> {
        let (Some(bag), Some(rows)) = (&mut self.bag, rows) else { return Ok(()) };
        let images = rows.hashes[event.address.row as usize];
        if matches!(event.op, Op::Update | Op::Delete) {
            match bag.remove(images.before) {
                Some(row) => self.sink.push(removal(event), Some(Key::Bytes(&row)))?,
                None => {
                    let description = "it has no key, and an event changes a row that it is not known to have".into();
                    self.notes.first_defect.get_or_insert(DefectiveEvent { time: event.time, description });
                }
            }
        }
        if event.op != Op::Delete {
            let row = bag.add(images.after);
            self.sink.push(Change { sets_row: true, ..removal(event) }, Some(Key::Bytes(&row)))?;
        }
        Ok(())
    }
}

/// The change by which an event leaves a key, or all keys, without a row.
fn removal(event: &SliceEvent) -> Change {
    Change { time: event.time, position: event.position, address: event.address, op: event.op, sets_row: false }
}

/// Names the input line of a defective event, and says what became of the event.
fn describe_defect(file_slice: &FileSlice, rows: &SegmentRows, address: RowAddress, defect: &EventDefect) -> String {
    let row = address.row as usize;
    let folder = file_slice.source.changes.as_ref().map(|folder| folder.url() + "/").unwrap_or_default();
    let origins = &file_slice.segment(address.segment as usize).origins;
    let file = origins.get(rows.headers.origin[row] as usize).map_or("", String::as_str);
    let outcome = if defect.is_fatal { "was set aside" } else { "is in doubt" };
    format!("{folder}{file}, line {}, {outcome}: {}", rows.headers.line[row], defect.problem)
}

/// Where the changes go while an index is built.
enum Sink {
    InMemory(VersionMapBuilder),
    Spilled(Box<SpilledIndexBuilder>),
}

impl Sink {
    fn for_events(context: &Context, events: u64) -> Result<Self> {
        let quotas_needed = (events * BYTES_PER_EVENT).div_ceil(memory_quota(context));
        if quotas_needed <= 1 {
            return Ok(Self::InMemory(VersionMapBuilder::with_capacity(events as usize)));
        }
        // Partitions of half the size leave room to load one while another is in use.
        let partitions = (2 * quotas_needed).min(MOST_PARTITIONS) as u32;
        Ok(Self::Spilled(Box::new(SpilledIndexBuilder::new(&context.resources.scratch, partitions)?)))
    }

    /// Adds the next change in log order. A truncate has no key.
    #[inline]
    fn push(&mut self, change: Change, key: Option<Key<'_>>) -> Result<()> {
        match self {
            Self::InMemory(builder) => builder.push(change, key),
            Self::Spilled(builder) => builder.push(change, key)?,
        }
        Ok(())
    }

    fn finish(self) -> Result<IndexedChanges> {
        Ok(match self {
            Self::InMemory(builder) => IndexedChanges::InMemory(builder.finish()),
            Self::Spilled(builder) => IndexedChanges::Spilled(builder.finish()?),
        })
    }
}
