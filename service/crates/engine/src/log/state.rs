//! What the commits up to some sequence number add up to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use imbl::OrdMap;
use snapflight_core::ddl::Ddl;
use snapflight_core::position::Sequence;
use snapflight_core::{Instant, TableName};

use super::arrival_notes::ArrivalNotes;
use super::commit::{Commit, Export, Gap, Layout, PartialBase, RawDocument, Reject, Verification, WrittenBase};
use super::segment::Segment;
use super::segment_list::SegmentList;
use super::shared::{Shared, SharedList};
use super::snapshots::Snapshots;
use super::spans::Spans;

/// One table as one export holds it.
#[derive(Clone, Debug)]
pub struct ExportedTable {
    pub export: Arc<Export>,
    pub layout: Arc<Layout>,
    /// The end of the window within which the table was read.
    pub usable_from: Instant,
    /// How many data files the table has at least.
    pub least_files: u32,
}

/// All that the log holds about one table, in the order of arrival.
#[derive(Clone, Debug, Default)]
pub struct TableLog {
    pub segments: SegmentList,
    pub written_bases: Shared<Vec<Arc<WrittenBase>>>,
    /// The rows so far of a base that is being read.
    pub partial_base: Shared<Vec<Arc<Segment>>>,
    pub ddl: Shared<Vec<Arc<Ddl>>>,
    pub exports: Shared<Vec<ExportedTable>>,
    /// The exports that list the table and did not complete it.
    pub unfinished: Shared<Vec<Arc<Export>>>,
    /// The latest verification of each export, by the export's folder.
    pub verifications: OrdMap<String, Verification>,
}

impl TableLog {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.ddl.is_empty() && self.exports.is_empty() && self.unfinished.is_empty()
    }

    /// Every segment whose file the table needs: those of its events, and those of its written bases.
    pub(super) fn stored_segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        let of_bases = self.written_bases.iter().flat_map(|base| &base.segments).chain(self.partial_base.iter());
        self.segments.iter().chain(of_bases)
    }
}

/// A table's log at two versions.
pub struct ChangedTable<'a> {
    pub name: &'a TableName,
    pub log: &'a TableLog,
    pub earlier: Option<&'a TableLog>,
}

impl<'a> ChangedTable<'a> {
    /// The segments that have come since the earlier version. After a compaction, some older ones are among them.
    pub fn new_segments(&self) -> impl Iterator<Item = &'a Arc<Segment>> + Clone + use<'a> {
        let none = SegmentList::default();
        self.log.segments.beyond_shared_start(self.earlier.map_or(&none, |earlier| &earlier.segments))
    }
}

/// One version of a log. Versions share all that they have in common, so a commit costs what it adds.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// The number of the last commit, or zero before the first.
    pub sequence: Sequence,
    pub tables: OrdMap<TableName, Arc<TableLog>>,
    /// The exports, by their folders.
    pub exports: OrdMap<String, Arc<Export>>,
    /// All layouts ever committed, which exports refer to by index.
    pub layouts: Shared<Vec<Arc<Layout>>>,
    pub rejects: Shared<Vec<Arc<Reject>>>,
    /// Where and when the events of all tables were, schema changes included.
    pub spans: Spans,
    pub snapshots: Arc<Snapshots>,
    /// The latest source time up to which events have arrived.
    pub watermark: Option<Instant>,
    /// The latest source time of any event. Kafka's partitions can have brought it ahead of the watermark.
    pub newest: Option<Instant>,
    /// Whether the time of any streamed event has a fraction of a second.
    pub has_fractions: bool,
    /// The next offset to read of each Kafka partition.
    pub offsets: OrdMap<String, u64>,
    pub gaps: SharedList<Gap>,
    pub arrival: Arc<ArrivalNotes>,
    /// Whether every transaction that has events at the watermark itself is known to have ended.
    pub is_watermark_closed: bool,
    /// The documents, by kind and name.
    pub documents: OrdMap<String, OrdMap<Arc<str>, RawDocument>>,
}

