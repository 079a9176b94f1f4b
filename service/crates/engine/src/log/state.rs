//! What the commits up to some sequence number add up to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::position::Sequence;
use snapflight_core::{Instant, TableName};

use super::format::{Commit, Export, Gap, Layout, RawDocument, Reject, Segment, Verification};

#[derive(Clone, Debug)]
pub struct ExportedTable {
    pub export: Arc<Export>,
    pub layout: Arc<Layout>,
    /// The end of the export's window (`hi`).
    pub usable_from: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct TableLog {
    pub segments: Vec<Arc<Segment>>,
    pub ddl: Vec<Arc<Ddl>>,
    pub exports: Vec<ExportedTable>,
    pub unfinished: Vec<Arc<Export>>,
    /// By export folder.
    pub verdicts: BTreeMap<String, Verification>,
}

impl TableLog {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.ddl.is_empty() && self.exports.is_empty() && self.unfinished.is_empty()
    }
}

/// Cloning shares the tables' logs, and a commit copies only those that it touches.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub sequence: Sequence,
    pub tables: BTreeMap<TableName, Arc<TableLog>>,
    pub exports: BTreeMap<String, Arc<Export>>,
    pub layouts: Vec<Arc<Layout>>,
    pub rejects: Vec<Arc<Reject>>,
    pub spans: Vec<Span>,
    /// The latest source time up to which events have arrived.
    pub watermark: Option<Instant>,
    /// The latest source time of any event. Kafka's partitions can have brought it ahead of the watermark.
    pub newest: Option<Instant>,
    pub has_fractions: bool,
    pub offsets: BTreeMap<String, u64>,
    pub gaps: Vec<Gap>,
    /// By kind and name.
    pub objects: BTreeMap<String, Arc<BTreeMap<Arc<str>, RawDocument>>>,
}

impl State {
    /// Applies the commits that follow this state. `None` if one refers to a layout that there is not.
    pub fn after(&self, commits: &[Commit]) -> Option<Self> {
        let mut state = self.clone();
        for commit in commits {
            state.sequence = state.sequence.next();
            state.add_events(commit);
            state.add_exports(commit)?;
            state.add_objects(commit);
        }
        state.spans = Span::merge(state.spans);
        Some(state)
    }

    /// One commit that, on an empty log, gives this state.
    pub fn summary(&self) -> Commit {
        let logs = || self.tables.values();
        let listed = |all: &BTreeMap<Arc<str>, RawDocument>| {
            all.iter().map(|(name, object)| (Arc::clone(name), Some(Arc::clone(object)))).collect()
        };
        Commit {
            segments: logs().flat_map(|log| log.segments.clone()).collect(),
            ddl: logs().flat_map(|log| log.ddl.clone()).collect(),
            ddl_spans: self.spans.clone(),
            rejects: self.rejects.clone(),
            layouts: self.layouts.clone(),
            exports: self.exports.values().cloned().collect(),
            watermark: self.watermark,
            offsets: self.offsets.clone(),
            gaps: self.gaps.clone(),
            verdicts: logs().flat_map(|log| log.verdicts.values().cloned()).collect(),
            objects: self.objects.iter().map(|(kind, all)| (kind.clone(), listed(all))).collect(),
            ..Commit::default()
        }
    }

    fn table(&mut self, name: &TableName) -> &mut TableLog {
        Arc::make_mut(self.tables.entry(name.clone()).or_default())
    }

    fn add_objects(&mut self, commit: &Commit) {
        for (kind, changed) in &commit.objects {
            let all = Arc::make_mut(self.objects.entry(kind.clone()).or_default());
            for (name, object) in changed {
                match object {
                    Some(object) => all.insert(Arc::clone(name), Arc::clone(object)),
                    None => all.remove(name),
                };
            }
        }
    }

    fn add_events(&mut self, commit: &Commit) {
        let answered = || commit.files.iter().map(|file| &file.path).chain(&commit.cleared);
        self.rejects.retain(|reject| answered().all(|file| *file != reject.file));
        (self.watermark, self.newest) = (self.watermark.max(commit.watermark), self.newest.max(commit.newest()));
        self.offsets.extend(commit.offsets.clone());
        self.gaps.extend_from_slice(&commit.gaps);
        for verdict in &commit.verdicts {
            self.table(&verdict.table).verdicts.insert(verdict.export.clone(), verdict.clone());
        }
        let replaced: HashSet<&String> = commit.replaced.iter().collect();
        for segment in commit.segments.iter().filter(|_| !replaced.is_empty()) {
            self.table(&segment.table).segments.retain(|old| !replaced.contains(&old.id));
        }
        self.rejects.extend(commit.rejects.iter().cloned());
        self.spans.extend(&commit.ddl_spans);
        for segment in &commit.segments {
            self.table(&segment.table).segments.push(Arc::clone(segment));
            self.spans.extend(&segment.spans);
            self.has_fractions |= segment.has_fractions;
        }
        for ddl in &commit.ddl {
            self.table(&ddl.table).ddl.push(Arc::clone(ddl));
        }
    }

    fn add_exports(&mut self, commit: &Commit) -> Option<()> {
        if !commit.removed_exports.is_empty() {
            let stays = |export: &Export| !commit.removed_exports.contains(&export.folder);
            self.exports.retain(|_, export| stays(export));
            for table in self.tables.values_mut().map(Arc::make_mut) {
                table.exports.retain(|exported| stays(&exported.export));
                table.unfinished.retain(|export| stays(export));
            }
            self.tables.retain(|_, table| !table.is_empty());
        }
        self.layouts.extend(commit.layouts.iter().cloned());
        let mut by_layout: BTreeMap<u32, Vec<(&Arc<Export>, i64)>> = BTreeMap::new();
        for export in &commit.exports {
            self.exports.insert(export.folder.clone(), Arc::clone(export));
            export
                .tables
                .iter()
                .for_each(|(layout, delay)| by_layout.entry(*layout).or_default().push((export, *delay)));
            export.unfinished.iter().for_each(|name| self.table(name).unfinished.push(Arc::clone(export)));
        }
        for (layout, exports) in by_layout {
            let layout = Arc::clone(self.layouts.get(layout as usize)?);
            self.table(&layout.table).exports.extend(exports.into_iter().map(|(export, delay)| ExportedTable {
                export: Arc::clone(export),
                layout: Arc::clone(&layout),
                usable_from: export.started.plus(delay),
            }));
        }
        Some(())
    }
}
