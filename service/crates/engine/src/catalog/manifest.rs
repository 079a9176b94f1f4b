//! Lists the segments and schema changes that a file slice needs, from their summaries alone.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use snapflight_core::Instant;
use snapflight_core::ddl::Action;
use snapflight_core::position::Position;
use snapflight_core::timeline::Base;
use snapflight_core::wire::ValueForms;

use super::positioned::{PositionedDdl, PositionedSegment};
use super::summaries::TableSummaries;
use crate::log::Segment;
use crate::runtime::Digest;
use crate::source::StoredBase;
use crate::source::aurora::PartsWatch;

/// What one file slice is made of: a base, and the part of the log that is replayed on it.
pub struct SliceManifest {
    /// A digest of everything that the manifest lists.
    pub digest: Digest,
    /// A digest that also covers what lies outside the file slice and may still settle its types or its key.
    digest_with_evidence: Digest,
    /// Where the segments are cut off at the base's position, every time is replayed.
    pub base: Base,
    /// The last instant that the file slice serves.
    pub last: Instant,
    /// The base's rows. `None` if the base is an empty table.
    pub stored_base: Option<Arc<dyn StoredBase>>,
    /// The segments in log order. They may also hold events from before and after [`Self::replayed_times`].
    pub segments: Vec<PositionedSegment>,
    /// The schema changes that take a place in the order of events.
    pub streamed_ddl: Vec<PositionedDdl>,
    /// Which of the table's schema changes neither precede all of the segments nor follow them.
    pub ddl_range: Range<usize>,
    later_changes: OnceLock<Vec<LaterChange>>,
    export_parts: Arc<PartsWatch>,
}

/// A schema change, or the start of a segment of streamed events, that is too late for a file slice.
#[derive(Clone, Copy)]
pub struct LaterChange {
    pub time: Instant,
    pub position: Position,
}

/// What a manifest is worked out from.
pub(super) struct ManifestInputs<'a> {
    pub table: TableSummaries<'a>,
    pub label: &'a str,
    pub value_forms: &'a BTreeMap<String, ValueForms>,
    pub base: Base,
    pub last: Instant,
    pub stored_base: Option<&'a Arc<dyn StoredBase>>,
    /// Where the base's rows stand in the log, if they are a snapshot's.
    pub snapshot: Option<Position>,
    /// The base's rows, if they were written down from a managed table's events. They all lie ahead of `snapshot`.
    pub written_rows: &'a [Arc<Segment>],
}

impl SliceManifest {
    pub(super) fn new(inputs: &ManifestInputs<'_>) -> Self {
        let ManifestInputs { table, label, value_forms, mut base, last, stored_base, snapshot, written_rows } = *inputs;

        // Effective time is a running maximum, so the file slice starts at the first event that is late enough and ends
        // at the last that is early enough. All between those positions counts, whatever its own time.
        let start = snapshot.or_else(|| first_position_from(table, base.replay_from)).unwrap_or(Position::MAX);
        let end = last_position_until(table, last);
        let is_within_end = |position: Position| end.is_some_and(|end| position <= end);
        let overlapping = end.into_iter().flat_map(|end| table.segments.overlapping(start, end));
        let segments: Vec<PositionedSegment> = if snapshot.is_some() {
            // The events after a snapshot may be dated before it, so only its position tells what it replaces.
            base.replay_from = Instant::MIN;
            let written = written_rows.iter().filter_map(|segment| PositionedSegment::new(segment, table.generations));
            let mut segments: Vec<PositionedSegment> = written.collect();
            segments.sort_by_key(|segment| segment.first);
            segments.extend(overlapping.filter_map(|segment| segment.starting_at(start)));
            segments
        } else {
            overlapping.cloned().collect()
        };

        let ddl_end = table.ddl.partition_point(|change| is_within_end(change.position));
        let ddl_so_far = &table.ddl[..ddl_end];
        let first_loaded = segments.first().map_or(start, |segment| segment.first.min(start));
        let precedes_segments = |change: &PositionedDdl| {
            let is_of_snapshot = Some(change.position) == snapshot && matches!(change.ddl.action, Action::Found(_));
            is_of_snapshot || change.position < first_loaded
        };
        let ddl_range = ddl_so_far.partition_point(precedes_segments)..ddl_end;
        let streamed_ddl =
            table.ddl[ddl_range.clone()].iter().filter(|change| !matches!(change.ddl.action, Action::Found(_)));

        let digest = Digest::of((
            label,
            (base.replay_from, base.usable_from, last),
            stored_base.map(|stored| stored.identity()),
            segments.iter().map(PositionedSegment::identity).collect::<Vec<_>>(),
            ddl_so_far,
            table.generations,
        ));
        let evidence = (value_forms, table.stored_bases.len(), table.ddl.len(), table.declared_key(base.usable_from));
        Self {
            digest,
            digest_with_evidence: Digest::of((digest, evidence)),
            base,
            last,
            stored_base: stored_base.cloned(),
            segments,
            streamed_ddl: streamed_ddl.cloned().collect(),
            ddl_range,
            later_changes: OnceLock::new(),
            export_parts: Arc::clone(&table.source.usage.export_parts),
        }
    }

