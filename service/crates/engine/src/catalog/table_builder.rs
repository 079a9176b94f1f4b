//! Builds a [`Table`] from the log's summaries, and from the tables whose rows it took over by renames.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use snapflight_core::ddl::Action;
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Discontinuity, Provenance, Timeline};
use snapflight_core::wire::ValueForms;
use snapflight_core::{Instant, TableName};

use super::bases::{Disturbance, base_at, bases, prefer_clear_snapshots, recover_at_truncates};
use super::caveats::Caveat;
use super::foreign_keys::foreign_keys;
use super::lost_input::blocking_reject;
use super::positioned::PositionedDdl;
use super::renames::{Cutoff, RenameSource};
use super::resolution::Resolution;
use super::runs::BASES_PER_BLOCK;
use super::snapshots::TableSnapshots;
use super::summaries::TableSummaries;
use super::table::Table;
use super::table_parts::TableParts;
use super::{connector, lost_input, schema_changes, verified};
use crate::log::{State, TableLog};
use crate::source::Source;

/// What all the tables of one catalog have in common.
pub struct TableBuilder<'a> {
    pub source: &'a Arc<Source>,
    pub resolution: &'a Resolution,
    /// The resolution's state.
    pub state: &'a Arc<State>,
    pub generations: &'a Arc<Generations>,
    pub changes_since: Option<Instant>,
    /// The parts of each table at the newest version of the log at which it has been built.
    pub newest_parts: &'a Mutex<HashMap<TableName, Arc<TableParts>>>,
}

impl TableBuilder<'_> {
    /// Builds the table as it was ahead of `cutoff`.
    pub fn build(&self, name: &TableName, log: &Arc<TableLog>, cutoff: Cutoff) -> Table {
        let parts = self.parts(name, log);
        let segments = parts.segments.starting_before(cutoff.position);
        let ddl = self.ddl_before(log, cutoff.position);
        let stored_bases = Arc::clone(&parts.stored_bases);
        let summaries = TableSummaries {
            name,
            source: self.source,
            state: self.state,
            log,
            generations: self.generations,
            segments: &segments,
            ddl: &ddl,
            stored_bases: &stored_bases,
            gaps: &parts.gaps,
        };
        let rename_sources = self.rename_sources(&ddl, cutoff);
        let snapshots = TableSnapshots::of(summaries);
        let mut caveats = caveats(summaries, &snapshots);
        let timeline = self.timeline(summaries, &snapshots, &caveats, &rename_sources, cutoff);
        caveats.extend(verified::caveats(summaries, &timeline, &caveats));
        let periods = foreign_keys(self.state, self.generations, name);
        let mut table = Table {
            label: self.source.label(name),
            name: name.clone(),
            source: Arc::clone(self.source),
            state: Arc::clone(self.state),
            log: Arc::clone(log),
            generations: Arc::clone(self.generations),
            changes_since: self.changes_since,
            value_forms: value_forms(log),
            blocking_reject: blocking_reject(summaries),
            caveats,
            snapshots,
            follows_parents: periods.iter().any(|period| period.key.changes_children()),
            was_read: timeline.bases().iter().map(|_| AtomicBool::new(false)).collect(),
            manifests: vec![OnceLock::new(); timeline.bases().len()],
            runs: vec![OnceLock::new(); timeline.bases().len().div_ceil(BASES_PER_BLOCK)],
            spliced: Vec::new(),
            segments,
            ddl,
            stored_bases,
            gaps: Arc::clone(&parts.gaps),
            timeline,
        };
        table.spliced = spliced_tables(&table, &rename_sources);
        table
    }

    fn parts(&self, name: &TableName, log: &Arc<TableLog>) -> Arc<TableParts> {
        let earlier = self.newest_parts.lock().get(name).cloned();
        let parts = Arc::new(TableParts::new(self.source, self.resolution, name, log, earlier.as_deref()));
        if earlier.is_none_or(|earlier| !parts.is_older_than(&earlier)) {
            self.newest_parts.lock().insert(name.clone(), Arc::clone(&parts));
        }
        parts
    }

    /// The schema changes ahead of `end`, in log order and without redeliveries.
    fn ddl_before(&self, log: &TableLog, end: Position) -> Vec<PositionedDdl> {
        let mut distinct = HashSet::new();
        let mut changes = Vec::new();
        for ddl in log.ddl.iter().filter(|ddl| distinct.insert(*ddl)) {
            let position = self.generations.position(ddl.coordinate, ddl.time);
            if position < end {
                changes.push(PositionedDdl { position, ddl: Arc::clone(ddl) });
            }
        }
        changes.sort_by_key(|change| {
            // In a swap, the name is given up before it is taken.
            let takes_name = matches!(change.ddl.action, Action::RenamedFrom(..));
            (change.position, change.ddl.time, takes_name)
        });
        // A blocking snapshot sends the statements of the connector's first snapshot again, under a later time.
        changes.dedup_by(|later, kept| {
            let is_found = matches!(later.ddl.action, Action::Found(_));
            is_found && later.position == kept.position && later.ddl.action == kept.ddl.action
        });
        changes
    }

    /// The tables that were renamed to this one and whose rows are known, oldest rename first.
    fn rename_sources(&self, ddl: &[PositionedDdl], cutoff: Cutoff) -> Vec<RenameSource> {
        let renames = ddl.iter().rev().filter_map(|change| match &change.ddl.action {
            Action::RenamedFrom(old_name, ..) => Some((old_name, cutoff.at_rename(change))),
            _ => None,
        });
        let mut rename_sources = Vec::new();
        for (old_name, cutoff) in renames.take(cutoff.renames_to_follow()) {
            if let Some(log) = self.state.tables.get(old_name) {
                rename_sources.extend(RenameSource::new(self.build(old_name, log, cutoff), cutoff));
            }
        }
        rename_sources.reverse();
        rename_sources
    }

    fn timeline(
        &self,
        table: TableSummaries<'_>,
        snapshots: &TableSnapshots,
        caveats: &[Caveat],
        rename_sources: &[RenameSource],
        cutoff: Cutoff,
    ) -> Timeline {
        let renamed = rename_sources.iter().enumerate();
        let renamed = renamed.map(|(index, source)| base_at(source.renamed_at(), Provenance::Renamed(index)));
        let mut bases = bases(table, &snapshots.whole, renamed);
        let discontinuities = discontinuities(table, snapshots);

        let of_caveats = caveats.iter().map(|caveat| Disturbance { at: caveat.at, until: caveat.until });
        let of_discontinuities = discontinuities.iter().map(|other| Disturbance { at: other.at, until: other.until });
        let mut disturbances: Vec<Disturbance> = of_caveats.chain(of_discontinuities).collect();
        recover_at_truncates(table, &mut bases, &disturbances);
        if !snapshots.whole.is_empty() {
            let uncaptured = self.changes_since.map(|since| Disturbance { at: Instant::MIN, until: since.plus(-1) });
            disturbances.extend(uncaptured);
            prefer_clear_snapshots(&mut bases, &disturbances);
        }
        bases.retain(|base| base.usable_from <= cutoff.time);
        Timeline::new(bases, discontinuities)
    }
}

