//! One table at one version of the log: its bases, its key, and how far it can be trusted. No I/O happens here.

mod bases;
mod rename_lineage;
mod renames;
mod trust;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Provenance, Timeline};
use snapflight_core::wire::ValueForms;
use snapflight_core::{Instant, TableName};

pub use self::rename_lineage::RenameLineage;
use self::renames::Until;
pub use self::trust::UNTOLD;
use crate::catalog::{Catalog, Source};
use crate::file_slice::SliceManifest;
use crate::log::format::{Reject, Segment};
use crate::log::{ExportedTable, State, TableLog};

/// A segment with bounds on its events' positions and source times.
#[derive(Clone)]
pub struct PositionedSegment {
    pub segment: Arc<Segment>,
    pub first: Position,
    pub last: Position,
    pub earliest: Instant,
    pub latest: Instant,
    /// Only the events from `begins` on, and before `ends`, are the table's. A rename can divide a segment.
    pub begins: Position,
    pub ends: Position,
}

impl PositionedSegment {
    /// Names its events in a cache key.
    pub fn identity(&self) -> (impl std::hash::Hash, Position, Position) {
        (self.segment.content(), self.begins, self.ends)
    }

    /// Whether some of its events are on the other side of a rename.
    pub fn is_cut(&self) -> bool {
        (self.begins > Position::default() && self.first == self.begins) || self.last == self.ends
    }
}

pub struct Table {
    /// The name that answers and errors use.
    pub label: String,
    pub name: TableName,
    pub(crate) source: Arc<Source>,
    pub(crate) state: Arc<State>,
    pub(crate) log: Arc<TableLog>,
    pub(crate) generations: Arc<Generations>,
    /// In log order.
    pub(crate) segments: Vec<PositionedSegment>,
    pub(crate) ddl: Vec<(Position, Arc<Ddl>)>,
    /// The forms that each field has ever taken, by its name in lower case.
    pub(crate) seen: BTreeMap<String, ValueForms>,
    pub(crate) timeline: Timeline,
    pub(crate) changes_since: Option<Instant>,
    /// The input that stopped the table's watermark, and the last instant that it cannot affect.
    stop: Option<(Instant, Arc<Reject>)>,
    extents: Vec<OnceLock<Arc<SliceManifest>>>,
    /// For each [`Provenance::Renamed`].
    spliced: Vec<Option<Arc<Table>>>,
}

impl Table {
    pub(crate) fn new(catalog: &Catalog, name: &TableName, log: &Arc<TableLog>) -> Self {
        Self::until(catalog, name, log, Until::NOW)
    }

    fn until(catalog: &Catalog, name: &TableName, log: &Arc<TableLog>, until: Until) -> Self {
        let generations = Arc::clone(catalog.generations());
        let place = |segment: &Arc<Segment>| {
            let bounds = || segment.spans.iter().map(|span| generations.bounds(span));
            let (first, last) = (bounds().map(|(first, _)| first).min()?, bounds().map(|(_, last)| last).max()?);
            Some(PositionedSegment {
                segment: Arc::clone(segment),
                first,
                last,
                earliest: segment.earliest(),
                latest: segment.latest(),
                begins: Position::default(),
                ends: Position::MAX,
            })
            .filter(|positioned| positioned.first < until.position)
        };
        let mut segments: Vec<PositionedSegment> = log.segments.iter().filter_map(place).collect();
        segments.sort_by_key(|positioned| positioned.first);
        let mut distinct = HashSet::new();
        let positioned = |ddl: &Arc<Ddl>| (generations.position(ddl.coordinate, ddl.time), Arc::clone(ddl));
        let mut ddl: Vec<_> = log.ddl.iter().filter(|ddl| distinct.insert(*ddl)).map(positioned).collect();
        ddl.retain(|(position, _)| *position < until.position);
        // In a swap, the name is given up before it is taken.
        ddl.sort_by_key(|(position, ddl)| (*position, ddl.time, matches!(ddl.action, Action::RenamedFrom(..))));
        let mut seen: BTreeMap<&str, ValueForms> = BTreeMap::new();
        for field in log.segments.iter().flat_map(|segment| &segment.fields) {
            seen.entry(&field.name).and_modify(|seen| *seen = seen.with(field.seen)).or_insert(field.seen);
        }
        let mut table = Self {
            label: catalog.source.label(name),
            name: name.clone(),
            source: Arc::clone(&catalog.source),
            state: Arc::clone(&catalog.state),
            log: Arc::clone(log),
            generations,
            segments,
            ddl,
            seen: seen.into_iter().map(|(name, seen)| (name.to_lowercase(), seen)).collect(),
            timeline: Timeline::default(),
            changes_since: catalog.changes_since(),
            stop: None,
            extents: Vec::new(),
            spliced: Vec::new(),
        };
        let rename_sources = renames::rename_sources(catalog, &table.ddl, until.depth);
        let mut bases = table
            .bases(rename_sources.iter().enumerate().map(|(index, rename_source)| rename_source.base(index)).collect());
        bases.retain(|base| base.usable_from <= until.time);
        table.timeline = Timeline::new(bases, table.breaks());
        table.extents.resize_with(table.timeline.bases().len(), OnceLock::new);
        let own = table.state.rejects.iter().filter(|reject| table.may_have_lost(reject));
        table.stop = own.map(|reject| (table.safe_until(reject), Arc::clone(reject))).min_by_key(|(until, _)| *until);
        let splice = |(index, rename_source): (usize, &renames::RenameSource)| {
            let base = table.timeline.bases().iter().position(|base| base.origin == Provenance::Renamed(index))?;
            Some(Arc::new(rename_source.splice(&table, table.timeline.last_instant(base))))
        };
        table.spliced = rename_sources.iter().enumerate().map(splice).collect();
        table
    }

