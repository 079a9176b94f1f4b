//! Gathers the events and schema changes of the next commit.

use std::collections::HashMap;
use std::sync::Arc;

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::generation::Span;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, Result, TableName};

use crate::log::{Commit, Hints, SegmentBuilder};

/// What gaps and the descriptions of events name as their origin.
pub const ORIGIN: &str = "the binlog";

/// Coordinates never fall, even across a failover, so all events count as those of one server.
pub fn span_at(coordinate: Coordinate, time: Instant) -> Span {
    Span::of_event(0, coordinate, time, None, true)
}

#[derive(Default)]
pub struct PendingCommit {
    /// All but the segments that still take events.
    pub commit: Commit,
    open_segments: HashMap<TableName, Vec<SegmentBuilder>, foldhash::fast::RandomState>,
}

impl PendingCommit {
    pub fn log_schema_change(&mut self, table: &TableName, action: Action, coordinate: Coordinate, time: Instant) {
        self.commit.ddl.push(Arc::new(Ddl { table: table.clone(), coordinate, time, action }));
        self.commit.ddl_spans.push(span_at(coordinate, time));
    }

    /// The segment for the rows of a table's next binlog event.
    pub fn segment_for(
        &mut self,
        table: &TableName,
        hints: &Hints,
        skips_foreign_keys: bool,
    ) -> Result<&mut SegmentBuilder> {
        let of_table = self.open_segments.entry(table.clone()).or_default();
        for full in of_table.extract_if(.., |segment| segment.is_full()) {
            self.commit.segments.push(Arc::new(full.finish()?));
        }
        let fits = |segment: &SegmentBuilder| {
            let has_hints = Arc::ptr_eq(&segment.hints, hints) || segment.hints == *hints;
            has_hints && segment.skips_foreign_keys == skips_foreign_keys
        };
        let index = of_table.iter().position(fits).unwrap_or_else(|| {
            let mut segment = SegmentBuilder::new(table.clone(), Arc::clone(hints));
            segment.skips_foreign_keys = skips_foreign_keys;
            of_table.push(segment);
            of_table.len() - 1
        });
        Ok(&mut of_table[index])
    }

    pub fn finish(self) -> Result<Commit> {
        let mut commit = self.commit;
        for segment in self.open_segments.into_values().flatten().filter(|segment| !segment.is_empty()) {
            commit.segments.push(Arc::new(segment.finish()?));
        }
        commit.ddl_spans = Span::merge(commit.ddl_spans);
        Ok(commit)
    }
}
