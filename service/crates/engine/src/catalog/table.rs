//! Answers questions about one table at one version of the log: its bases, its key, its columns and its watermark.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use snapflight_core::ddl::Action;
use snapflight_core::ddl::Definition;
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;
use snapflight_core::position::ReadBound;
use snapflight_core::timeline::{Provenance, Timeline};
use snapflight_core::wire::ValueForms;
use snapflight_core::{Instant, Result, TableName};

use super::arrival::changes_reach;
use super::caveats::Caveat;
use super::findings::SliceFindings;
use super::gaps::TableGaps;
use super::lost_input::BlockingReject;
use super::manifest::{LaterChange, ManifestInputs, SliceManifest};
use super::ordered_segments::OrderedSegments;
use super::positioned::PositionedDdl;
use super::premises::IncompletenessReason;
use super::runs::{BASES_PER_BLOCK, may_be_in_run};
use super::snapshots::{TableSnapshots, WholeSnapshot};
use super::summaries::TableSummaries;
use super::verified::StoredBases;
use crate::log::{State, TableLog, Verification, WrittenBase};
use crate::runtime::Digest;
use crate::source::{BaseRead, LayoutId, Source, StoredBase};

/// The column that is taken for a table's key where nothing declares one.
pub const GUESSED_KEY: &str = "id";

/// One table at one version of the log. Its methods name a base by its index in `timeline.bases()`.
pub struct Table {
    /// The name that answers and errors use.
    pub label: String,
    pub name: TableName,
    pub(crate) source: Arc<Source>,
    pub(crate) state: Arc<State>,
    pub(crate) log: Arc<TableLog>,
    pub(crate) generations: Arc<Generations>,
    /// The segments and the schema changes are each in log order.
    pub(crate) segments: OrderedSegments,
    pub(crate) ddl: Vec<PositionedDdl>,
    pub(crate) timeline: Timeline,
    /// From when the source's changes were captured. `None` if it has no events and no setting says.
    pub(crate) changes_since: Option<Instant>,
    /// The forms that the values of each field have ever taken, by the field's name in lower case.
    pub(super) value_forms: BTreeMap<String, ValueForms>,
    /// [`Provenance::Export`] is an index into these.
    pub(super) stored_bases: Arc<[Arc<dyn StoredBase>]>,
    pub(super) gaps: Arc<TableGaps>,
    pub(super) blocking_reject: Option<BlockingReject>,
    pub(crate) caveats: Vec<Caveat>,
    /// [`Provenance::Snapshot`] is an index into the whole ones.
    pub(super) snapshots: TableSnapshots,
    /// Whether a foreign key has ever made its rows change with those of a parent.
    pub(super) follows_parents: bool,
    /// Whether a read of each base has been noted for verification.
    pub(super) was_read: Vec<AtomicBool>,
    /// The manifest of each base, made on first use.
    pub(super) manifests: Vec<OnceLock<Arc<SliceManifest>>>,
    /// The bases of each block that may be in a run, found on first use.
    pub(super) runs: Vec<OnceLock<Vec<usize>>>,
    /// [`Provenance::Renamed`] is an index into these.
    pub(super) spliced: Vec<Option<Arc<Table>>>,
}

impl Table {
    pub fn source_name(&self) -> &str {
        &self.source.settings.name
    }

    /// The present columns and key of a managed table. `None` if it was dropped, or is a source's table.
    pub fn managed_definition(&self) -> Option<&Definition> {
        if !self.source.is_managed {
            return None;
        }
        self.ddl.last()?.ddl.definition()
    }

