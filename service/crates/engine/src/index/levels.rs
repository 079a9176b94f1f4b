//! Indexes a file slice, in levels if it is still growing.
//!
//! Every commit makes a growing file slice a new one. Its log is therefore divided into ranges at points that later
//! events do not move, and each range is indexed by itself, so that a commit costs only the last one.

use std::ops::RangeBounds;
use std::sync::Arc;

use snapflight_cache::Admission;
use snapflight_core::ddl::Fill;
use snapflight_core::key::Key;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::schema::{SchemaField, SchemaVersion, VersionColumn, VersionStart};
use snapflight_core::version_map::KeyState;
use snapflight_core::{Instant, Result};

use super::change_index::ChangeIndex;
use super::derived::digest_of_range;
use super::effect::SliceEvent;
use super::file_slice::FileSlice;
use super::index_builder::{LaterEvents, events_that_fit_in_memory};
use super::ordered::LogRange;
use super::replay::ReplayRange;
use crate::catalog::{PositionedSegment, SliceFindings};
use crate::runtime::{CacheKey, Context, Digest};

/// A full level has about this many events, or fewer where the memory for indexes is short.
const FULL_LEVEL_EVENTS: u64 = 1 << 17;
/// The events after the last full level go into small levels, this many of which make a full one.
const SMALL_LEVELS_PER_FULL: u64 = 8;

/// The indexes of consecutive ranges of a file slice's log, oldest first. A log that is not divided has one.
pub struct IndexLevels(Vec<Arc<ChangeIndex>>);

/// What one event did to one key.
pub struct KeyChange {
    pub event: SliceEvent,
    /// Whether the event's after image is the key's row. Otherwise the key has no row afterwards.
    pub sets_row: bool,
}

impl IndexLevels {
    /// Takes each level from the cache, or builds it.
    pub async fn of(context: &Context, file_slice: &Arc<FileSlice>) -> Result<Self> {
        Ok(Self(match Self::if_divided(context, file_slice).await? {
            Some(levels) => levels.into_iter().map(|(_, level)| level).collect(),
            None => vec![ChangeIndex::of(context, file_slice).await?],
        }))
    }

    /// Each level with the digest that names it, if there are several.
    pub(super) async fn if_divided(
        context: &Context,
        file_slice: &Arc<FileSlice>,
    ) -> Result<Option<Vec<(Digest, Arc<ChangeIndex>)>>> {
        let manifest = &file_slice.manifest;
        let starts = if should_divide(context, file_slice) {
            level_starts(file_slice, events_that_fit_in_memory(context).clamp(1, FULL_LEVEL_EVENTS))
        } else {
            Vec::new()
        };
        if starts.is_empty() {
            return Ok(None);
        }
        let mut levels = Vec::new();
        let derived = file_slice.derived_headers();
        let mut range =
            ReplayRange { logged: LogRange { segments: 0..0, ddl: 0..0, clock: Instant::MIN }, derived: 0..0 };
        for end in starts.into_iter().chain([manifest.segments.len()]) {
            let next_start = manifest.segments.get(end).map_or(Position::MAX, |segment| segment.first);
            let logged = &mut range.logged;
            logged.segments = logged.segments.end..end;
            logged.ddl = logged.ddl.end..manifest.streamed_ddl.partition_point(|change| change.position < next_start);
            range.derived = range.derived.end..derived.partition_point(|header| header.position < next_start);
            let build = |context| ChangeIndex::build_level(context, Arc::clone(file_slice), range.clone());
            let digest = level_digest(file_slice, &range);
            let level = context.cached(CacheKey::ChangeIndex(digest), Admission::Keep, build).await?;
            range.logged.clock = level.notes.clock;
            levels.push((digest, level));
        }
        Ok(Some(levels))
    }

    /// Stands for the index of a file slice that is known to have no schema change and no defective event, in what a
    /// receipt asks of it. It finds no change.
    pub fn without_findings() -> Self {
        Self(Vec::new())
    }

