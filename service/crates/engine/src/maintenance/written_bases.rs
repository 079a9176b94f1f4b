//! Writes down the rows of a managed table once most of its events set no current row.
//!
//! Later reads start from those rows, so a table that is rewritten often reads as quickly as a new one. A base is no
//! larger than the events that it spares a reader, so bases at most double what is stored.

use std::sync::Arc;

use snapflight_core::generation::Span;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::order::Op;
use snapflight_core::position::{Coordinate, Position};
use snapflight_core::{Error, Instant, Result};

use crate::catalog::{Catalog, MANAGED_SOURCE, PositionedSegment, SliceManifest, SourceLog, Table};
use crate::index::{FileSlice, open_file_slice};
use crate::log::{
    Commit, Event, Events, Hints, Segment, SegmentBuilder, State, WrittenBase, read_segment, store_segments,
};
use crate::runtime::Context;
use crate::source::unpacked;

/// Replaying this many needless events costs less than having one more base.
const LEAST_OUTDATED_EVENTS: u64 = 4096;
/// About how much memory the search for the newest events takes for each key.
const BYTES_PER_KEY: u64 = 128;

/// Writes a base for each managed table that has changed since `maintained`, and needs one.
pub(super) async fn write_due_bases(
    context: &Context,
    source_log: &SourceLog,
    catalog: &Catalog,
    maintained: &State,
) -> Result<()> {
    if !catalog.source.is_managed {
        return Ok(());
    }
    let context = Context::background(&context.resources);
    let mut outcome = Ok(());
    for table in due_tables(catalog, maintained, LEAST_OUTDATED_EVENTS) {
        // One table's damaged segment does not hold up the others.
        outcome = outcome.and(write_base(&context, source_log, &table).await);
    }
    outcome
}

/// The tables that have been rewritten since `maintained`, and now need a base.
pub(super) fn due_tables(catalog: &Catalog, maintained: &State, least_outdated_events: u64) -> Vec<Arc<Table>> {
    let changed = catalog.state.tables_changed_since(maintained);
    let rewritten = changed.filter(|table| table.new_segments().any(|segment| segment.outdates > 0));
    let tables = rewritten.filter_map(|table| catalog.table(table.name));
    tables.filter(|table| is_due(table, least_outdated_events)).collect()
}

/// Whether most of the events of the newest file slice, and at least so many, set no current row.
fn is_due(table: &Table, least_outdated: u64) -> bool {
    let Some(base) = table.timeline.base_at(Instant::MAX) else { return false };
    let manifest = table.manifest(base);
    // Of a segment that was joined across the last base, it is not known how much lies after that.
    let whole_segments = manifest.segments.iter().filter(|positioned| !positioned.is_divided());
    let outdated: u64 = whole_segments.map(|positioned| u64::from(positioned.segment.outdates)).sum();
    let current = manifest.events().saturating_sub(outdated);
    outdated >= current.max(least_outdated)
}

async fn write_base(context: &Context, source_log: &SourceLog, table: &Arc<Table>) -> Result<()> {
    let (Some(base), Some(watermark)) = (table.timeline.base_at(Instant::MAX), table.state.watermark) else {
        return Ok(());
    };
    let writer = BaseWriter { context, table, file_slice: open_file_slice(context, table, base).await? };
    let is_current = writer.find_current_events().await?;
    // The rows of the next commit are at least two microseconds later than the watermark.
    let usable_from = watermark.plus(1);
    let base = Arc::new(WrittenBase {
        table: table.name.clone(),
        read_from: None,
        usable_from,
        end: Coordinate { file: 1, pos: table.state.sequence.next().0, row: 0 },
        segments: writer.store(is_current).await?,
    });
    let add_base = |state: &State| {
        let newest = state.tables.get(&table.name).and_then(|log| log.written_bases.last());
        // Another writer may have been quicker.
        if newest.is_some_and(|newest| newest.usable_from >= usable_from) {
            return None;
        }
        // The watermark moves to the base, so that the latest state and the streams are read from it at once.
        Some(Commit { written_bases: vec![Arc::clone(&base)], watermark: Some(usable_from), ..Commit::default() })
    };
    source_log.commit(add_base).await.map(drop)
}

/// The last event of one key.
#[derive(Clone, Copy)]
struct NewestEvent {
    position: Position,
    /// The index of its segment in the manifest.
    segment: usize,
    row: usize,
    sets_row: bool,
}

/// Finds the last event of each key in one partition of the keys.
struct NewestEvents {
    file_slice: Arc<FileSlice>,
    partition: u32,
    partitions: u32,
    keys: KeySet,
    /// One event for each key, by the key's number.
    events: Vec<NewestEvent>,
}

impl NewestEvents {
    /// An event of a managed table has one key: a row that changes its key is deleted and inserted.
    fn add_segment(&mut self, index: usize, events: &Events) -> Result<()> {
        let manifest = &self.file_slice.manifest;
        let positioned = &manifest.segments[index];
        let keys_of = |images| {
            let columns =
                self.file_slice.decode(&positioned.segment, &events.headers, images, self.file_slice.key())?;
            Keys::new(&columns.into_iter().map(unpacked).collect::<Result<Vec<_>, _>>()?)
        };
        let has_deletes = events.headers.op.contains(&Op::Delete);
        let deleted_keys = if has_deletes { Some(keys_of(&events.before)?) } else { None };
        let set_keys = keys_of(&events.after)?;
        for (row, op) in events.headers.op.iter().enumerate() {
            let Some(position) = position_if_replayed(manifest, positioned, events, row) else { continue };
            let sets_row = *op != Op::Delete;
            let keys = if sets_row { Some(&set_keys) } else { deleted_keys.as_ref() };
            let key = keys.and_then(|keys| keys.get(row));
            let key = key.ok_or_else(|| Error::internal("an event of a managed table has no key"))?;
            if key.partition(self.partitions) != self.partition {
                continue;
            }
            let event = NewestEvent { position, segment: index, row, sets_row };
            match self.events.get_mut(self.keys.insert(key) as usize) {
                Some(newest) if newest.position < position => *newest = event,
                Some(_) => {}
                None => self.events.push(event),
            }
        }
        Ok(())
    }
}

