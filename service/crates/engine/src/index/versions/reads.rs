//! Answers reads of a few rows of one file slice from the version store, as far as it can.
//!
//! A run that has the file slice as a member answers for any of its instants alone. Otherwise the file slice's own index
//! is asked first, and a run may stand in for its base: that of a member, or the one that ends where it takes over.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use snapflight_core::key::{Key, Keys};
use snapflight_core::position::ReadBound;
use snapflight_core::{Instant, Result};

use super::description::Fingerprint;
use super::run::{Run, SortedBy};
use super::search::{KeyAt, Search, StoredChanges};
use super::store::TableVersions;
use crate::catalog::Table;
use crate::index::cascade::open_file_slice;
use crate::index::file_slice::FileSlice;
use crate::index::gather::FoundRows;
use crate::index::levels::IndexLevels;
use crate::index::lookup::{AmongChanges, KeySearch, Probe};
use crate::index::values::ReadField;
use crate::runtime::{Context, count};

/// A base is worth a sorted copy if one key costs more than this fraction of the cache.
const COSTLY_FRACTION_OF_CACHE: u64 = 8;
/// One order of all of a table's runs is prefetched only if it takes no more than this fraction of the cache.
const PREFETCHED_FRACTION_OF_CACHE: u64 = 3;

/// A run whose versions at one instant are the rows of a file slice's base, for every key that no event has touched.
struct BaseStandIn {
    run: Arc<Run>,
    at: Instant,
}

/// What the version store has for one file slice.
#[derive(Clone)]
pub struct SliceVersions {
    versions: Arc<TableVersions>,
    table: Arc<Table>,
    base: usize,
    file_slice: Arc<FileSlice>,
    /// The run that has the file slice as a member.
    run: Option<Arc<Run>>,
}

impl SliceVersions {
    pub fn new(versions: Arc<TableVersions>, table: &Arc<Table>, base: usize, file_slice: &Arc<FileSlice>) -> Self {
        let is_member = |run: &&Arc<Run>| {
            let member = run.description.member_from(file_slice.manifest.base.usable_from);
            member.is_some_and(|member| member.slice == Fingerprint::of_slice(file_slice)) && !run.is_broken()
        };
        let run = versions.runs().iter().find(is_member).cloned();
        Self { versions, table: Arc::clone(table), base, file_slice: Arc::clone(file_slice), run }
    }

    /// Whether a run has the same values in `fields` as a row's own file slice. It does not know what loaded a row.
    pub fn can_give(fields: &[ReadField]) -> bool {
        fields.iter().all(|field| matches!(field, ReadField::Stored(_) | ReadField::Absent(_)))
    }