    /// Whether every change up to `instant` has happened at `bound`.
    pub(super) fn includes_all_until(&self, bound: ReadBound, instant: Instant) -> Result<bool> {
        for level in &self.0 {
            if level.read_point(bound)? < level.read_point(instant.into())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A lookup goes in this order, as the newest level that has touched a key has the answer for it.
    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Arc<ChangeIndex>> {
        self.0.iter().rev()
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = &Arc<ChangeIndex>> {
        self.0.iter()
    }

    /// Only a file slice with no end is divided, and no event is too late for that.
    pub fn later_events(&self) -> LaterEvents {
        self.0.last().map_or(LaterEvents::NONE, |level| level.notes.later_events)
    }

    pub fn is_spilled(&self) -> bool {
        self.0.iter().any(|level| level.is_spilled())
    }

    /// Says where the row of one key is at `bound`.
    pub(super) async fn state_of(&self, context: &Context, key: Key<'_>, bound: ReadBound) -> Result<KeyState> {
        for level in self.newest_first() {
            let state = level.partition(context, level.partition_of(key)).await?.version_map.find(key, bound);
            if state != KeyState::Untouched {
                return Ok(state);
            }
        }
        Ok(KeyState::Untouched)
    }

    /// The version of the file slice's schema that is in force at `bound`.
    pub fn version_at(&self, file_slice: &FileSlice, bound: ReadBound) -> usize {
        file_slice.schema().versions[1..].iter().take_while(|version| self.has_begun(version, bound)).count()
    }

    fn has_begun(&self, version: &SchemaVersion, bound: ReadBound) -> bool {
        let Some(VersionStart { position, time: source_time }) = version.begins else { return false };
        let mut replayed = self.0.iter().flat_map(|level| &level.notes.schema_changes);
        let effective_time = replayed.find(|change| change.position == position).map(|change| change.time);
        bound.includes(effective_time.unwrap_or(source_time), position)
    }

    /// What the file slice and its index show of how complete a read of `columns` is.
    pub fn findings<'a>(
        &'a self,
        file_slice: &'a FileSlice,
        columns: impl Iterator<Item = &'a VersionColumn>,
    ) -> SliceFindings<'a> {
        let unknown = columns.filter(|column| has_unknown_values(&file_slice.schema().fields[column.field_id]));
        let logged_defect = self.0.iter().find_map(|level| level.notes.first_defect.as_ref());
        let defects = logged_defect.into_iter().chain(file_slice.doubt.as_deref());
        SliceFindings {
            key: file_slice.key_basis,
            first_defect: defects.min_by_key(|defect| defect.time),
            unknown_fills: unknown.map(|column| column.name.as_str()).collect(),
        }
    }

    /// The changes of one key whose effective times are within `times`, truncates included, in log order.
    pub async fn changes_of_key(
        &self,
        context: &Context,
        key: Key<'_>,
        times: impl RangeBounds<Instant>,
    ) -> Result<Vec<KeyChange>> {
        let mut changes = Vec::new();
        for level in &self.0 {
            let partition = level.partition(context, level.partition_of(key)).await?;
            for change in partition.version_map.changes_of(key).iter().filter(|change| times.contains(&change.time)) {
                changes.push(KeyChange { event: change.into(), sets_row: change.sets_row });
            }
        }
        Ok(changes)
    }
}

/// Whether the rows of the base are older than a field, with nothing to say what it holds in them.
fn has_unknown_values(field: &SchemaField) -> bool {
    field.fill == Fill::Unknown && field.exported.is_none()
}

/// Levels pay off where small commits keep arriving, unless a scan has had the whole index built anyway.
fn should_divide(context: &Context, file_slice: &FileSlice) -> bool {
    let settings = &file_slice.source.settings;
    let is_growing =
        file_slice.manifest.last == Instant::MAX && (settings.push || settings.streamed || settings.mysql.is_some());
    is_growing && !file_slice.key().is_empty() && !context.resources.cache.contains(&ChangeIndex::cache_key(file_slice))
}

/// The segments with which the levels after the first begin.
fn level_starts(file_slice: &FileSlice, full_level: u64) -> Vec<usize> {
    let manifest = &file_slice.manifest;
    let full_levels = manifest.events() / full_level;
    let mut starts = Vec::new();
    let mut events = 0;
    let mut events_before_level = 0;
    let mut earlier_reach = Position::default();
    for (index, pair) in manifest.segments.windows(2).enumerate() {
        let (segment, next) = (&pair[0], &pair[1]);
        events += u64::from(segment.segment.rows);
        let is_in_full_level = events_before_level / full_level < full_levels;
        let level_size = if is_in_full_level { full_level } else { full_level.div_ceil(SMALL_LEVELS_PER_FULL) };
        let is_level_filled = events / level_size > events_before_level / level_size;
        let mut next_start = next.first;
        if !file_slice.source.numbers_rows_in_order() {
            // One binlog offset may be a compressed transaction, whose events are ordered together.
            next_start.coordinate.row = 0;
        }
        if is_level_filled && can_end_level(segment, earlier_reach, next_start) {
            starts.push(index + 1);
            events_before_level = events;
        }
        earlier_reach = earlier_reach.max(segment.last);
    }
    starts
}

/// Whether a level can end with `segment`. `earlier_reach` is the last position in any segment before it.
fn can_end_level(segment: &PositionedSegment, earlier_reach: Position, next_start: Position) -> bool {
    let has_last_event_so_far = earlier_reach < segment.last;
    // The time of a snapshot's rows hangs on the event after them, so a level ends with a streamed one.
    let is_streamed = segment.segment.spans.iter().all(|span| span.streamed);
    has_last_event_so_far && segment.last < next_start && is_streamed
}

/// Names a level by all that it depends on, and by nothing that a later commit changes.
fn level_digest(file_slice: &FileSlice, ReplayRange { logged: range, derived }: &ReplayRange) -> Digest {
    let manifest = &file_slice.manifest;
    let segments: Vec<_> = manifest.segments[range.segments.clone()].iter().map(PositionedSegment::identity).collect();
    Digest::of((
        segments,
        range.segments.start,
        &manifest.streamed_ddl[range.ddl.clone()],
        range.clock,
        (derived.start, digest_of_range(file_slice.derived_headers(), derived)),
        file_slice.decoder.digest,
        manifest.base.replay_from,
    ))
}
