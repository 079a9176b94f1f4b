//! Joins the logs of two tables where one took over the other's rows by a rename, as in the swap that gh-ost and
//! pt-online-schema-change make.
//!
//! From the rename until its next stored base, the table is read as a *spliced table*: the other's base, the other's
//! log up to the rename, and its own log after it.

use std::sync::{Arc, OnceLock};

use snapflight_core::Instant;
use snapflight_core::ddl::Action;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Provenance, Timeline};

use super::bases::base_at;
use super::positioned::PositionedDdl;
use super::table::Table;

/// A longer chain of renames with no stored base between them is refused.
const LONGEST_CHAIN: usize = 16;

/// The point at which a table's log is cut off, to see the table as it was just before it was renamed.
#[derive(Clone, Copy)]
pub struct Cutoff {
    pub position: Position,
    pub time: Instant,
    /// How many renames were followed to get here.
    depth: usize,
}

impl Cutoff {
    /// Leaves the whole log.
    pub const NONE: Self = Self { position: Position::MAX, time: Instant::MAX, depth: 0 };

    /// The cutoff of the table that was renamed to this one by `rename`.
    pub fn at_rename(self, rename: &PositionedDdl) -> Self {
        Self { position: rename.position, time: rename.ddl.time, depth: self.depth + 1 }
    }

    /// How many of the newest renames into the table matter. A rename source is read at one instant, so only its last.
    pub fn renames_to_follow(self) -> usize {
        match self.depth {
            0 => usize::MAX,
            LONGEST_CHAIN.. => 0,
            _ => 1,
        }
    }
}

/// A table as it was just before another took over its rows.
pub struct RenameSource {
    table: Table,
    /// The base that served the table at the rename.
    base: usize,
    rename: Cutoff,
}

impl RenameSource {
    /// `None` where the table's rows at the rename are not known.
    pub fn new(table: Table, rename: Cutoff) -> Option<Self> {
        let base = table.timeline.base_at(rename.time)?;
        if !has_known_rows(&table, base) {
            return None;
        }
        Some(Self { table, base, rename })
    }

    pub fn renamed_at(&self) -> Instant {
        self.rename.time
    }

    /// Makes the table that stands in for `successor` from the rename until `last`. Its base 0 serves all that time.
    pub fn splice(&self, successor: &Table, last: Instant) -> Table {
        let (predecessor, base) = self.table.resolve(self.base);
        let rename = self.rename.position;
        let earlier_segments = predecessor.segments.iter().filter_map(|segment| segment.before(rename));
        let later_segments = successor.segments.iter().filter_map(|segment| segment.after(rename));
        let later_ddl = successor.ddl.iter().filter(|change| {
            // The rename's own definition holds the other clauses of an `ALTER TABLE ... RENAME TO`.
            let is_the_rename = change.position == rename && matches!(change.ddl.action, Action::RenamedFrom(..));
            is_the_rename || change.position > rename
        });

        let mut value_forms = predecessor.value_forms.clone();
        for (name, later_forms) in &successor.value_forms {
            let forms = value_forms.entry(name.clone()).or_default();
            *forms = forms.with(*later_forms);
        }

        let mut bases = vec![predecessor.timeline.bases()[base]];
        if last < Instant::MAX {
            // This base only marks where the first one ends.
            bases.push(base_at(last.plus(1), Provenance::Empty));
        }
        let rejects = predecessor.blocking_reject.iter().chain(&successor.blocking_reject);
        let earlier_caveats = predecessor.caveats.iter().filter(|caveat| caveat.at <= self.rename.time);
        let later_caveats = successor.caveats.iter().filter(|caveat| caveat.until >= self.rename.time);
        Table {
            label: successor.label.clone(),
            name: successor.name.clone(),
            source: Arc::clone(&successor.source),
            state: Arc::clone(&successor.state),
            log: Arc::clone(&predecessor.log),
            generations: Arc::clone(&successor.generations),
            segments: earlier_segments.chain(later_segments).collect(),
            ddl: predecessor.ddl.iter().chain(later_ddl).cloned().collect(),
            changes_since: successor.changes_since,
            value_forms,
            stored_bases: Arc::clone(&predecessor.stored_bases),
            gaps: Arc::clone(&successor.gaps),
            blocking_reject: rejects.min_by_key(|blocking| blocking.safe_until).cloned(),
            caveats: earlier_caveats.chain(later_caveats).cloned().collect(),
            snapshots: predecessor.snapshots.clone(),
            follows_parents: successor.follows_parents,
            was_read: Vec::new(),
            manifests: vec![OnceLock::new(); bases.len()],
            timeline: Timeline::new(bases, Vec::new()),
            runs: Vec::new(),
            spliced: Vec::new(),
        }
    }
}

/// A `CREATE TABLE` with no events after it is no proof that a table stayed empty: a connector reports it even for
/// tables whose rows it leaves out.
fn has_known_rows(table: &Table, base: usize) -> bool {
    let (table, base) = table.resolve(base);
    if table.source.follows_binlog {
        return true;
    }
    let base = table.timeline.bases()[base];
    // Earlier events are those of another table that had the name.
    let has_events = table.segments.latest() >= Some(base.replay_from);
    match base.provenance {
        Provenance::Empty => has_events,
        Provenance::PresumedEmpty => has_events && !table.source.has_stored_bases(),
        Provenance::Snapshot(index) => has_events || !table.snapshots.whole[index].is_empty,
        Provenance::Export(_) | Provenance::Renamed(_) => true,
    }
}
