//! The parts of a table that grow with its history. Each version of the log takes them over from an earlier one.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::generation::Generations;

use super::gaps::TableGaps;
use super::ordered_segments::OrderedSegments;
use super::resolution::Resolution;
use crate::log::{SegmentList, TableLog};
use crate::source::{Source, StoredBase};

pub struct TableParts {
    pub segments: OrderedSegments,
    pub stored_bases: Arc<[Arc<dyn StoredBase>]>,
    pub gaps: Arc<TableGaps>,
    /// The table's log that the parts were made from, and the version of the whole log.
    log: Arc<TableLog>,
    resolution: Arc<Resolution>,
}

impl TableParts {
    /// `earlier` may be of any version of the log. It saves work, and changes nothing in the result.
    pub fn new(
        source: &Source,
        resolution: &Arc<Resolution>,
        name: &TableName,
        log: &Arc<TableLog>,
        earlier: Option<&Self>,
    ) -> Self {
        let state = &resolution.state;
        let stored_bases = match earlier {
            Some(earlier) if earlier.log.exports.is_same(&log.exports) => Arc::clone(&earlier.stored_bases),
            _ => source.stored_bases(log).into(),
        };
        let gaps = match earlier {
            Some(earlier) if earlier.has_gaps_of(resolution) => Arc::clone(&earlier.gaps),
            _ => Arc::new(TableGaps::of(state, name)),
        };
        let segments = order_segments(&log.segments, state.spans.generations(), earlier);
        Self { segments, stored_bases, gaps, log: Arc::clone(log), resolution: Arc::clone(resolution) }
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        self.resolution.state.sequence < other.resolution.state.sequence
    }

    /// Which table a gap concerns depends on the names of all tables.
    fn has_gaps_of(&self, resolution: &Resolution) -> bool {
        self.resolution.state.gaps.is_same(&resolution.state.gaps) && self.resolution.has_same_tables(resolution)
    }
}

fn order_segments(
    segments: &SegmentList,
    generations: &Arc<Generations>,
    earlier: Option<&TableParts>,
) -> OrderedSegments {
    let none = SegmentList::default();
    let (mut ordered, ordered_so_far) = match earlier {
        Some(earlier) if earlier.resolution.state.spans.generations() == generations => {
            (earlier.segments.clone(), &earlier.log.segments)
        }
        _ => (OrderedSegments::default(), &none),
    };
    ordered.update(ordered_so_far, segments, generations);
    ordered
}