impl State {
    /// Applies the commits that follow this state. Returns `None` if one refers to a layout that does not exist.
    pub fn after(&self, commits: &[Commit]) -> Option<Self> {
        let mut state = self.clone();
        for commit in commits {
            state.sequence = state.sequence.next();
            state.apply_progress(commit);
            state.apply_rejects(commit);
            state.apply_verifications(commit);
            state.apply_segments(commit);
            state.apply_statements(commit);
            state.remove_exports(&commit.removed_exports);
            state.add_exports(commit)?;
            state.apply_documents(commit);
        }
        state.spans.extend(commits.iter().flat_map(Commit::spans));
        state.is_watermark_closed = state.watermark.is_some_and(|time| state.arrival.have_ended(time, &state.spans));
        Some(state)
    }

    /// Whether no more events are to come at `instant` or before it.
    pub fn has_passed(&self, instant: Instant) -> bool {
        self.watermark > Some(instant) || (self.watermark == Some(instant) && self.is_watermark_closed)
    }

    /// The log of the table that is spelled `db.table`. Either part may have dots of its own.
    pub fn table_named(&self, text: &str) -> Option<&TableLog> {
        let mut names = text.match_indices('.').map(|(dot, _)| TableName::new(&text[..dot], &text[dot + 1..]));
        names.find_map(|name| self.tables.get(&name)).map(Arc::as_ref)
    }

