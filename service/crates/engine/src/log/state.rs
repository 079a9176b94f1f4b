//! What the commits up to some sequence number add up to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::position::Sequence;
use snapflight_core::{Instant, TableName};

use super::arrival_notes::ArrivalNotes;
use super::commit::{Commit, Export, Gap, Layout, RawDocument, Reject, Verification};
use super::segment::Segment;
use super::snapshots::Snapshots;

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
    pub segments: Vec<Arc<Segment>>,
    pub ddl: Vec<Arc<Ddl>>,
    pub exports: Vec<ExportedTable>,
    /// The exports that list the table and did not complete it.
    pub unfinished: Vec<Arc<Export>>,
    /// The latest verification of each export, by the export's folder.
    pub verifications: BTreeMap<String, Verification>,
}

impl TableLog {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.ddl.is_empty() && self.exports.is_empty() && self.unfinished.is_empty()
    }
}

/// One version of a log. Cloning shares the tables' logs, and a commit copies only those that it touches.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// The number of the last commit, or zero before the first.
    pub sequence: Sequence,
    pub tables: BTreeMap<TableName, Arc<TableLog>>,
    /// The exports, by their folders.
    pub exports: BTreeMap<String, Arc<Export>>,
    /// All layouts ever committed, which exports refer to by index.
    pub layouts: Vec<Arc<Layout>>,
    pub rejects: Vec<Arc<Reject>>,
    /// Where and when the events of all tables were, schema changes included.
    pub spans: Vec<Span>,
    pub snapshots: Arc<Snapshots>,
    /// The latest source time up to which events have arrived.
    pub watermark: Option<Instant>,
    /// The latest source time of any event. Kafka's partitions can have brought it ahead of the watermark.
    pub newest: Option<Instant>,
    /// Whether the time of any streamed event has a fraction of a second.
    pub has_fractions: bool,
    /// The next offset to read of each Kafka partition.
    pub offsets: BTreeMap<String, u64>,
    pub gaps: Vec<Gap>,
    pub arrival: Arc<ArrivalNotes>,
    /// Whether every transaction that has events at the watermark itself is known to have ended.
    pub is_watermark_closed: bool,
    /// The documents of the managed log, by kind and name.
    pub documents: BTreeMap<String, Arc<BTreeMap<Arc<str>, RawDocument>>>,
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
            state.remove_replaced_segments(commit);
            state.add_events(commit);
            state.remove_exports(&commit.removed_exports);
            state.add_exports(commit)?;
            state.apply_documents(commit);
        }
        state.spans = Span::merge(state.spans);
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

    /// One commit that, on an empty log, gives this state.
    pub fn summary(&self) -> Commit {
        let mut summary = Commit {
            ddl_spans: self.spans.clone(),
            snapshots: Snapshots::clone(&self.snapshots),
            rejects: self.rejects.clone(),
            layouts: self.layouts.clone(),
            exports: self.exports.values().cloned().collect(),
            watermark: self.watermark,
            offsets: self.offsets.clone(),
            gaps: self.gaps.clone(),
            arrival: ArrivalNotes::clone(&self.arrival),
            ..Commit::default()
        };
        for table in self.tables.values() {
            summary.segments.extend_from_slice(&table.segments);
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
        self.gaps.extend_from_slice(&commit.gaps);
        if !commit.arrival.is_empty() {
            Arc::make_mut(&mut self.arrival).apply(&commit.arrival);
        }
    }

    fn apply_rejects(&mut self, commit: &Commit) {
        self.rejects.retain(|reject| !commit.clears_rejects_of(&reject.file));
        self.rejects.extend_from_slice(&commit.rejects);
    }

    fn apply_verifications(&mut self, commit: &Commit) {
        for verification in &commit.verifications {
            self.table_mut(&verification.table).verifications.insert(verification.export.clone(), verification.clone());
        }
    }

    fn remove_replaced_segments(&mut self, commit: &Commit) {
        if !commit.is_compaction() {
            return;
        }
        let replaced: HashSet<&String> = commit.replaced.iter().collect();
        for joined in &commit.segments {
            self.table_mut(&joined.table).segments.retain(|segment| !replaced.contains(&segment.id));
        }
    }

    fn add_events(&mut self, commit: &Commit) {
        self.spans.extend(&commit.ddl_spans);
        if !commit.snapshots.is_empty() {
            Arc::make_mut(&mut self.snapshots).join(&commit.snapshots);
        }
        for segment in &commit.segments {
            self.table_mut(&segment.table).segments.push(Arc::clone(segment));
            self.spans.extend(&segment.spans);
            self.has_fractions |= segment.has_fractions;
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
        self.exports.retain(|_, export| !folders.contains(&export.folder));
        for table in self.tables.values_mut().map(Arc::make_mut) {
            table.exports.retain(|exported| !folders.contains(&exported.export.folder));
            table.unfinished.retain(|export| !folders.contains(&export.folder));
        }
        self.tables.retain(|_, table| !table.is_empty());
    }

    /// Returns `None` if an export refers to a layout that does not exist.
    fn add_exports(&mut self, commit: &Commit) -> Option<()> {
        self.layouts.extend_from_slice(&commit.layouts);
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
            let documents = Arc::make_mut(self.documents.entry(kind.clone()).or_default());
            for (name, change) in changes {
                match change {
                    Some(document) => documents.insert(Arc::clone(name), Arc::clone(document)),
                    None => documents.remove(name),
                };
            }
        }
    }
}
