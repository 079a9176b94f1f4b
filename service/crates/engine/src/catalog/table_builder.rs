//! Builds a [`Table`] from the log's summaries, and from the tables whose rows it took over by renames.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use snapflight_core::ddl::Action;
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Provenance, Timeline};
use snapflight_core::wire::ValueForms;
use snapflight_core::{Instant, TableName};

use super::bases::{base_at, bases};
use super::caveats::Caveat;
use super::lost_input::blocking_reject;
use super::positioned::{PositionedDdl, PositionedSegment};
use super::renames::{Cutoff, RenameSource};
use super::summaries::TableSummaries;
use super::table::Table;
use super::{connector, lost_input, schema_changes};
use crate::log::{State, TableLog};
use crate::source::Source;

/// What all the tables of one catalog have in common.
pub struct TableBuilder<'a> {
    pub source: &'a Arc<Source>,
    pub state: &'a Arc<State>,
    pub generations: &'a Arc<Generations>,
    pub changes_since: Option<Instant>,
}

impl TableBuilder<'_> {
    /// Builds the table as it was ahead of `cutoff`.
    pub fn build(&self, name: &TableName, log: &Arc<TableLog>, cutoff: Cutoff) -> Table {
        let segments = self.segments_before(log, cutoff.position);
        let ddl = self.ddl_before(log, cutoff.position);
        let stored_bases = self.source.stored_bases(log);
        let summaries = TableSummaries {
            name,
            source: self.source,
            state: self.state,
            log,
            generations: self.generations,
            segments: &segments,
            ddl: &ddl,
            stored_bases: &stored_bases,
        };
        let rename_sources = self.rename_sources(&ddl, cutoff);
        let timeline = timeline(summaries, &rename_sources, cutoff);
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
            caveats: caveats(summaries),
            manifests: vec![OnceLock::new(); timeline.bases().len()],
            spliced: Vec::new(),
            segments,
            ddl,
            stored_bases,
            timeline,
        };
        table.spliced = spliced_tables(&table, &rename_sources);
        table
    }

    /// The segments that begin ahead of `end`, in log order.
    fn segments_before(&self, log: &TableLog, end: Position) -> Vec<PositionedSegment> {
        let positioned = log.segments.iter().filter_map(|segment| PositionedSegment::new(segment, self.generations));
        let mut segments: Vec<_> = positioned.filter(|segment| segment.first < end).collect();
        segments.sort_by_key(|segment| segment.first);
        segments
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
}

fn timeline(table: TableSummaries<'_>, rename_sources: &[RenameSource], cutoff: Cutoff) -> Timeline {
    let renamed = rename_sources.iter().enumerate();
    let renamed = renamed.map(|(index, source)| base_at(source.renamed_at(), Provenance::Renamed(index)));
    let mut bases = bases(table, renamed);
    bases.retain(|base| base.usable_from <= cutoff.time);
    let mut discontinuities = schema_changes::discontinuities(table);
    discontinuities.extend(lost_input::discontinuities(table));
    Timeline::new(bases, discontinuities)
}

fn caveats(table: TableSummaries<'_>) -> Vec<Caveat> {
    [schema_changes::caveats(table), lost_input::caveats(table), connector::caveats(table)].concat()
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
    let mut by_name: BTreeMap<&str, ValueForms> = BTreeMap::new();
    for field in log.segments.iter().flat_map(|segment| &segment.fields) {
        let forms = by_name.entry(&field.name).or_default();
        *forms = forms.with(field.seen);
    }
    by_name.into_iter().map(|(name, forms)| (name.to_lowercase(), forms)).collect()
}
