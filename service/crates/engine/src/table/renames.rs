//! A table that took over another's rows by a rename, as the swap of gh-ost and pt-online-schema-change does.
//!
//! From the rename until its next export, it is read as a spliced table: the other's base, the other's log up to the
//! rename, and its own log after it.

use std::sync::{Arc, OnceLock};

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Provenance, Timeline};
use snapflight_core::{Instant, TableName};

use super::{PositionedSegment, Table};
use crate::catalog::Catalog;

/// A longer chain of renames with no export between them is refused.
const LONGEST_CHAIN: usize = 16;

/// Where a table's past is cut off, and how many renames led there.
#[derive(Clone, Copy)]
pub struct Until {
    pub position: Position,
    pub time: Instant,
    pub depth: usize,
}

impl Until {
    pub const NOW: Self = Self { position: Position::MAX, time: Instant::MAX, depth: 0 };
}

/// The other table, as it was just before a rename.
pub struct RenameSource {
    table: Arc<Table>,
    until: Until,
}

impl RenameSource {
    /// `None` where the other table's rows are not known. Its own `CREATE TABLE` is no proof that it stayed empty: a
    /// connector reports that for tables whose rows it leaves out.
    fn find(catalog: &Catalog, name: &TableName, until: Until) -> Option<Self> {
        let table = Arc::new(Table::until(catalog, name, catalog.state.tables.get(name)?, until));
        let (own, base) = table.resolve(table.timeline.base_at(until.time)?);
        let is_known = match own.timeline.bases()[base].origin {
            Provenance::Empty => !own.segments.is_empty(),
            Provenance::PresumedEmpty => !own.segments.is_empty() && own.source.exports.is_none(),
            _ => true,
        };
        is_known.then_some(Self { table, until })
    }

    pub fn base(&self, index: usize) -> Base {
        Base { replay_from: self.until.time, usable_from: self.until.time, origin: Provenance::Renamed(index) }
    }

    /// `last` is the last instant that the spliced table serves for `heir`.
    pub fn splice(&self, heir: &Table, last: Instant) -> Table {
        let (rename_source, base) = self.table.resolve(self.table.timeline.base_at(self.until.time).unwrap_or(0));
        let at = self.until.position;
        let earlier = rename_source.segments.iter().filter(|positioned| positioned.first < at);
        let earlier = earlier.map(|positioned| PositionedSegment {
            last: positioned.last.min(at),
            ends: positioned.ends.min(at),
            ..positioned.clone()
        });
        let later = heir.segments.iter().filter(|positioned| positioned.last > at);
        let later = later.map(|positioned| PositionedSegment {
            first: positioned.first.max(at),
            begins: at,
            ..positioned.clone()
        });
        let own_ddl = heir.ddl.iter().filter(|(position, _)| *position > at);
        let mut seen = rename_source.seen.clone();
        for (name, own) in &heir.seen {
            seen.entry(name.clone()).and_modify(|seen| *seen = seen.with(*own)).or_insert(*own);
        }
        let end = Base { replay_from: last.plus(1), usable_from: last.plus(1), origin: Provenance::Empty };
        let bases = [rename_source.timeline.bases()[base]].into_iter().chain(Some(end).filter(|_| last < Instant::MAX));
        Table {
            label: heir.label.clone(),
            name: heir.name.clone(),
            source: Arc::clone(&heir.source),
            state: Arc::clone(&heir.state),
            log: Arc::clone(&rename_source.log),
            generations: Arc::clone(&heir.generations),
            segments: earlier.chain(later).collect(),
            ddl: rename_source.ddl.iter().chain(own_ddl).cloned().collect(),
            seen,
            timeline: Timeline::new(bases.collect(), Vec::new()),
            changes_since: heir.changes_since,
            stop: rename_source.stop.iter().chain(&heir.stop).min_by_key(|(until, _)| *until).cloned(),
            extents: vec![OnceLock::new(), OnceLock::new()],
            spliced: Vec::new(),
        }
    }
}

/// The donor of each rename into a table. Of a table that is itself a donor, only the last rename matters.
pub fn rename_sources(catalog: &Catalog, ddl: &[(Position, Arc<Ddl>)], depth: usize) -> Vec<RenameSource> {
    let renames = ddl.iter().rev().filter_map(|(position, ddl)| match &ddl.action {
        Action::RenamedFrom(name, _) => Some((name, Until { position: *position, time: ddl.time, depth: depth + 1 })),
        _ => None,
    });
    let wanted = match depth {
        0 => usize::MAX,
        LONGEST_CHAIN.. => 0,
        _ => 1,
    };
    let mut rename_sources: Vec<RenameSource> =
        renames.take(wanted).filter_map(|(name, until)| RenameSource::find(catalog, name, until)).collect();
    rename_sources.reverse();
    rename_sources
}