fn discontinuities(table: TableSummaries<'_>, snapshots: &TableSnapshots) -> Vec<Discontinuity> {
    let mut discontinuities = schema_changes::discontinuities(table);
    for discontinuity in &mut discontinuities {
        discontinuity.at = snapshots.time_of_schema_change(discontinuity.at);
        discontinuity.until = snapshots.time_of_schema_change(discontinuity.until);
    }
    discontinuities.extend(table.gaps.discontinuities.iter().cloned());
    discontinuities
}

fn caveats(table: TableSummaries<'_>, snapshots: &TableSnapshots) -> Vec<Caveat> {
    let mut caveats = schema_changes::caveats(table);
    for caveat in &mut caveats {
        caveat.at = snapshots.time_of_schema_change(caveat.at);
        caveat.until = snapshots.time_of_schema_change(caveat.until);
    }
    caveats.extend(lost_input::caveats(table));
    caveats.extend(connector::caveats(table));
    caveats.extend(snapshots.caveats());
    caveats
}

/// The spliced table of each rename source, or `None` where the rename is not among the table's bases.
fn spliced_tables(table: &Table, rename_sources: &[RenameSource]) -> Vec<Option<Arc<Table>>> {
    let mut spliced = vec![None; rename_sources.len()];
    for (base, provenance) in table.timeline.bases().iter().map(|base| base.provenance).enumerate() {
        if let Provenance::Renamed(index) = provenance {
            spliced[index] = Some(Arc::new(rename_sources[index].splice(table, table.timeline.last_instant(base))));
        }
    }
    spliced
}

/// The forms that the values of each field have taken, by the field's name in lower case.
fn value_forms(log: &TableLog) -> BTreeMap<String, ValueForms> {
    log.segments.value_forms().iter().map(|(name, forms)| (name.to_lowercase(), *forms)).collect()
}