/// A joined segment may also hold events from before the base, or of an earlier table of the same name.
fn position_if_replayed(
    manifest: &SliceManifest,
    positioned: &PositionedSegment,
    events: &Events,
    row: usize,
) -> Option<Position> {
    let position = Position { generation: 0, coordinate: events.headers.coordinate(row) };
    let is_replayed =
        positioned.owns(position) && manifest.replayed_times().contains(&Instant(events.headers.time[row]));
    is_replayed.then_some(position)
}

struct BaseWriter<'a> {
    context: &'a Context,
    table: &'a Table,
    /// The table's newest file slice.
    file_slice: Arc<FileSlice>,
}

impl BaseWriter<'_> {
    async fn read<T: Send + 'static>(
        &self,
        index: usize,
        work: impl FnOnce(Events) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let segment = &self.file_slice.manifest.segments[index].segment;
        let _memory = self.context.resources.loads.reserve(2 * segment.image_bytes).await;
        read_segment(self.context, &self.table.source.log, segment, work).await
    }

    /// Says of each event of each segment whether it set a current row. Keys that do not fit in memory take passes.
    async fn find_current_events(&self) -> Result<Vec<Vec<bool>>> {
        let manifest = &self.file_slice.manifest;
        let resources = &self.context.resources;
        let quota = (resources.memory.indexes / 4).max(LEAST_OUTDATED_EVENTS * BYTES_PER_KEY);
        let outdated: u64 = manifest.segments.iter().map(|positioned| u64::from(positioned.segment.outdates)).sum();
        // Every key has an insert, and at least half of what is counted as outdated are no inserts.
        let needed = manifest.events().saturating_sub(outdated / 2).max(1) * BYTES_PER_KEY;
        let partitions = needed.div_ceil(quota) as u32;
        let _memory = resources.indexes.reserve(needed.min(quota)).await;

        let mut is_current: Vec<Vec<bool>> =
            manifest.segments.iter().map(|positioned| vec![false; positioned.segment.rows as usize]).collect();
        for partition in 0..partitions {
            let file_slice = Arc::clone(&self.file_slice);
            let mut newest =
                NewestEvents { file_slice, partition, partitions, keys: KeySet::default(), events: Vec::new() };
            for index in 0..manifest.segments.len() {
                newest = self.read(index, move |events| newest.add_segment(index, &events).map(|()| newest)).await?;
            }
            for event in newest.events {
                is_current[event.segment][event.row] = event.sets_row;
            }
        }
        Ok(is_current)
    }

    /// Copies the current events into new segments, and stores those.
    async fn store(&self, is_current: Vec<Vec<bool>>) -> Result<Vec<Arc<Segment>>> {
        let mut stored = Vec::new();
        let mut open: Option<SegmentBuilder> = None;
        for (index, is_current) in is_current.into_iter().enumerate().filter(|(_, rows)| rows.contains(&true)) {
            let source = Arc::clone(&self.file_slice.manifest.segments[index].segment);
            let filled = open.take();
            let copy = move |events| Ok(copy_rows(&source, &events, &is_current, filled));
            let mut builders = self.read(index, copy).await?;
            open = builders.pop_if(|last| !last.is_full());
            for builder in builders {
                stored.push(self.store_segment(builder).await?);
            }
        }
        if let Some(builder) = open {
            stored.push(self.store_segment(builder).await?);
        }
        Ok(stored)
    }

    async fn store_segment(&self, builder: SegmentBuilder) -> Result<Arc<Segment>> {
        let segment = self.context.compute(move || builder.finish()).await?;
        let mut segment = Arc::new(Segment { arrived: self.table.state.sequence, ..segment });
        store_segments(&self.table.source.log, std::slice::from_mut(&mut segment)).await?;
        Ok(segment)
    }
}

/// Adds the chosen events, as inserts, to the open segment and to as many new ones as they need.
fn copy_rows(
    source: &Segment,
    events: &Events,
    is_chosen: &[bool],
    mut open: Option<SegmentBuilder>,
) -> Vec<SegmentBuilder> {
    let hints: Hints = source.fields.iter().filter_map(|field| Some((field.name.clone(), field.hint?))).collect();
    let mut builders = Vec::new();
    // A segment has one type for each name, and ALTER TABLE may have come between two.
    builders.extend(open.take_if(|builder| builder.hints != hints));
    for row in (0..is_chosen.len()).filter(|row| is_chosen[*row]) {
        let event = Event { op: Op::Create, before: None, statement: None, ..events.event(row) };
        let builder = open.get_or_insert_with(|| SegmentBuilder::new(source.table.clone(), Arc::clone(&hints)));
        builder.push(&event, Span::of_event(0, event.coordinate, event.time, None, true), MANAGED_SOURCE);
        builders.extend(open.take_if(|builder| builder.is_full()));
    }
    builders.extend(open);
    builders
}
