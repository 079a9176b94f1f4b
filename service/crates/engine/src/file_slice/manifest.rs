//! Which segments and schema changes a window needs, decided from their summaries alone.

use std::ops::Range;
use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::position::Position;
use snapflight_core::timeline::Base;

use crate::context::Digest;
use crate::log::ExportedTable;
use crate::table::{PositionedSegment, Table};

pub struct SliceManifest {
    pub digest: Digest,
    /// Also covers what lies outside the window and may still settle its types.
    pub with_evidence: Digest,
    pub base: Base,
    /// The last instant that the window serves.
    pub last: Instant,
    pub export: Option<ExportedTable>,
    /// In log order.
    pub segments: Vec<PositionedSegment>,
    /// The schema changes that take a place in the order of events.
    pub streamed_ddl: Vec<(Position, Arc<Ddl>)>,
    /// How many of the table's schema changes precede the window, and how many do not follow it.
    pub ddl_settled: usize,
    pub ddl_through: usize,
}

impl SliceManifest {
    /// Effective time is a running maximum, so the window starts at the first event that is late enough and ends at
    /// the last that is early enough. All between those positions counts, whatever its own time.
    pub fn of(table: &Table, index: usize) -> Self {
        let (base, last) = (table.timeline.bases()[index], table.timeline.last_instant(index));
        let ddl = table.ddl.iter().map(|(position, ddl)| (*position, *position, ddl.time, ddl.time));
        let all = table
            .segments
            .iter()
            .map(|positioned| (positioned.first, positioned.last, positioned.earliest, positioned.latest))
            .chain(ddl);
        let start =
            all.clone().filter(|item| item.3 >= base.replay_from).map(|item| item.0).min().unwrap_or(Position::MAX);
        let end = all.filter(|item| item.2 <= last).map(|item| item.1).max();
        let overlaps = |first: Position, last: Position| last >= start && Some(first) <= end;
        let segments: Vec<PositionedSegment> =
            table.segments.iter().filter(|positioned| overlaps(positioned.first, positioned.last)).cloned().collect();

        let ddl_through = table.ddl.partition_point(|(position, _)| Some(*position) <= end);
        let opens = segments.first().map_or(start, |positioned| positioned.first.min(start));
        let ddl_settled = table.ddl[..ddl_through].partition_point(|(position, _)| *position < opens);
        let streamed =
            table.ddl[ddl_settled..ddl_through].iter().filter(|(_, ddl)| !matches!(ddl.action, Action::Found(_)));

        let export = table.export_of(&base).cloned();
        let ids: Vec<_> = segments.iter().map(PositionedSegment::identity).collect();
        let folder = export.as_ref().map(|table| (&table.export.folder, table.export.version));
        let times = (base.replay_from, base.usable_from, last);
        let digest = Digest::of((&table.label, times, folder, ids, &table.ddl[..ddl_through], &table.generations));
        let evidence = (&table.seen, table.exports().len(), table.ddl.len(), table.declared_key(base.usable_from));
        let with_evidence = Digest::of((digest, evidence));
        Self {
            digest,
            with_evidence,
            base,
            last,
            export,
            streamed_ddl: streamed.cloned().collect(),
            segments,
            ddl_settled,
            ddl_through,
        }
    }

    pub fn events(&self) -> u64 {
        self.events_in(0..self.segments.len())
    }

    pub fn events_in(&self, segments: Range<usize>) -> u64 {
        self.segments[segments].iter().map(|positioned| u64::from(positioned.segment.rows)).sum()
    }
}