    pub(super) fn summaries(&self) -> TableSummaries<'_> {
        TableSummaries {
            name: &self.name,
            source: &self.source,
            state: &self.state,
            log: &self.log,
            generations: &self.generations,
            segments: &self.segments,
            ddl: &self.ddl,
            stored_bases: &self.stored_bases,
            gaps: &self.gaps,
        }
    }

    /// Whether the DDL shows that the table had been dropped, or had yet to be created.
    pub(crate) fn is_known_absent(&self, bound: ReadBound) -> bool {
        if let Some(last) = self.ddl.iter().rfind(|change| bound.includes(change.ddl.time, change.position)) {
            return last.ddl.action == Action::Drop;
        }
        let first_action = self.ddl.first().map(|first| &first.ddl.action);
        let is_made_later = matches!(first_action, Some(Action::Create(_) | Action::RenamedFrom(..)));
        is_made_later && self.timeline.base_at(bound.base_instant()).is_none()
    }

    /// The base that serves `bound`, or why none does. The refusal mentions nothing after `ceiling`.
    pub(crate) fn choose_base(&self, bound: ReadBound, ceiling: Instant) -> Result<usize> {
        self.timeline.choose(bound.base_instant(), ceiling).map_err(|refusal| {
            let mut message = format!("{} {refusal}", self.label);
            if let Some(export) = self.log.unfinished.iter().rfind(|export| export.started <= ceiling) {
                message += &format!(". Note that export {} does not list it as COMPLETE", export.task);
            }
            refusal.kind.error(message)
        })
    }

    /// The table whose log is replayed on a base, with that base's index in it. After a rename it is a spliced table.
    pub(crate) fn resolve(&self, base: usize) -> (&Self, usize) {
        if let Provenance::Renamed(index) = self.timeline.bases()[base].provenance
            && let Some(spliced) = &self.spliced[index]
        {
            return (spliced, 0);
        }
        (self, base)
    }

    /// Every base with stored rows that the source has for the table, including those that the timeline cannot use.
    pub(crate) fn stored_bases(&self) -> &[Arc<dyn StoredBase>] {
        &self.stored_bases
    }

    fn placed_stored_bases(&self) -> StoredBases<'_> {
        StoredBases { timeline: &self.timeline, stored: &self.stored_bases, log: &self.log }
    }

    /// The stored rows of a base. `None` if it is empty, if its rows come from a log, or if there is no such base.
    pub(crate) fn stored_base(&self, base: usize) -> Option<&Arc<dyn StoredBase>> {
        self.placed_stored_bases().get(base)
    }

    pub(super) fn whole_snapshot(&self, base: usize) -> Option<&WholeSnapshot> {
        let Provenance::Snapshot(index) = self.timeline.bases()[base].provenance else { return None };
        self.snapshots.whole.get(index)
    }

    /// The rows of a base that was read from MySQL, or written down from the table's events.
    fn written_base(&self, base: usize) -> Option<&WrittenBase> {
        let Provenance::Snapshot(index) = self.timeline.bases()[base].provenance else { return None };
        self.log.written_bases.get(index).map(Arc::as_ref)
    }

    /// Whether a managed table is the one that it was at `instant`, and has not been dropped or replaced since.
    pub(crate) fn has_lasted_since(&self, instant: Instant) -> bool {
        let creation = |instant| (0..=self.timeline.base_at(instant)?).rfind(|base| self.written_base(*base).is_none());
        creation(instant) == creation(Instant::MAX)
    }

    /// What a row's history calls a change that only a new base shows.
    pub(crate) fn base_operation(&self, base: usize) -> &'static str {
        if self.whole_snapshot(base).is_some() { "snapshot" } else { "export" }
    }

    /// What comparing a stored base with the base and the changes before it has shown.
    pub(crate) fn verification(&self, base: usize) -> Option<&Verification> {
        self.placed_stored_bases().verification(base)
    }

    /// Whether a base is known to equal the base before it with the changes between them.
    pub(crate) fn is_confirmed(&self, base: usize) -> bool {
        self.verification(base).is_some_and(|verification| verification.differences == 0)
    }

    /// Whether a base is confirmed, and no event has come since among those that it was compared with.
    pub(crate) fn is_confirmed_with_all_events(&self, base: usize) -> bool {
        self.is_confirmed(base)
            && self
                .verification(base)
                .is_some_and(|verification| verification.events == self.manifest(base - 1).events())
    }

    /// The base that serves the table from `takeover` on, if one begins then.
    pub(crate) fn base_taking_over_at(&self, takeover: Instant) -> Option<usize> {
        let bases = self.timeline.bases();
        let newest_usable = bases.partition_point(|base| base.usable_from <= takeover).checked_sub(1)?;
        (bases[newest_usable].usable_from == takeover).then_some(newest_usable)
    }

    fn bases_of_block(&self, block: usize) -> Range<usize> {
        block * BASES_PER_BLOCK..self.timeline.bases().len().min((block + 1) * BASES_PER_BLOCK)
    }

    /// The bases of a block that may be in a run, as far as the summaries tell, in order.
    pub(crate) fn run_candidates(&self, block: usize) -> &[usize] {
        let is_candidate = |base: &usize| may_be_in_run(self.placed_stored_bases(), *base, self.state.watermark);
        self.runs[block].get_or_init(|| self.bases_of_block(block).filter(is_candidate).collect())
    }

    /// The bases that callers have read since this server started, in order.
    pub(crate) fn bases_read(&self) -> Vec<usize> {
        let takeovers = self.source.usage.reads.of_table(&self.name);
        takeovers.into_iter().filter_map(|takeover| self.base_taking_over_at(takeover)).collect()
    }

    /// The stored bases whose verification bears on a read of `base`: itself, the next, and one of another cluster.
    pub(crate) fn bases_that_check(&self, base: usize) -> impl Iterator<Item = usize> {
        let stored = self.placed_stored_bases();
        let bases = [base, base + 1].into_iter().chain(stored.unconfirmed_change_of_cluster());
        bases.filter(move |base| *base > 0 && stored.get(*base).is_some())
    }

    /// Notes that a caller reads a base, for the sake of runs and of background verification.
    pub(crate) fn note_read(&self, base: usize) {
        let reads = &self.source.usage.reads;
        reads.note_activity();
        let has_stored_bases = !self.stored_bases.is_empty();
        if has_stored_bases && self.was_read.get(base).is_some_and(|read| !read.swap(true, Ordering::Relaxed)) {
            let usable_from = self.timeline.bases()[base].usable_from;
            reads.note_base(BaseRead { table: self.name.clone(), usable_from });
        }
    }

    /// Asks for the table to be read from MySQL again, if its newest file slice has shown what a new base would mend.
    pub(crate) fn note_findings(&self, base: usize, findings: &SliceFindings<'_>) {
        let bases = self.timeline.bases();
        // A defect that was there from the base on would be in the next one too.
        let has_new_defect = findings.first_defect.is_some_and(|defect| defect.time > bases[base].usable_from);
        let is_mendable = has_new_defect || !findings.unknown_fills.is_empty();
        if self.source.follows_binlog && base + 1 == bases.len() && is_mendable {
            self.source.usage.doubted_tables.lock().insert(self.name.clone());
            self.source.usage.wanted.notify_one();
        }
    }

    pub(crate) fn manifest(&self, base: usize) -> &Arc<SliceManifest> {
        let (table, base) = self.resolve(base);
        table.manifests[base].get_or_init(|| Arc::new(table.manifest_until(base, table.timeline.last_instant(base))))
    }

    /// Where the log goes on after the file slice on `base`, as far as the summaries tell.
    pub(crate) fn changes_after_slice(&self, base: usize) -> &[LaterChange] {
        self.manifest(base).later_changes(self.resolve(base).0.summaries())
    }

    fn manifest_until(&self, base: usize, last: Instant) -> SliceManifest {
        SliceManifest::new(&ManifestInputs {
            table: self.summaries(),
            label: &self.label,
            value_forms: &self.value_forms,
            base: self.timeline.bases()[base],
            last,
            stored_base: self.stored_base(base),
            snapshot: self.whole_snapshot(base).map(|snapshot| snapshot.position),
            written_rows: self.written_base(base).map_or(&[], |written| &written.segments),
        })
    }

    /// A digest of what the snapshot at `bound` rests on, besides row events. Where two snapshots differ in it, any
    /// row may differ. `None` if no base serves the bound.
    pub(crate) fn snapshot_identity(&self, bound: ReadBound) -> Option<Digest> {
        let (table, base) = self.resolve(self.timeline.base_at(bound.base_instant())?);
        let window = &table.timeline.bases()[base];
        let stored_base = table.stored_base(base).map(|stored| stored.identity());
        let ddl: Vec<_> = table.ddl.iter().filter(|change| bound.includes(change.ddl.time, change.position)).collect();
        Some(Digest::of((window.replay_from, window.usable_from, stored_base, ddl, &table.generations)))
    }

    /// The instant of the table's latest state.
    pub(crate) fn latest(&self) -> Instant {
        let newest_base = self.timeline.bases().last().map(|base| base.usable_from);
        newest_base.max(changes_reach(self.summaries())).unwrap_or(Instant::MIN)
    }

    /// The first instant at which anything was known of the table.
    pub(crate) fn first_sign(&self) -> Instant {
        let stored = self.stored_bases.iter().map(|stored| stored.usable_from());
        let unfinished = self.log.unfinished.iter().map(|export| export.started);
        let schema_changes = self.ddl.iter().map(|change| change.ddl.time);
        let first_event = self.summaries().first_event();
        stored.chain(unfinished).chain(schema_changes).chain(first_event).min().unwrap_or(Instant::MAX)
    }

    /// Up to when the table's changes are known to have arrived. A rejected input holds it back.
    pub(crate) fn watermark(&self) -> Option<Instant> {
        let of_source = self.state.watermark?;
        match &self.blocking_reject {
            Some(blocking) => Some(of_source.min(blocking.safe_until)),
            None => Some(of_source),
        }
    }

    /// The ranges of time whose changes are known to be lost, or may be because the connector began anew.
    pub(crate) fn lost_times(&self) -> impl Iterator<Item = RangeInclusive<Instant>> {
        let of_topics = self.gaps.discontinuities.iter().map(|gap| gap.at..=gap.until);
        let first_usable = self.timeline.bases().first().map_or(Instant::MAX, |base| base.usable_from);
        let outages = self.snapshots.outages.iter().filter(move |outage| first_usable <= outage.until);
        of_topics.chain(outages.map(|outage| outage.from..=outage.until))
    }

    /// The key's columns at `instant`, where anything declares them.
    pub(crate) fn declared_key(&self, instant: Instant) -> Option<&[String]> {
        self.summaries().declared_key(instant)
    }

    /// The key's columns at `instant`, declared or guessed, with no read of any data. Empty if there is no key.
    pub(crate) fn key_from_summaries(&self, instant: Instant) -> Vec<String> {
        if let Some(declared) = self.declared_key(instant) {
            return declared.to_vec();
        }
        if self.summaries().is_keyless(instant) {
            return Vec::new();
        }
        let stored = self.stored_bases.iter().flat_map(|stored| stored.column_names());
        let mut names = stored.chain(self.value_forms.keys().map(String::as_str));
        names.find(|name| same_name(name, GUESSED_KEY)).map(str::to_owned).into_iter().collect()
    }

    /// Whether the table is a bag of rows at `instant`: it has no key, and its base has an exact position.
    pub(crate) fn is_bag(&self, instant: Instant) -> bool {
        let Some(base) = self.timeline.base_at(instant) else { return false };
        self.source.follows_binlog && self.stored_base(base).is_none() && self.declared_key(instant).is_none()
    }

    /// Whether only a new base can make the table's latest state complete, as far as the summaries tell.
    pub(crate) fn needs_new_base(&self) -> bool {
        let Some(base) = self.timeline.base_at(Instant::MAX) else { return true };
        let (table, base) = self.resolve(base);
        let base = &table.timeline.bases()[base];
        table.caveats.iter().any(|caveat| caveat.until < Instant::MAX && caveat.concerns(base, Instant::MAX))
    }

    /// What to say if the table has no key.
    pub(crate) fn missing_key(&self) -> IncompletenessReason {
        IncompletenessReason::NoKey { table: self.name.clone() }
    }

    /// The forms that the values of a field have taken in any of the table's events.
    pub(crate) fn value_forms(&self, field: &str) -> ValueForms {
        self.value_forms.get(&field.to_lowercase()).copied().unwrap_or_default()
    }

    /// The columns that the newest stored base, any schema change or any event names. One may come more than once.
    pub(crate) fn known_column_names(&self) -> impl Iterator<Item = &str> {
        let stored = self.stored_bases.last().into_iter().flat_map(|stored| stored.column_names());
        let definitions = self.ddl.iter().filter_map(|change| change.ddl.definition());
        let defined = definitions.flat_map(|definition| &definition.columns).map(|column| column.name.as_str());
        stored.chain(defined).chain(self.value_forms.keys().map(String::as_str))
    }

    /// Instants in `from..=to` that can be served, and that between them show every column that the table has in that
    /// range. They lie only where the columns may change, so that few file slices need opening. They are in no order.
    pub(crate) fn instants_showing_every_column(&self, from: Instant, to: Instant) -> Vec<Instant> {
        let timeline = &self.timeline;
        let mut instants = vec![from, to];
        for (index, base) in timeline.bases().iter().enumerate() {
            if index == 0 || self.layout_of(index) != self.layout_of(index - 1) {
                instants.extend([base.usable_from.plus(-1), base.usable_from]);
            }
        }
        for ddl in self.ddl.iter().map(|change| &change.ddl).filter(|ddl| ddl.definition().is_some()) {
            instants.extend([ddl.time.plus(-1), ddl.time]);
            // A change can take effect later than its source time, but always by the end of its file slice.
            instants.extend(timeline.base_at(ddl.time).map(|base| timeline.last_instant(base).min(to)));
        }
        instants.extend(timeline.ranges(to).last().map(|range| range.last));
        instants.retain(|instant| (from..=to).contains(instant) && timeline.base_at(*instant).is_some());
        instants
    }

    fn layout_of(&self, base: usize) -> Option<LayoutId> {
        self.stored_base(base).map(|stored| stored.layout_id())
    }
}