    /// The table whose log is replayed on a base, with that base's index in it. After a rename it is a spliced one.
    pub(crate) fn resolve(&self, base: usize) -> (&Self, usize) {
        match self.timeline.bases()[base].origin {
            Provenance::Renamed(index) if let Some(spliced) = &self.spliced[index] => (spliced, 0),
            _ => (self, base),
        }
    }

    pub fn source_name(&self) -> &str {
        &self.source.settings.name
    }

    pub(crate) fn exports(&self) -> &[ExportedTable] {
        if self.source.exports.is_some() { &self.log.exports } else { &[] }
    }

    pub(crate) fn export_of(&self, base: &Base) -> Option<&ExportedTable> {
        match base.origin {
            Provenance::Export(index) => self.exports().get(index),
            Provenance::Empty | Provenance::PresumedEmpty | Provenance::Renamed(_) => None,
        }
    }

    pub(crate) fn manifest(&self, base: usize) -> &Arc<SliceManifest> {
        let (table, base) = self.resolve(base);
        table.extents[base].get_or_init(|| Arc::new(SliceManifest::of(table, base)))
    }

    /// The instant of the latest state.
    pub(crate) fn latest(&self) -> Instant {
        let newest_base = self.timeline.bases().last().map(|base| base.usable_from);
        let newest_event =
            self.segments.iter().map(|positioned| positioned.latest).max().filter(|_| self.state.watermark.is_none());
        [self.state.watermark, newest_base, newest_event].into_iter().flatten().max().unwrap_or(Instant::MIN)
    }

    /// The first instant at which anything was known of the table.
    pub(crate) fn first_sign(&self) -> Instant {
        let events = self.segments.iter().map(|positioned| positioned.earliest);
        let exports = self.exports().iter().map(|table| table.usable_from);
        let unfinished = self.log.unfinished.iter().map(|export| export.started);
        events
            .chain(exports)
            .chain(unfinished)
            .chain(self.ddl.iter().map(|(_, ddl)| ddl.time))
            .min()
            .unwrap_or(Instant::MAX)
    }

    /// The key's columns at `instant`, where anything declares them.
    pub(crate) fn declared_key(&self, instant: Instant) -> Option<Vec<String>> {
        let defined = || self.ddl.iter().filter_map(|(_, ddl)| Some((ddl.time, &ddl.definition()?.key)));
        let by_ddl = defined().rfind(|(time, _)| *time <= instant).or_else(|| defined().next()).map(|(_, key)| key);
        let mut by_record = self.log.segments.iter().map(|segment| &segment.key);
        let configured = self.source.settings.primary_key(&self.name);
        configured.or(by_ddl.filter(|key| !key.is_empty())).or_else(|| by_record.find(|key| !key.is_empty())).cloned()
    }
}