    /// A digest that also covers the evidence outside the file slice, and changes when an opened export's files do.
    pub fn cache_digest(&self) -> Digest {
        match self.export_parts.changes() {
            0 => self.digest_with_evidence,
            changes => Digest::of((self.digest_with_evidence, changes)),
        }
    }

    /// The effective times of the events that are replayed on the base. They start with the base's window.
    pub fn replayed_times(&self) -> RangeInclusive<Instant> {
        self.base.replay_from..=self.last
    }

    /// The first change in the log that is later than the file slice, and the first that is later than the instant at
    /// which the next base takes over. `table` is the one that the manifest was made from.
    pub(super) fn later_changes(&self, table: TableSummaries<'_>) -> &[LaterChange] {
        let find =
            || [self.last, self.last.plus(1)].into_iter().filter_map(|time| first_change_after(table, time)).collect();
        self.later_changes.get_or_init(find)
    }

    /// How many events the segments hold.
    pub fn events(&self) -> u64 {
        self.events_in(0..self.segments.len())
    }

    pub fn events_in(&self, segments: Range<usize>) -> u64 {
        self.segments[segments].iter().map(|positioned| u64::from(positioned.segment.rows)).sum()
    }
}

fn first_change_after(table: TableSummaries<'_>, instant: Instant) -> Option<LaterChange> {
    let segment = table.segments.reaching_time(instant).find(|own| own.earliest > instant && !own.segment.has_snapshot);
    let of_events = segment.map(|segment| LaterChange { time: segment.earliest, position: segment.first });
    let statement =
        table.ddl.iter().find(|change| change.ddl.time > instant && !matches!(change.ddl.action, Action::Found(_)));
    let of_statement = statement.map(|change| LaterChange { time: change.ddl.time, position: change.position });
    of_events.into_iter().chain(of_statement).min_by_key(|change| change.position)
}

/// The first position that may hold an event or a schema change whose source time is `instant` or later.
fn first_position_from(table: TableSummaries<'_>, instant: Instant) -> Option<Position> {
    let segments = table.segments.reaching_time(instant).next().map(|segment| segment.first);
    let changes = table.ddl.iter().filter(|change| change.ddl.time >= instant).map(|change| change.position);
    changes.chain(segments).min()
}

/// The last position that may hold an event or a schema change whose source time is `instant` or earlier.
fn last_position_until(table: TableSummaries<'_>, instant: Instant) -> Option<Position> {
    let segments = table.segments.last_position_until(instant);
    let changes = table.ddl.iter().filter(|change| change.ddl.time <= instant).map(|change| change.position);
    changes.chain(segments).max()
}
