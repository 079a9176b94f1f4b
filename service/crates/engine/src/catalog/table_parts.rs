//! The parts of a table that grow with its history. Each version of the log takes them over from an earlier one.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::generation::Generations;
use snapflight_core::position::Sequence;

use super::gaps::TableGaps;
use super::ordered_segments::OrderedSegments;
use super::resolution::Resolution;
use crate::log::{Gap, SegmentList, SharedList, TableLog};
use crate::runtime::Digest;
use crate::source::{Source, StoredBase};

pub struct TableParts {
    pub segments: OrderedSegments,
    pub stored_bases: Arc<[Arc<dyn StoredBase>]>,
    pub gaps: Arc<TableGaps>,
    inputs: Inputs,
}

/// What the parts were made from. It holds nothing of other tables, which a table that is seldom read would keep alive.
struct Inputs {
    version: Sequence,
    log: Arc<TableLog>,
    generations: Arc<Generations>,
    gaps: SharedList<Gap>,
    /// Which table a gap concerns depends on the names of all tables.
    table_names: Digest,
}

impl TableParts {
    /// `earlier` may be of any version of the log. It saves work, and changes nothing in the result.
    pub fn new(
        source: &Source,
        resolution: &Resolution,
        name: &TableName,
        log: &Arc<TableLog>,
        earlier: Option<&Self>,
    ) -> Self {
        let state = &resolution.state;
        let inputs = Inputs {
            version: state.sequence,
            log: Arc::clone(log),
            generations: Arc::clone(state.spans.generations()),
            gaps: state.gaps.clone(),
            table_names: resolution.table_names,
        };
        let stored_bases = match earlier {
            Some(earlier) if earlier.inputs.log.exports.is_same(&log.exports) => Arc::clone(&earlier.stored_bases),
            _ => source.stored_bases(log).into(),
        };
        let gaps = match earlier {
            Some(earlier) if earlier.inputs.have_gaps_of(&inputs) => Arc::clone(&earlier.gaps),
            _ => Arc::new(TableGaps::of(state, name)),
        };
        Self { segments: order_segments(&inputs, earlier), stored_bases, gaps, inputs }
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        self.inputs.version < other.inputs.version
    }
}

impl Inputs {
    fn have_gaps_of(&self, other: &Self) -> bool {
        self.gaps.is_same(&other.gaps) && self.table_names == other.table_names
    }
}

fn order_segments(inputs: &Inputs, earlier: Option<&TableParts>) -> OrderedSegments {
    let none = SegmentList::default();
    let (mut ordered, ordered_so_far) = match earlier {
        Some(earlier) if earlier.inputs.generations == inputs.generations => {
            (earlier.segments.clone(), &earlier.inputs.log.segments)
        }
        _ => (OrderedSegments::default(), &none),
    };
    ordered.update(ordered_so_far, &inputs.log.segments, &inputs.generations);
    ordered
}