    /// The run that has the file slice as a member. Such a file slice has no schema change and no defective event.
    pub fn run(&self) -> Option<&Arc<Run>> {
        self.run.as_ref()
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn is_in_run_of(&self, other: &Self) -> bool {
        self.run.as_ref().zip(other.run.as_ref()).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }

    fn takeover(&self) -> Instant {
        self.file_slice.manifest.base.usable_from
    }

    /// Does what [`find_rows`](crate::index::find_rows) does, from the run alone. The probes may be at instants of any of its members.
    /// `None` means that each file slice must be asked by itself.
    pub async fn find_in_run(
        &self,
        context: &Context,
        key: &[ArrayRef],
        probes: &[Probe],
        fields: &[ReadField],
    ) -> Result<Option<Vec<FoundRows>>> {
        let Some(run) = &self.run else { return Ok(None) };
        if !Self::can_give(fields) || probes.iter().any(|probe| probe.bound.before.is_some()) {
            return Ok(None);
        }
        let keys = Keys::new(key)?;
        let mut wanted = Vec::with_capacity(probes.len());
        for (probe, answer) in probes.iter().zip(0..) {
            wanted.extend(keys.get(probe.key as usize).map(|key| KeyAt { key, at: probe.bound.at, answer }));
        }
        let found = Search { context, sorted: &run.by_key, fields }.rows_by_key(wanted).await;
        Ok(self.usable(context, run, SortedBy::Key, found))
    }

    /// Does what [`find_rows`](crate::index::find_rows) does, with the least work that the store allows.
    pub async fn find_rows(
        &self,
        context: &Context,
        key: &[ArrayRef],
        probes: &[Probe],
        fields: &[ReadField],
    ) -> Result<Vec<FoundRows>> {
        if let Some(found) = self.find_in_run(context, key, probes, fields).await? {
            return Ok(found);
        }
        Box::pin(self.find_through_index(context, key, probes, fields)).await
    }

    async fn find_through_index(
        &self,
        context: &Context,
        key: &[ArrayRef],
        probes: &[Probe],
        fields: &[ReadField],
    ) -> Result<Vec<FoundRows>> {
        let levels = IndexLevels::of(context, &self.file_slice).await?;
        let search = KeySearch::new(context, &self.file_slice, key, probes, fields)?;
        let AmongChanges { mut found, untouched } = search.among_changes(&levels).await?;
        if !Self::can_give(fields) {
            found.extend(search.in_base(&untouched).await?);
            return Ok(found);
        }
        self.note_miss();
        if let Some(BaseStandIn { run, at }) =
            self.base_stand_in(context, &levels, probes.iter().map(|probe| probe.bound)).await?
        {
            let wanted =
                untouched.iter().filter_map(|probe| Some(KeyAt { key: search.key_of(*probe)?, at, answer: *probe }));
            let in_run = Search { context, sorted: &run.by_key, fields }.rows_by_key(wanted.collect()).await;
            if let Some(in_run) = self.usable(context, &run, SortedBy::Key, in_run) {
                found.extend(in_run);
                return Ok(found);
            }
        }
        let costly_bytes = context.resources.memory.cache / COSTLY_FRACTION_OF_CACHE;
        if untouched.first().is_some_and(|probe| search.scattered_bytes(*probe) > costly_bytes) {
            self.note_costly();
        }
        found.extend(search.in_base(&untouched).await?);
        Ok(found)
    }

    /// Finds the rows that have one of `values` in a field at `bound`, from the run alone. The answers count up from
    /// zero. `None` if there is no such run or order, or the values have too many versions.
    pub async fn find_values_in_run(
        &self,
        context: &Context,
        wanted: WantedValues<'_>,
        bound: ReadBound,
    ) -> Option<Vec<FoundRows>> {
        let run = self.run.as_ref().filter(|_| bound.before.is_none())?;
        self.search_values(context, run, wanted, bound.at).await
    }

    /// Finds the rows of the base that have one of the values, or `None` as [`Self::find_values_in_run`] does. Rows whose
    /// keys events have touched by `bound` may be among them in any version, or be missing.
    pub async fn find_values_in_base(
        &self,
        context: &Context,
        levels: &IndexLevels,
        wanted: WantedValues<'_>,
        bound: ReadBound,
    ) -> Result<Option<Vec<FoundRows>>> {
        let Some(BaseStandIn { run, at }) = self.base_stand_in(context, levels, std::iter::once(bound)).await? else {
            return Ok(None);
        };
        if self.run.is_none() {
            self.note_miss();
        }
        Ok(self.search_values(context, &run, wanted, at).await)
    }

    async fn search_values(
        &self,
        context: &Context,
        run: &Run,
        WantedValues { field_id, values, fields }: WantedValues<'_>,
        at: Instant,
    ) -> Option<Vec<FoundRows>> {
        let by = SortedBy::Column(field_id);
        let found = Search { context, sorted: run.sorted(by)?, fields }.rows_by_value(values, at).await;
        self.usable(context, run, by, found.transpose()?)
    }

    /// Lists what events did to one key within `times`, which may be those of any of the run's members. `None` means
    /// that each file slice must be asked by itself.
    pub async fn changes_in_run(
        &self,
        context: &Context,
        key: Key<'_>,
        times: RangeInclusive<Instant>,
        fields: &[ReadField],
    ) -> Option<StoredChanges> {
        let run = self.run.as_ref().filter(|_| Self::can_give(fields))?;
        let changes = Search { context, sorted: &run.by_key, fields }.changes_of_key(key, times).await;
        self.usable(context, run, SortedBy::Key, changes)
    }

    async fn base_stand_in(
        &self,
        context: &Context,
        levels: &IndexLevels,
        bounds: impl Iterator<Item = ReadBound>,
    ) -> Result<Option<BaseStandIn>> {
        let takeover = self.takeover();
        // A run has the events of the base's window in its versions, so the read must have them too.
        for bound in bounds.filter(|bound| bound.before.is_some()) {
            if !levels.includes_all_until(bound, takeover)? {
                return Ok(None);
            }
        }
        if let Some(run) = self.run.as_ref().filter(|run| !run.is_broken()) {
            return Ok(Some(BaseStandIn { run: Arc::clone(run), at: takeover }));
        }
        for run in self.versions.runs().iter().filter(|run| run.description.end == takeover && !run.is_broken()) {
            let own = if run.description.is_sorted_copy() {
                Some(Fingerprint::of_base(&self.file_slice))
            } else {
                self.takeover_fingerprint(context).await
            };
            if own.is_some() && own == run.description.next_base {
                return Ok(Some(BaseStandIn { run: Arc::clone(run), at: takeover.plus(-1) }));
            }
        }
        Ok(None)
    }

    /// A fault of the earlier file slice is for the reads of that one to report.
    async fn takeover_fingerprint(&self, context: &Context) -> Option<Fingerprint> {
        let earlier = open_file_slice(context, &self.table, self.base.checked_sub(1)?).await.ok()?;
        Some(Fingerprint::of_takeover(&earlier, &self.file_slice))
    }

    /// Takes account of a search of a run. A failure is no error, as the file slice has the same rows.
    fn usable<T>(&self, context: &Context, run: &Run, by: SortedBy, outcome: Result<T>) -> Option<T> {
        let found = outcome.inspect_err(|error| run.note_failure(error)).ok()?;
        count(&context.statistics.runs_read, 1);
        if let Some(sorted) = run.sorted(by)
            && sorted.take_turn_to_prefetch()
        {
            let runs = self.versions.runs();
            let bytes: u64 =
                runs.iter().filter_map(|run| run.sorted(by)).map(|all| all.description.decoded_bytes).sum();
            if bytes <= context.resources.cache.room() / PREFETCHED_FRACTION_OF_CACHE {
                tokio::spawn(Arc::clone(sorted).prefetch(Context::background(&context.resources)));
            }
        }
        Some(found)
    }

    /// Notes that no run has the file slice, unless none can as it is still growing.
    pub fn note_miss(&self) {
        self.versions.look_again();
        if self.file_slice.manifest.last != Instant::MAX {
            self.versions.demand().note_miss(self.takeover());
        }
    }

    /// Notes that a read of a few rows has had to go through much of the base.
    pub fn note_costly(&self) {
        self.versions.look_again();
        self.versions.demand().note_costly(self.takeover());
    }

    /// Notes that a filter on a field has found few rows, without an order of that field.
    pub fn note_filter(&self, field_id: usize) {
        self.versions.look_again();
        self.versions.demand().note_filter(self.takeover(), &self.file_slice.schema().fields[field_id].name);
    }
}

/// Some values of one field, and what to load of the rows that have them.
#[derive(Clone, Copy)]
pub struct WantedValues<'a> {
    pub field_id: usize,
    pub values: &'a Keys,
    pub fields: &'a [ReadField],
}