    /// The tables whose logs may differ from those in `earlier`, each with its earlier log if it had one.
    pub fn tables_changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = ChangedTable<'a>> {
        let mut earlier_tables = earlier.tables.iter().peekable();
        self.tables.iter().filter_map(move |(name, log)| {
            // Nearly every table is as it was, which shows with no comparing of names.
            if earlier_tables.next_if(|(_, earlier_log)| Arc::ptr_eq(earlier_log, log)).is_some() {
                return None;
            }
            while earlier_tables.next_if(|(earlier_name, _)| *earlier_name < name).is_some() {}
            let earlier = earlier_tables.next_if(|(earlier_name, _)| *earlier_name == name).map(|(_, log)| &**log);
            Some(ChangedTable { name, log, earlier })
        })
    }

    /// One commit that, on an empty log, gives this state.
    pub fn summary(&self) -> Commit {
        let mut summary = Commit {
            ddl_spans: self.spans.iter().copied().collect(),
            snapshots: Snapshots::clone(&self.snapshots),
            rejects: self.rejects.to_vec(),
            layouts: self.layouts.to_vec(),
            exports: self.exports.values().cloned().collect(),
            watermark: self.watermark,
            offsets: self.offsets.clone().into_iter().collect(),
            gaps: self.gaps.iter().cloned().collect(),
            arrival: ArrivalNotes::clone(&self.arrival),
            ..Commit::default()
        };
        for (name, table) in &self.tables {
            if !table.partial_base.is_empty() {
                let segments = table.partial_base.to_vec();
                summary.partial_bases.push(PartialBase { table: name.clone(), continues: false, segments });
            }
            summary.segments.extend(table.segments.iter().cloned());
            summary.written_bases.extend_from_slice(&table.written_bases);
            summary.ddl.extend_from_slice(&table.ddl);
            summary.verifications.extend(table.verifications.values().cloned());
        }
        for (kind, documents) in &self.documents {
            let written = documents.iter().map(|(name, document)| (Arc::clone(name), Some(Arc::clone(document))));
            summary.documents.insert(kind.clone(), written.collect());
        }
        summary
    }

    /// A table's log for changing. It is made if it is missing, and copied if another state shares it.
    fn table_mut(&mut self, name: &TableName) -> &mut TableLog {
        Arc::make_mut(self.tables.entry(name.clone()).or_default())
    }

    /// Records how far the source has been read, and what was missed on the way.
    fn apply_progress(&mut self, commit: &Commit) {
        self.watermark = self.watermark.max(commit.watermark);
        self.newest = self.newest.max(commit.newest());
        self.offsets.extend(commit.offsets.clone());
        commit.gaps.iter().for_each(|gap| self.gaps.push(gap.clone()));
        if !commit.arrival.is_empty() {
            Arc::make_mut(&mut self.arrival).apply(&commit.arrival);
        }
    }

    fn apply_rejects(&mut self, commit: &Commit) {
        let cleared: HashSet<&String> = commit.cleared_files().collect();
        let clears_any = !cleared.is_empty() && self.rejects.iter().any(|reject| cleared.contains(&reject.file));
        if clears_any || !commit.rejects.is_empty() {
            self.rejects.retain(|reject| !cleared.contains(&reject.file));
            self.rejects.extend_from_slice(&commit.rejects);
        }
    }

    fn apply_verifications(&mut self, commit: &Commit) {
        for verification in &commit.verifications {
            self.table_mut(&verification.table).verifications.insert(verification.export.clone(), verification.clone());
        }
    }

    fn apply_segments(&mut self, commit: &Commit) {
        let mut by_table: BTreeMap<&TableName, Vec<&Arc<Segment>>> = BTreeMap::new();
        for segment in &commit.segments {
            by_table.entry(&segment.table).or_default().push(segment);
            self.has_fractions |= segment.has_fractions;
        }
        let replaced: HashSet<&String> = commit.replaced.iter().collect();
        for (table, segments) in by_table {
            let list = &mut self.table_mut(table).segments;
            if commit.is_compaction() {
                list.replace(&replaced, segments);
            } else {
                segments.into_iter().for_each(|segment| list.push(segment));
            }
        }
        for base in &commit.written_bases {
            self.table_mut(&base.table).written_bases.push(Arc::clone(base));
        }
        for part in &commit.partial_bases {
            let kept = &mut self.table_mut(&part.table).partial_base;
            if !part.continues {
                kept.clear();
            }
            kept.extend_from_slice(&part.segments);
        }
    }

    /// Adds the schema changes, and what the commit shows of the connector's snapshots.
    fn apply_statements(&mut self, commit: &Commit) {
        if !commit.snapshots.is_empty() {
            Arc::make_mut(&mut self.snapshots).join(&commit.snapshots);
        }
        for ddl in &commit.ddl {
            self.table_mut(&ddl.table).ddl.push(Arc::clone(ddl));
        }
    }

    /// Removes the exports in `folders`, and the tables that only they knew of.
    fn remove_exports(&mut self, folders: &[String]) {
        if folders.is_empty() {
            return;
        }
        for folder in folders {
            self.exports.remove(folder);
        }
        for name in Vec::from_iter(self.tables.keys().cloned()) {
            let table = self.table_mut(&name);
            table.exports.retain(|exported| !folders.contains(&exported.export.folder));
            table.unfinished.retain(|export| !folders.contains(&export.folder));
            if table.is_empty() {
                self.tables.remove(&name);
            }
        }
    }

    /// Returns `None` if an export refers to a layout that does not exist.
    fn add_exports(&mut self, commit: &Commit) -> Option<()> {
        if !commit.layouts.is_empty() {
            self.layouts.extend_from_slice(&commit.layouts);
        }
        // Grouping by layout looks a table up once, and not once for each of its exports.
        let mut by_layout: BTreeMap<u32, Vec<ExportedTable>> = BTreeMap::new();
        for export in &commit.exports {
            self.exports.insert(export.folder.clone(), Arc::clone(export));
            for (index, table) in export.tables.iter().enumerate() {
                by_layout.entry(table.layout).or_default().push(ExportedTable {
                    export: Arc::clone(export),
                    layout: Arc::clone(self.layouts.get(table.layout as usize)?),
                    usable_from: export.started.plus(table.delay_micros),
                    least_files: export.least_files.get(index).copied().unwrap_or(0),
                });
            }
            for name in &export.unfinished {
                self.table_mut(name).unfinished.push(Arc::clone(export));
            }
        }
        for (number, exported) in by_layout {
            let layout = Arc::clone(self.layouts.get(number as usize)?);
            self.table_mut(&layout.table).exports.extend(exported);
        }
        Some(())
    }

    fn apply_documents(&mut self, commit: &Commit) {
        for (kind, changes) in &commit.documents {
            let documents = self.documents.entry(kind.clone()).or_default();
            for (name, change) in changes {
                match change {
                    Some(document) => documents.insert(Arc::clone(name), Arc::clone(document)),
                    None => documents.remove(name),
                };
            }
        }
    }
}
